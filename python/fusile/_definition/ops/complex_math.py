"""Complex arithmetic and functions, as formulas in real and imaginary parts.

Quotients and functions are scaled so that they overflow only where the result does. The functions
that C99's Annex G has take its branch cuts and special values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fusile._core import DType, Op
from fusile._definition.ops.real import RealOperators
from fusile._definition.values import Operand, Val

Parts: TypeAlias = tuple[Val, Val]

_SATURATED = 20  # beyond this, tanh rounds to 1


class ComplexMath:
    """Each public method is the op of that name, on operands whose parts have the type `dtype`."""

    def __init__(self, ops: RealOperators, dtype: DType) -> None:
        self._ops = ops
        self._dtype = dtype
        self._limits = np.finfo(dtype.spelling)

    def _map(self, op: Op, *operands: Operand) -> Val:
        return self._ops._map(op, self._dtype, *operands)

    def _where(self, condition: Val, lhs: Operand, rhs: Operand) -> Val:
        ops = self._ops
        return ops.where(condition, *(ops._converted(v, self._dtype) for v in (lhs, rhs)))

    def _choose(
        self, condition: Val, lhs: tuple[Operand, Operand], rhs: tuple[Operand, Operand]
    ) -> Parts:
        return self._where(condition, lhs[0], rhs[0]), self._where(condition, lhs[1], rhs[1])

    def _rescaled(self, z: Parts) -> tuple[Parts, Val]:
        """Scales `z` by a power of 4, away from overflow and underflow. Also returns the scale."""
        limits, size = self._limits, self._ops.maximum(abs(z[0]), abs(z[1]))
        eps = float(limits.eps)
        scale = self._where(size < float(limits.tiny) / eps, eps**-2, 1)
        scale = self._where(size > float(limits.max) / 4, 0.25, scale)
        return (z[0] * scale, z[1] * scale), scale

    # Tests.

    def eq(self, z: Parts, w: Parts) -> Val:
        return self._ops.eq(z[0], w[0]) & self._ops.eq(z[1], w[1])

    def ne(self, z: Parts, w: Parts) -> Val:
        return ~self.eq(z, w)

    def isfinite(self, z: Parts) -> Val:
        return self._ops.isfinite(z[0]) & self._ops.isfinite(z[1])

    def isinf(self, z: Parts) -> Val:
        return self._ops.isinf(z[0]) | self._ops.isinf(z[1])

    def isnan(self, z: Parts) -> Val:
        return self.ne(z, z)

    def isreal(self, z: Parts) -> Val:
        return self._ops.eq(z[1], 0)

    # Arithmetic.

    def abs(self, z: Parts) -> Val:
        return self._map(Op.Hypot, *z)

    def mul(self, z: Parts, w: Parts) -> Parts:
        (a, b), (c, d) = z, w
        return a * c - b * d, a * d + b * c

    def div(self, z: Parts, w: Parts) -> Parts:
        """Smith's method. As in PyTorch and NumPy, dividing by zero divides each part by +0."""
        ((a, b), z_scale), ((c, d), w_scale) = self._rescaled(z), self._rescaled(w)
        # Where needed, multiply both operands by -i, so that the divisor's real part is the larger.
        turns = abs(c) < abs(d)
        (a, b), (c, d) = self._choose(turns, (b, -a), (a, b)), self._choose(turns, (d, -c), (c, d))
        ratio, scale = d / c, w_scale / z_scale
        by_zero = self._ops.eq(c, 0) & self._ops.eq(d, 0)
        a, b = self._choose(by_zero, (a, b), (a + b * ratio, b - a * ratio))
        divisor = self._where(by_zero, 0, c + d * ratio)
        return a / divisor * scale, b / divisor * scale

    truediv = div

    def reciprocal(self, z: Parts) -> Parts:
        return self.div(self._ops._parts(1, self._dtype), z)

    def pow(self, z: Parts, w: Parts) -> Parts:
        is_zero = self._ops.eq(w[0], 0) & self._ops.eq(w[1], 0)
        return self._choose(is_zero, (1, 0), self.exp(self.mul(w, self.log(z))))

    # Roots and logarithms.

    def sqrt(self, z: Parts) -> Parts:
        ops, (a, b), (scaled, scale) = self._ops, z, self._rescaled(z)
        large = ops.sqrt((abs(scaled[0]) + self.abs(scaled)) / 2) / ops.sqrt(scale)
        small = self._where(ops.eq(large, 0), 0, abs(b) / (2 * large))
        root = self._choose(a < 0, (small, large), (large, small))
        real, imaginary = self._choose(ops.isinf(b), (math.inf, math.inf), root)
        return real, self._map(Op.Copysign, imaginary, b)

    def rsqrt(self, z: Parts) -> Parts:
        root = self.sqrt(z)
        return self._choose(self.isinf(root), (0, 0), self.reciprocal(root))

    def log(self, z: Parts) -> Parts:
        ops, (a, b), (scaled, scale) = self._ops, z, self._rescaled(z)
        radius = self.abs(scaled)
        # Near the unit circle, rounding the radius would lose most of its logarithm.
        x, y = ops.maximum(abs(a), abs(b)), ops.minimum(abs(a), abs(b))
        near = ops.log1p((x - 1) * (x + 1) + y * y) / 2
        far = ops.log(radius) - ops.log(scale)
        return self._where((radius > 0.75) & (radius < 1.5), near, far), ops.atan2(b, a)

    def _log_to(self, base: int, z: Parts) -> Parts:
        a, b = self.log(z)
        return a / math.log(base), b / math.log(base)

    def log2(self, z: Parts) -> Parts:
        return self._log_to(2, z)

    def log10(self, z: Parts) -> Parts:
        return self._log_to(10, z)

    # The exponential and its relatives.

    def _direction(self, z: Parts) -> Parts:
        """The cosine and sine of the imaginary part. If the real part is infinite and the imaginary
        part is not finite, the cosine is 1 rather than NaN."""
        ops, (a, b) = self._ops, z
        return self._where(ops.isinf(a) & ~ops.isfinite(b), 1, ops.cos(b)), ops.sin(b)

    def _times(self, function: Callable[[Val], Val], x: Val, factor: Val, limit: Operand) -> Val:
        """`function(x) * factor`, for a function that tends to `limit * exp(x)`."""
        root = self._ops.exp(x / 4)
        large = factor * root * limit * root * root * root
        product = self._where(x > math.log(self._limits.max) - 1, large, function(x) * factor)
        return self._where(self._ops.eq(factor, 0), factor, product)

    def exp(self, z: Parts) -> Parts:
        ops, (a, b) = self._ops, z
        cosine, sine = self._direction(z)
        sine = self._where(ops.isneginf(a) & ~ops.isfinite(b), 0, sine)
        return self._times(ops.exp, a, cosine, 1), self._times(ops.exp, a, sine, 1)

    def _cosh_times(self, x: Val, factor: Val) -> Val:
        return self._times(self._ops.cosh, abs(x), factor, 0.5)

    def _sinh_times(self, x: Val, factor: Val) -> Val:
        factor = self._where(self._ops.eq(x, 0) & self._ops.isnan(factor), 0, factor)
        return self._times(self._ops.sinh, abs(x), factor, 0.5) * self._map(Op.Copysign, 1, x)

    def cosh(self, z: Parts) -> Parts:
        cosine, sine = self._direction(z)
        return self._cosh_times(z[0], cosine), self._sinh_times(z[0], sine)

    def sinh(self, z: Parts) -> Parts:
        cosine, sine = self._direction(z)
        return self._sinh_times(z[0], cosine), self._cosh_times(z[0], sine)

    def tanh(self, z: Parts) -> Parts:
        ops, (a, b) = self._ops, z
        cosine, sine = self._direction(z)
        sine = self._where(ops.isinf(a) & ~ops.isfinite(b), 0, sine)
        sinh = ops.sinh(a)
        divisor = sinh * sinh + cosine * cosine
        is_flat = ((abs(a) > _SATURATED) & ~ops.isnan(cosine)) | ops.eq(a, 0)
        real = self._where(is_flat, ops.tanh(a), sinh * ops.cosh(a) / divisor)
        return real, self._where(ops.eq(b, 0), b, sine * cosine / divisor)

    def _turned(self, function: Callable[[Parts], Parts], z: Parts) -> Parts:
        """`-i * function(i * z)`."""
        a, b = function((-z[1], z[0]))
        return b, -a

    def cos(self, z: Parts) -> Parts:
        return self.cosh((-z[1], z[0]))

    def sin(self, z: Parts) -> Parts:
        return self._turned(self.sinh, z)

    def tan(self, z: Parts) -> Parts:
        return self._turned(self.tanh, z)

    def sigmoid(self, z: Parts) -> Parts:
        is_negative = z[0] < 0
        power = self.exp(self._choose(is_negative, z, (-z[0], -z[1])))  # at most 1 in magnitude
        return self.div(self._choose(is_negative, power, (1, 0)), (1 + power[0], power[1]))
