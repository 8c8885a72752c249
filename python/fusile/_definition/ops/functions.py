"""Elementwise functions of one operand that give Double from Double, and Float from the rest."""

from fusile._core import Op
from fusile._definition.datatype import floating
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Val


class Functions(Lowering):
    def _function(self, op: Op, arg: Operand) -> Val:
        return self._map(op, floating(self._common(arg)), arg)

    @recorded
    def acos(self, arg: Operand) -> Val:
        """The inverse cosine."""
        return self._function(Op.Acos, arg)

    @recorded
    def acosh(self, arg: Operand) -> Val:
        """The inverse hyperbolic cosine."""
        return self._function(Op.Acosh, arg)

    @recorded
    def asin(self, arg: Operand) -> Val:
        """The inverse sine."""
        return self._function(Op.Asin, arg)

    @recorded
    def asinh(self, arg: Operand) -> Val:
        """The inverse hyperbolic sine."""
        return self._function(Op.Asinh, arg)

    @recorded
    def atan(self, arg: Operand) -> Val:
        """The inverse tangent."""
        return self._function(Op.Atan, arg)

    @recorded
    def atanh(self, arg: Operand) -> Val:
        """The inverse hyperbolic tangent."""
        return self._function(Op.Atanh, arg)

    @recorded
    def cos(self, arg: Operand) -> Val:
        """The cosine."""
        return self._function(Op.Cos, arg)

    @recorded
    def cosh(self, arg: Operand) -> Val:
        """The hyperbolic cosine."""
        return self._function(Op.Cosh, arg)

    @recorded
    def erf(self, arg: Operand) -> Val:
        """The error function."""
        return self._function(Op.Erf, arg)

    @recorded
    def erfc(self, arg: Operand) -> Val:
        """`1 - erf(arg)`, accurate for large arguments."""
        return self._function(Op.Erfc, arg)

    @recorded
    def erfinv(self, arg: Operand) -> Val:
        """The inverse of `erf`."""
        return self._function(Op.Erfinv, arg)

    @recorded
    def erfcinv(self, arg: Operand) -> Val:
        """The inverse of `erfc`."""
        return self._function(Op.Erfcinv, arg)

    @recorded
    def exp(self, arg: Operand) -> Val:
        """e to the power `arg`."""
        return self._function(Op.Exp, arg)

    @recorded
    def exp2(self, arg: Operand) -> Val:
        """2 to the power `arg`."""
        return self._function(Op.Exp2, arg)

    @recorded
    def expm1(self, arg: Operand) -> Val:
        """`exp(arg) - 1`, accurate near 0."""
        return self._function(Op.Expm1, arg)

    @recorded
    def lgamma(self, arg: Operand) -> Val:
        """The logarithm of the gamma function's magnitude."""
        return self._function(Op.Lgamma, arg)

    @recorded
    def log(self, arg: Operand) -> Val:
        """The natural logarithm."""
        return self._function(Op.Log, arg)

    @recorded
    def log10(self, arg: Operand) -> Val:
        """The logarithm to base 10."""
        return self._function(Op.Log10, arg)

    @recorded
    def log1p(self, arg: Operand) -> Val:
        """`log(1 + arg)`, accurate near 0."""
        return self._function(Op.Log1p, arg)

    @recorded
    def log2(self, arg: Operand) -> Val:
        """The logarithm to base 2."""
        return self._function(Op.Log2, arg)

    @recorded
    def rsqrt(self, arg: Operand) -> Val:
        """`1 / sqrt(arg)`."""
        return self._function(Op.Rsqrt, arg)

    @recorded
    def sin(self, arg: Operand) -> Val:
        """The sine."""
        return self._function(Op.Sin, arg)

    @recorded
    def sinh(self, arg: Operand) -> Val:
        """The hyperbolic sine."""
        return self._function(Op.Sinh, arg)

    @recorded
    def sqrt(self, arg: Operand) -> Val:
        """The square root."""
        return self._function(Op.Sqrt, arg)

    @recorded
    def tan(self, arg: Operand) -> Val:
        """The tangent."""
        return self._function(Op.Tan, arg)

    @recorded
    def tanh(self, arg: Operand) -> Val:
        """The hyperbolic tangent."""
        return self._function(Op.Tanh, arg)

    @recorded
    def reciprocal(self, arg: Operand) -> Val:
        """`1 / arg`."""
        return self._map(Op.Div, floating(self._common(arg)), 1, arg)

    @recorded
    def sigmoid(self, arg: Operand) -> Val:
        """`1 / (1 + exp(-arg))`."""
        wide = self._node(arg, floating(self._common(arg)))
        return self._like(self._builder.sigmoid(wide), arg)
