"""Arithmetic, logic, activations and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fusile._core import Builder, DType, Error, Op, Size, Value
from fusile._onnx import types
from fusile._onnx.context import Context
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.tensor import Tensor

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Erf Exp Expm1 Floor Log
    Log1p Max Min Mul Neg Round Sin Sinh Sqrt Sub Tan Tanh"""
_MAPS = {name: Op[name] for name in _SAME_NAME.split()} | {
    "And": Op.BitAnd,
    "BitwiseAnd": Op.BitAnd,
    "BitwiseNot": Op.BitNot,
    "BitwiseOr": Op.BitOr,
    "BitwiseXor": Op.BitXor,
    "Equal": Op.Eq,
    "Less": Op.Lt,
    "LessOrEqual": Op.Le,
    "Not": Op.BitNot,
    "Or": Op.BitOr,
    "Sum": Op.Add,
    "Where": Op.Where,
    "Xor": Op.BitXor,
}
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "HardSwish": Builder.hardswish,
    "Mish": Builder.mish,
    "Relu": Builder.relu,
    "Sigmoid": Builder.sigmoid,
    "Softplus": Builder.softplus,
}


def _map(which: Op, c: Context, *operands: Tensor) -> Tensor:
    if which.arity == 2:  # Some binary ops take any number of operands in ONNX.
        return functools.reduce(lambda a, b: a.map(which, b), operands)
    return c.map(which, operands)


def _activation(method: Callable[..., Value], c: Context, x: Tensor) -> Tensor:
    return x.apply(method)


for _name, _which in _MAPS.items():
    op(_name)(functools.partial(_map, _which))
for _name, _method in _ACTIVATIONS.items():
    op(_name)(functools.partial(_activation, _method))


@op("Identity")
def identity(c: Context, x: Tensor) -> Tensor:
    return x


@op("Greater")
def greater(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return a > b


@op("GreaterOrEqual")
def greater_or_equal(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@op("Mean")
def mean(c: Context, *terms: Tensor) -> Tensor:
    return _map(Op.Add, c, *terms) / len(terms)


@op("Reciprocal")
def reciprocal(c: Context, x: Tensor) -> Tensor:
    return x.like(1) / x


@op("Sign")
def sign(c: Context, x: Tensor) -> Tensor:
    return (x > 0).where(1, (x < 0).where(-1, x))


@op("Mod")
def mod(c: Context, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod:
        return a.map(Op.Rem, b)
    a, b = c.aligned([a, b])
    rest = a.apply(Builder.remainder, b)
    return rest.eq(0).where(rest.map(Op.Copysign, b), rest) if a.is_float else rest


@op("Pow")
def power(c: Context, x: Tensor, exponent: Tensor) -> Tensor:
    """Exporters write squares and cubes as powers."""
    known = c.known(exponent) if exponent.rank <= x.rank else None
    times = known[0] if known and len(known) == 1 else None
    times = times.constant if isinstance(times, Size) else times
    if times in (1, 2, 3):
        return functools.reduce(Tensor.__mul__, [x.wide()] * int(times)).to(x.dtype)
    is_mixed = exponent.is_float and not x.is_float
    working = DType.F64 if is_mixed else x.wide().dtype
    return x.to(working).map(Op.Pow, exponent.to(working)).to(x.dtype)


@op("BitShift")
def bit_shift(c: Context, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return x.map(choice(direction, {"LEFT": Op.Shl, "RIGHT": Op.Shr}), count)


@op("IsNaN")
def is_nan(c: Context, x: Tensor) -> Tensor:
    return x.map(Op.Ne, x)


@op("IsInf")
def is_inf(c: Context, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = x.wide()
    return (x.eq(-math.inf) & detect_negative) | (x.eq(math.inf) & detect_positive)


@op("Clip")
def clip(c: Context, x: Tensor, least: Tensor | None = None, most: Tensor | None = None) -> Tensor:
    x = x.map(Op.Max, least) if least else x
    return x.map(Op.Min, most) if most else x


@op("LeakyRelu")
def leaky_relu(c: Context, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return prelu(c, x, x.like(alpha))


@op("PRelu")
def prelu(c: Context, x: Tensor, slope: Tensor) -> Tensor:
    return x.apply(Builder.leaky_relu, slope)


@op("Elu")
def elu(c: Context, x: Tensor, *, alpha: float = 1) -> Tensor:
    return x.apply(Builder.elu, alpha)


@op("Celu")
def celu(c: Context, x: Tensor, *, alpha: float = 1) -> Tensor:
    return x.apply(Builder.celu, alpha)


@op("Selu")
def selu(c: Context, x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return x.apply(Builder.selu, alpha, gamma)


@op("Gelu")
def gelu(c: Context, x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.apply(Builder.gelu, choice(approximate, {"none": False, "tanh": True}))


@op("HardSigmoid")
def hard_sigmoid(c: Context, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x.apply(Builder.hardsigmoid, alpha, beta)


@op("Dropout")
def dropout(
    c: Context,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    is_training = training_mode is not None and c.integers(training_mode) != [0]
    rate = c.reals(ratio)[0] if is_training and isinstance(ratio, Tensor) else 0.5
    if not is_training or rate == 0:
        return x, c.constant(DType.Bool, True).apply(Builder.expand, x.shape)
    if seed is None:
        raise Error("in training mode it is supported only with a seed")
    # As in ONNX's reference, the seed fixes the mask, which comes from NumPy's legacy generator.
    shape = [c.guards.pin(extent) for extent in x.shape]
    kept = c.array(np.asarray(np.random.RandomState(seed).uniform(size=shape) >= rate))
    return kept.where(x * (1 / (1 - rate)), 0), kept


def converted(x: Tensor, dtype: DType, saturate: int) -> Tensor:
    """Casts with ONNX's `saturate`. Fusile's own casts saturate for E4M3 but not for E5M2."""
    if dtype is DType.F8E5M2 and saturate:
        x = x.to(DType.F64 if x.dtype.bytes == 8 else DType.F32).clamp(-57344, 57344)
    if dtype is DType.F8E4M3 and not saturate:
        x = x.to(DType.F64 if x.dtype.bytes == 8 else DType.F32)
        x = (abs(x) > 464).where(math.nan, x)  # 464 is halfway from 448 to the next step
    return x.to(dtype)


@op("Cast")
def cast(c: Context, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return converted(x, types.dtype_of(to), saturate)


@op("CastLike")
def cast_like(
    c: Context, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return converted(x, model.dtype, saturate)


@op("BitCast")
def bit_cast(c: Context, x: Tensor, *, to: int) -> Tensor:
    dtype = types.dtype_of(to)
    x = x.to(DType.U8) if x.dtype is DType.Bool else x
    return x.apply(Builder.bitcast, DType.U8 if dtype is DType.Bool else dtype).to(dtype)
