"""Elementwise arithmetic. Narrow floats are computed, and returned, as Float."""

import operator
from collections.abc import Callable

from fusile._core import Cond, DType, Op, Size, Value
from fusile._definition.datatype import floating, is_float, widened
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Val


def _magnitude(a: Size) -> Size:
    return Size.max(a, -a)


def _truncated_quotient(a: Size, b: Size) -> Size:
    """Sizes round down, so to truncate, divide the positive and negative parts of `a`
    separately."""
    sign = Size.max(Size.min(b, 1), -1)
    return sign * (Size.max(a, 0) // _magnitude(b) - Size.max(-a, 0) // _magnitude(b))


def _truncated_remainder(a: Size, b: Size) -> Size:
    return a - b * _truncated_quotient(a, b)


class Arithmetic(Lowering):
    def _arithmetic(
        self, on_data: Op | Callable[..., Value], on_sizes: Callable[..., Size], *operands: Operand
    ) -> Val:
        """If every operand is a symbolic size, so is the result, which shapes can then use."""
        vals = [self._val(operand) for operand in operands]
        dtype = widened(self._common(*vals))
        if isinstance(on_data, Op):
            result = self._map(on_data, dtype, *vals)
        else:
            result = self._like(on_data(*self._nodes(dtype, *vals)), *vals)
        if all(val._size is not None for val in vals):
            return self._also_sized(result, on_sizes(*(val._size for val in vals)))
        return result

    def _division(
        self,
        on_data: Op | Callable[..., Value],
        on_sizes: Callable[[Size, Size], Size],
        lhs: Operand,
        rhs: Operand,
    ) -> Val:
        def checked(a: Size, b: Size) -> Size:
            self._builder.require(~Cond.equal(b, 0), "integer division of {} by zero.", [a])
            return on_sizes(a, b)

        return self._arithmetic(on_data, checked, lhs, rhs)

    @recorded
    def neg(self, arg: Operand) -> Val:
        """`-arg`."""
        return self._arithmetic(Op.Neg, operator.neg, arg)

    @recorded
    def abs(self, arg: Operand) -> Val:
        """The magnitude, in the operand's type."""
        arg = self._val(arg)
        if arg._dtype is DType.Bool:
            return self._like(arg._node, arg)
        result = self._map(Op.Abs, arg._dtype, arg)
        return result if arg._size is None else self._also_sized(result, _magnitude(arg._size))

    @recorded
    def add(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs + rhs`."""
        return self._arithmetic(Op.Add, operator.add, lhs, rhs)

    @recorded
    def sub(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs - rhs`."""
        return self._arithmetic(Op.Sub, operator.sub, lhs, rhs)

    @recorded
    def mul(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs * rhs`."""
        return self._arithmetic(Op.Mul, operator.mul, lhs, rhs)

    @recorded
    def minimum(self, lhs: Operand, rhs: Operand) -> Val:
        """The smaller operand, or NaN if either is."""
        return self._arithmetic(Op.Min, Size.min, lhs, rhs)

    @recorded
    def maximum(self, lhs: Operand, rhs: Operand) -> Val:
        """The larger operand, or NaN if either is."""
        return self._arithmetic(Op.Max, Size.max, lhs, rhs)

    @recorded
    def div(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs / rhs`. Integers give an integer, truncated toward zero."""
        return self._division(Op.Div, _truncated_quotient, lhs, rhs)

    @recorded
    def truediv(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs / rhs`. Integers give a Float."""
        return self._map(Op.Div, floating(self._common(lhs, rhs)), lhs, rhs)

    @recorded
    def floordiv(self, lhs: Operand, rhs: Operand) -> Val:
        """Python's `lhs // rhs`, which rounds down."""
        return self._division(self._builder.floor_divide, operator.floordiv, lhs, rhs)

    @recorded
    def fmod(self, lhs: Operand, rhs: Operand) -> Val:
        """The remainder with the sign of `lhs`."""
        return self._division(Op.Rem, _truncated_remainder, lhs, rhs)

    @recorded
    def mod(self, lhs: Operand, rhs: Operand) -> Val:
        """C's `lhs % rhs`: the same as `fmod`."""
        return self.fmod(lhs, rhs)

    @recorded
    def remainder(self, lhs: Operand, rhs: Operand) -> Val:
        """The remainder with the sign of `rhs`, as Python's `%` gives."""
        return self._division(self._builder.remainder, operator.mod, lhs, rhs)

    @recorded
    def pow(self, lhs: Operand, rhs: Operand) -> Val:
        """`lhs ** rhs`. For integers a negative exponent gives 0, unless the base is 1 or -1."""
        dtype = widened(self._common(lhs, rhs))
        exponent = self._val(rhs)._constant
        if exponent not in (2, 3):
            return self._map(Op.Pow, dtype, lhs, rhs)
        # Squares and cubes are products, as they are in PyTorch.
        square = self._map(Op.Mul, dtype, lhs, lhs)
        return square if exponent == 2 else self._map(Op.Mul, dtype, square, lhs)

    @recorded
    def atan2(self, lhs: Operand, rhs: Operand) -> Val:
        """The angle of the point with y = `lhs` and x = `rhs`."""
        return self._map(Op.Atan2, floating(self._common(lhs, rhs)), lhs, rhs)

    @recorded
    def nextafter(self, lhs: Operand, rhs: Operand) -> Val:
        """The Float or Double that follows `lhs` in the direction of `rhs`."""
        dtype = self._common(lhs, rhs)
        if is_float(dtype) and dtype.bytes < 4:
            raise self._error(f"{dtype.spelling} is too narrow. Cast to DataType.Float first.")
        return self._map(Op.Nextafter, floating(dtype), lhs, rhs)

    @recorded
    def gcd(self, lhs: Operand, rhs: Operand) -> Val:
        """The greatest common divisor of two integers."""
        return self._map(Op.Gcd, self._common(lhs, rhs), lhs, rhs)

    @recorded
    def add_alpha(self, lhs: Operand, rhs: Operand, alpha: Operand) -> Val:
        """`lhs + rhs * alpha`."""
        lhs, rhs, alpha = self._promoted(lhs, rhs, alpha)
        return lhs + rhs * alpha

    @recorded
    def sub_alpha(self, lhs: Operand, rhs: Operand, alpha: Operand) -> Val:
        """`lhs - rhs * alpha`."""
        lhs, rhs, alpha = self._promoted(lhs, rhs, alpha)
        return lhs - rhs * alpha

    @recorded
    def addcmul(self, arg: Operand, tensor1: Operand, tensor2: Operand, value: Operand) -> Val:
        """`arg + tensor1 * tensor2 * value`."""
        arg, tensor1, tensor2, value = self._promoted(arg, tensor1, tensor2, value)
        return arg + tensor1 * (tensor2 * value)

    @recorded
    def lerp(self, start: Operand, end: Operand, weight: Operand) -> Val:
        """`start + weight * (end - start)`, exact at weights of 0 and 1."""
        start, end, weight = self._promoted(start, end, weight)
        span = end - start
        from_start, from_end = start + weight * span, end - (1 - weight) * span
        ops = self._recording.ops
        result: Val = ops.where(ops.real(weight) < 0.5, from_start, from_end)
        return result

    def _promoted(self, *operands: Operand) -> list[Val]:
        dtype = widened(self._common(*operands))
        return [self._converted(operand, dtype) for operand in operands]
