"""Casts, and the elementwise ops whose result has the operand's type, however narrow."""

from fusile._core import DType, Op
from fusile._definition.datatype import DataType, floating, is_float, is_integer
from fusile._definition.ops.logic import Logic
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Scalar, Tensor, Val, is_complex


class Conversions(Logic):
    def _as_type_of(self, arg: Operand, result: Val) -> Val:
        return self._like(self._node(result, self._common(arg)), result)

    def _rounding(self, op: Op, arg: Operand) -> Val:
        dtype = self._common(arg)
        return self._map(op, dtype, arg) if is_float(dtype) else self.set(arg)

    @recorded
    def cast(self, arg: Operand, dtype: DataType) -> Val:
        """Converts to `dtype`. Floats become integers by truncation.

        A complex value becomes a real by its real part, and a Bool by whether it is nonzero.
        """
        arg, target = self._val(arg), self._type(dtype)
        result = self._like(self._node(arg, target), arg)
        if arg._size is not None and is_integer(target) and target.bytes >= 4:
            return self._also_sized(result, arg._size)
        if isinstance(result, Tensor):
            result._cast_from = arg
        return result

    @recorded
    def set(self, arg: Operand) -> Val:
        """The same values."""
        arg = self._val(arg)
        if isinstance(arg, Scalar):
            return Scalar(self._recording, arg._node, arg._size, arg._constant)
        return self._like(arg._node, arg)

    @recorded
    def segment_set(self, arg: Val) -> Val:
        """The same values, held in memory: whatever uses them goes in a later kernel."""
        return self._like(self._builder.copy(self._node(arg), boundary=True), arg)

    @recorded
    def real(self, arg: Operand) -> Val:
        """The real part. A real operand is unchanged."""
        return self.set(self._parts(arg)[0] if is_complex(arg) else arg)

    @recorded
    def imag(self, arg: Operand) -> Val:
        """The imaginary part of a complex operand."""
        if not is_complex(arg):
            raise self._error(f"{self._val(arg).dtype()} is real, so it has no imaginary part.")
        return self.set(self._parts(arg)[1])

    @recorded
    def complex(self, real: Operand, imag: Operand) -> Val:
        """`real + imag * 1j` of two reals: ComplexDouble if they promote to Double."""
        dtype = floating(self._common(real, imag))
        parts = [self._converted(part, dtype) for part in (real, imag)]
        # `where` broadcasts each part to the common shape.
        return self._joined(self.where(True, *parts), self.where(False, *parts))

    @recorded
    def ceil(self, arg: Operand) -> Val:
        """Rounds up."""
        return self._rounding(Op.Ceil, arg)

    @recorded
    def floor(self, arg: Operand) -> Val:
        """Rounds down."""
        return self._rounding(Op.Floor, arg)

    @recorded
    def round(self, arg: Operand) -> Val:
        """Rounds to the nearest integer, and ties to the even one."""
        return self._rounding(Op.Round, arg)

    @recorded
    def trunc(self, arg: Operand) -> Val:
        """Rounds toward zero."""
        return self._rounding(Op.Trunc, arg)

    @recorded
    def frac(self, arg: Operand) -> Val:
        """`arg - trunc(arg)`."""
        return self._map(Op.Sub, self._common(arg), arg, self.trunc(arg))

    @recorded
    def sign(self, arg: Operand) -> Val:
        """1, -1 or, for zero and NaN, 0."""
        return self._as_type_of(arg, self._map(Op.Sub, DType.I32, self.gt(arg, 0), self.lt(arg, 0)))

    @recorded
    def relu(self, arg: Operand) -> Val:
        """`maximum(arg, 0)`."""
        return self._like(self._builder.relu(self._node(arg, self._common(arg))), arg)

    @recorded
    def silu(self, arg: Operand) -> Val:
        """`arg * sigmoid(arg)`. Integers give a Float."""
        wide = self._as_float(arg)
        result = self._like(self._builder.silu(wide._node), wide)
        return self._as_type_of(arg, result) if is_float(self._common(arg)) else result

    @recorded
    def clamp(
        self, arg: Operand, min_val: Operand | None = None, max_val: Operand | None = None
    ) -> Val:
        """`minimum(maximum(arg, min_val), max_val)`. Either bound may be None."""
        result = self._val(arg)
        for op, bound in [(Op.Max, min_val), (Op.Min, max_val)]:
            if bound is not None:
                result = self._map(op, self._comparable(result, bound), result, bound)
        clamped = self._as_type_of(arg, result)
        if not is_integer(clamped._dtype) or not is_float(result._dtype):
            return clamped
        # An integer within the bounds must not be rounded to a float and back.
        kept: Val = self._recording.ops.where(self._compare(Op.Eq, result, arg), arg, clamped)
        return kept

    @recorded
    def threshold(self, arg: Operand, threshold: Operand, value: Operand) -> Val:
        """`value` where `arg <= threshold`, and `arg` elsewhere."""
        value = self._as_type_of(arg, self._val(value))
        return self.where(self.le(arg, threshold), value, arg)
