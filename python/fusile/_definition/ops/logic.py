"""Comparisons, tests of special values, and ops on bits and truth values."""

import math

from fusile._core import DType, Op
from fusile._definition.datatype import fits, floating, is_integer, widened
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Scalar, Val

_UNSIGNED = {dtype.bytes: dtype for dtype in DType if dtype.category == "unsigned"}


class Logic(Lowering):
    def _comparable(self, *operands: Operand) -> DType:
        """The common type, or int64 if the common type might not hold an integer Scalar's value."""
        vals = [self._val(operand) for operand in operands]
        dtype = widened(self._common(*vals))
        if not is_integer(dtype) or dtype.bytes == 8:
            return dtype
        constants = [v._constant for v in vals if isinstance(v, Scalar) and v._dtype is not dtype]
        return dtype if all(c is not None and fits(int(c), dtype) for c in constants) else DType.I64

    def _compare(self, op: Op, lhs: Operand, rhs: Operand) -> Val:
        return self._map(op, self._comparable(lhs, rhs), lhs, rhs)

    def _bitwise(self, op: Op, *operands: Operand) -> Val:
        return self._map(op, self._common(*operands), *operands)

    def _as_float(self, arg: Operand) -> Val:
        return self._like(self._node(arg, floating(self._common(arg))), arg)

    @recorded
    def eq(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs == rhs`."""
        return self._compare(Op.Eq, lhs, rhs)

    @recorded
    def ne(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs != rhs`."""
        return self._compare(Op.Ne, lhs, rhs)

    @recorded
    def lt(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs < rhs`."""
        return self._compare(Op.Lt, lhs, rhs)

    @recorded
    def le(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs <= rhs`."""
        return self._compare(Op.Le, lhs, rhs)

    @recorded
    def gt(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs > rhs`."""
        return self._compare(Op.Lt, rhs, lhs)

    @recorded
    def ge(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs >= rhs`."""
        return self._compare(Op.Le, rhs, lhs)

    @recorded
    def isfinite(self, arg: Operand) -> Val:
        """True unless infinite or NaN."""
        return self.lt(abs(self._as_float(arg)), math.inf)

    @recorded
    def isinf(self, arg: Operand) -> Val:
        """True for either infinity."""
        return self.eq(abs(self._as_float(arg)), math.inf)

    @recorded
    def isposinf(self, arg: Operand) -> Val:
        """True for positive infinity."""
        return self.eq(self._as_float(arg), math.inf)

    @recorded
    def isneginf(self, arg: Operand) -> Val:
        """True for negative infinity."""
        return self.eq(self._as_float(arg), -math.inf)

    @recorded
    def isnan(self, arg: Operand) -> Val:
        """True for NaN."""
        return self.ne(arg, arg)

    @recorded
    def isreal(self, arg: Operand) -> Val:
        """True where the imaginary part is 0, and so everywhere for a real type."""
        return self._like(self._builder.full(self._val(arg)._shape, self._node(True)), arg)

    @recorded
    def signbit(self, arg: Operand) -> Val:
        """True for negative numbers, -0.0 among them."""
        return self._map(Op.Signbit, floating(self._common(arg)), arg)

    @recorded
    def logical_not(self, arg: Operand) -> Val:
        """True for zero."""
        return self._map(Op.BitNot, DType.Bool, arg)

    @recorded
    def logical_and(self, lhs: Operand, rhs: Operand) -> Val:
        """True where neither operand is zero."""
        return self._map(Op.BitAnd, DType.Bool, lhs, rhs)

    @recorded
    def logical_or(self, lhs: Operand, rhs: Operand) -> Val:
        """True unless both operands are zero."""
        return self._map(Op.BitOr, DType.Bool, lhs, rhs)

    @recorded
    def bitwise_not(self, arg: Operand) -> Val:
        """`~arg` of an integer, or `not arg` of a Bool."""
        return self._bitwise(Op.BitNot, arg)

    @recorded
    def bitwise_and(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs & rhs` of integers or Bools."""
        return self._bitwise(Op.BitAnd, lhs, rhs)

    @recorded
    def bitwise_or(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs | rhs` of integers or Bools."""
        return self._bitwise(Op.BitOr, lhs, rhs)

    @recorded
    def bitwise_xor(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs ^ rhs` of integers or Bools."""
        return self._bitwise(Op.BitXor, lhs, rhs)

    @recorded
    def bitwise_left_shift(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs << rhs` of integers."""
        return self._bitwise(Op.Shl, lhs, rhs)

    @recorded
    def bitwise_right_shift(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs >> rhs` of integers, which keeps the sign."""
        return self._bitwise(Op.Shr, lhs, rhs)

    @recorded
    def logical_right_shift(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs >> rhs` of integers, which shifts in zeros."""
        dtype = self._common(lhs, rhs)
        if not is_integer(dtype):
            raise self._error(f"shifts take integers, not {dtype.spelling}. Cast the operands.")
        builder = self._builder
        bits = [builder.cast(node, _UNSIGNED[dtype.bytes]) for node in self._nodes(dtype, lhs, rhs)]
        return self._like(builder.cast(builder.map(Op.Shr, bits), dtype), lhs, rhs)

    @recorded
    def where(self, condition: Operand, lhs: Operand, rhs: Operand) -> Val:
        """`lhs` where the Bool `condition` holds and `rhs` elsewhere, in their common type."""
        condition = self._val(condition)
        if condition._dtype is not DType.Bool:
            raise self._error(
                f"the condition must be Bool, not {condition.dtype().name}. Compare it with 0."
            )
        dtype = self._common(lhs, rhs)
        nodes = self._meet([condition._node, self._node(lhs, dtype), self._node(rhs, dtype)])
        return self._like(self._builder.map(Op.Where, nodes), condition, lhs, rhs)
