"""Arithmetic, comparisons and casts, with eager's type promotion and rounding."""

import math
import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import fx

from fusile._core import Builder, Op, Size
from fusile._torch import internals
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers, prims
from fusile._torch.tensor import Operand, Tensor, lift, where

_SAME_NAME = """
    Acos Acosh Asin Asinh Atan Atan2 Atanh Copysign Cos Cosh Erf Erfc Erfinv Exp Exp2 Expm1 Gcd
    Hypot Lgamma Log Log10 Log1p Log2 Neg Rsqrt Sin Sinh Sqrt Tan Tanh
""".split()  # noqa: SIM905

_DIRECT = {
    **{getattr(aten, name.lower()): Op[name] for name in _SAME_NAME},
    aten.bitwise_and: Op.BitAnd,
    aten.bitwise_not: Op.BitNot,
    aten.bitwise_or: Op.BitOr,
    aten.bitwise_xor: Op.BitXor,
    aten.bitwise_left_shift: Op.Shl,
    aten.bitwise_right_shift: Op.Shr,
    aten.__lshift__: Op.Shl,
    aten.__rshift__: Op.Shr,
    aten.fmod: Op.Rem,
    aten.maximum: Op.Max,
    aten.minimum: Op.Min,
    aten.nextafter: Op.Nextafter,
}
_ROUNDINGS = {
    aten.ceil: Op.Ceil,
    aten.floor: Op.Floor,
    aten.round.default: Op.Round,
    aten.trunc: Op.Trunc,
}
_LOGICAL = {
    aten.logical_and: Op.BitAnd,
    aten.logical_not: Op.BitNot,
    aten.logical_or: Op.BitOr,
    aten.logical_xor: Op.BitXor,
}
_COMPARISONS = {
    aten.eq: Tensor.eq,
    aten.ne: Tensor.ne,
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
}


def _direct(op: Op, site: Site, x: Operand, *others: Operand) -> Tensor:
    return site.lift(x).map(op, *others)


def _rounding(op: Op, site: Site, x: Tensor) -> Tensor:
    return x.map(op) if x.dtype.is_floating_point else x


def _compare(
    test: Callable[[Tensor, Tensor], Tensor], site: Site, a: Operand, b: Operand
) -> Tensor:
    common = internals.promoted(*fx.map_arg(site.node.args, lambda node: node.meta["val"]))
    return test(lift(site.b, a, common), lift(site.b, b, common))


for _packet, _op in (_DIRECT | _LOGICAL).items():
    lowers(_packet)(partial(_direct, _op))
for _packet, _op in _ROUNDINGS.items():
    lowers(_packet)(partial(_rounding, _op))
for _packet, _test in _COMPARISONS.items():
    lowers(_packet)(partial(_compare, _test))


def _is_number(operand: Operand) -> bool:
    return not isinstance(operand, Tensor) or operand.rank == 0


def _factor(site: Site, operand: Operand) -> Tensor:
    """Eager does not round a number to a half type before it multiplies or divides by it."""
    return site.unrounded(operand) if _is_number(operand) else site.operand(operand)


def _term(site: Site, operand: Operand) -> Tensor:
    """Eager rounds a number to a half type before adding it on the CPU, but not on a GPU."""
    return _factor(site, operand) if site.device.type == "cuda" else site.operand(operand)


def _add_multiple(site: Site, a: Operand, b: Operand, alpha: Operand, negate: bool) -> Tensor:
    x, y = site.operand(a), _term(site, b)
    if alpha == 1:
        return x - y if negate else x + y
    scale = -_term(site, alpha) if negate else _term(site, alpha)
    return y.map(Op.Fma, scale, x) if x.dtype.is_floating_point else x + y * scale


@lowers(aten.add)
def add(site: Site, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return _add_multiple(site, a, b, alpha, negate=False)


@lowers(aten.sub)
def sub(site: Site, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return _add_multiple(site, a, b, alpha, negate=True)


@lowers(aten.rsub)
def rsub(site: Site, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    if isinstance(a, Tensor) and a.dtype == torch.bool:
        raise Unsupported("PyTorch refuses to subtract bools")
    return _add_multiple(site, b, a, alpha, negate=True)


@lowers(aten.mul)
def mul(site: Site, a: Operand, b: Operand) -> Tensor:
    return site.operand(a) * _factor(site, b)


@lowers(*internals.fma_ops())
def fma(site: Site, a: Operand, b: Operand, c: Operand) -> Tensor:
    x, y, z = (site.operand(operand) for operand in (a, b, c))
    return x.map(Op.Fma, y, z) if x.dtype.is_floating_point else x * y + z


@lowers(aten.div)
def div(site: Site, a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(site, a, b)
    x, y = site.operand(a), _factor(site, b)
    if rounding_mode == "trunc":
        quotient = x / y if _is_number(b) else site.lift(x / y)
        return _rounding(Op.Trunc, site, quotient)
    if site.device.type == "cuda" and type(b) is not Tensor:  # as eager does on a GPU
        return x * (1 / y)
    return x / y


@lowers(aten.floor_divide)
def floor_divide(site: Site, a: Operand, b: Operand) -> Tensor:
    return site.operand(a).apply(Builder.floor_divide, _factor(site, b).value)


@lowers(aten.remainder)
def remainder(site: Site, a: Operand, b: Operand) -> Tensor:
    return site.operand(a).apply(Builder.remainder, site.operand(b).value)


def _ignoring_nan(op: Op, site: Site, a: Operand, b: Operand) -> Tensor:
    x, y = site.operand(a), site.operand(b)
    return where(x.ne(x), y, where(y.ne(y), x, x.map(op, y)))


lowers(aten.fmax, prims.fmax)(partial(_ignoring_nan, Op.Max))
lowers(aten.fmin, prims.fmin)(partial(_ignoring_nan, Op.Min))


@lowers(aten.ldexp)
def ldexp(site: Site, x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype.is_floating_point:
        return site.operand(x) * site.lift(site.operand(exponent).map(Op.Exp2))
    # In two halves, since the whole power may overflow where the result does not.
    exponent = exponent.to(torch.float64).map(Op.Min, 2046).map(Op.Max, -2148)
    half = (exponent * 0.5).map(Op.Floor)
    return x.to(torch.float64) * half.map(Op.Exp2) * (exponent - half).map(Op.Exp2)


@lowers(aten.lcm)
def lcm(site: Site, a: Tensor, b: Tensor) -> Tensor:
    x, y = site.operand(a), site.operand(b)
    divisor = x.map(Op.Gcd, y)
    return absolute(site, x / where(divisor.eq(0), 1, divisor) * y)


@lowers(aten.reciprocal)
def reciprocal(site: Site, x: Tensor) -> Tensor:
    return 1 / site.operand(x)


# The exponents that eager also computes without calling `pow`.
_INTEGER_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_FLOAT_POWERS: dict[float, Callable[[Tensor], Tensor]] = _INTEGER_POWERS | {
    0.5: lambda x: x.map(Op.Sqrt),
    -0.5: lambda x: x.map(Op.Rsqrt),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers(aten.pow)
def power(site: Site, base: Operand, exponent: Operand) -> Tensor:
    x = site.operand(base)
    shortcuts = _FLOAT_POWERS if x.dtype.is_floating_point else _INTEGER_POWERS
    if isinstance(exponent, int | float) and exponent in shortcuts:
        return shortcuts[exponent](x)
    return x.map(Op.Pow, site.operand(exponent))


@lowers(aten.abs)
def absolute(site: Site, x: Tensor) -> Tensor:
    return x.map(Op.Abs) if x.dtype.is_signed else x


@lowers(aten.sign, aten.sgn)
def sign(site: Site, x: Tensor) -> Tensor:
    return site.operand(x > 0) - site.operand(x < 0) if x.dtype.is_signed else x.ne(0)


@lowers(aten.signbit)
def signbit(site: Site, x: Tensor) -> Tensor:
    return x.map(Op.Signbit) if x.dtype.is_floating_point else x < 0


@lowers(aten.round.decimals)
def round_decimals(site: Site, x: Tensor, decimals: int) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (x.wide() / scale).map(Op.Round) * scale
    return (x.wide() * scale).map(Op.Round) / scale


@lowers(aten.isnan)
def isnan(site: Site, x: Tensor) -> Tensor:
    return x.ne(x)


@lowers(aten.isinf)
def isinf(site: Site, x: Tensor) -> Tensor:
    return x.wide().map(Op.Abs).eq(math.inf) if x.dtype.is_floating_point else site.lift(False)


def _bound(site: Site, bound: Operand) -> Operand:
    """A Python int outside the type's range has no effect as a bound. A tensor bound wraps instead,
    as it does in eager."""
    if (
        not isinstance(bound, int | Size)
        or site.dtype.is_floating_point
        or site.dtype == torch.bool
    ):
        return bound
    limits = torch.iinfo(site.dtype)
    if isinstance(bound, int):
        return min(max(bound, limits.min), limits.max)
    return bound if limits.bits == 64 else Size.min(Size.max(bound, limits.min), limits.max)


@lowers(aten.clamp, aten.clamp_min)
def clamp(site: Site, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    result = site.lift(x)
    if low is not None:
        result = result.map(Op.Max, _bound(site, low))
    return result if high is None else result.map(Op.Min, _bound(site, high))


@lowers(aten.clamp_max)
def clamp_max(site: Site, x: Tensor, high: Operand) -> Tensor:
    return clamp(site, x, None, high)


@lowers(aten.where.self)
def select(site: Site, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return where(condition, site.lift(a), b)


@lowers(aten.masked_fill)
def masked_fill(site: Site, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, site.lift(value), x)


@lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy)
@lowers(prims.convert_element_type, prims.copy_strided)
def convert(site: Site, x: Operand, *_: object, **__: object) -> Tensor:
    """Under `vmap`, PyTorch converts Python numbers too."""
    return x if isinstance(x, Tensor) else site.lift(x)


@lowers(aten.copy)
def copy(site: Site, x: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    return site.lift(source).expand(site.shape)
