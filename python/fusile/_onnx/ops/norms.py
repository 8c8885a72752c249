"""Normalisations."""

from fusile._core import Builder, DType, Op, Value
from fusile._onnx import types
from fusile._onnx.context import Context
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.tensor import Tensor


def _settings(
    c: Context, scale: Tensor, bias: Tensor | None, epsilon: float
) -> tuple[Value, Value | None, Value]:
    return scale.value, bias.value if bias else None, c.constant(DType.F64, epsilon).value


@op("LayerNormalization")
def layer_norm(
    c: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    dims = range(x.axis(axis), x.rank)
    y, mean, _, rstd = c.b.layer_norm(x.value, dims, *_settings(c, scale, bias, epsilon))
    statistics = [Tensor(c, value).to(types.dtype_of(stash_type)) for value in (mean, rstd)]
    return [Tensor(c, y), *statistics]


@op("RMSNormalization")
def rms_norm(
    c: Context,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    dims = range(x.axis(axis), x.rank)
    return x.apply(Builder.rms_norm, dims, *_settings(c, scale, None, epsilon)).to(scale.dtype)


@op("GroupNormalization")
def group_norm(
    c: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if c.opset < 21:  # Earlier opsets have one scale and one bias per group.
        shape = [num_groups, x.shape[1] // num_groups]
        scale, bias = (
            p.unsqueeze(1).apply(Builder.expand, shape).reshape([-1]) for p in (scale, bias)
        )
    return Tensor(c, c.b.group_norm(x.value, num_groups, *_settings(c, scale, bias, epsilon))[0])


@op("InstanceNormalization")
def instance_norm(
    c: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return Tensor(c, c.b.instance_norm(x.value, *_settings(c, scale, bias, epsilon))[0])


@op("BatchNormalization")
def batch_norm(
    c: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    given = None if training_mode else (mean.value, variance.value)
    y, *found, _ = c.b.batch_norm(x.value, 1, given, *_settings(c, scale, bias, epsilon))
    if not training_mode:
        return [Tensor(c, y)]
    averages = [
        old * momentum + Tensor(c, new).reshape(old.shape).to(old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), found, strict=True)
    ]
    return [Tensor(c, y), *averages]


@op("LpNormalization")
def lp_normalization(c: Context, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = x.wide()
    terms: Tensor = choice(str(p), {"1": abs(wide), "2": wide * wide})
    total = terms.reduce(Op.Add, [axis], keepdim=True)
    norm = total.map(Op.Sqrt) if p == 2 else total
    return norm.eq(0).where(wide.like(0), wide / norm).to(x.dtype)


@op("LRN")
def local_response_norm(
    c: Context, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    wide = x.wide()
    squares = (wide * wide).apply(Builder.pad, 1, (size - 1) // 2, size // 2, wide.like(0))
    sums = squares.apply(Builder.windows, 1, size, 1).reduce(Op.Add, [-1])
    return (wide / (sums * (alpha / size) + bias).map(Op.Pow, beta)).to(x.dtype)
