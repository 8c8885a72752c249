"""Ops that make tensors, or move their elements by position alone."""

import math
from collections.abc import Sequence

import numpy as np

from fusile._core import Builder, Cond, DType, Error, Op, Size
from fusile._core import axis as position
from fusile._onnx import types
from fusile._onnx.context import Context, Numbers
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.tensor import Tensor


def count(shape: Sequence[Size]) -> Size:
    return math.prod(shape, start=Size(1))


@op("Constant")
def constant(
    c: Context,
    *,
    value: Tensor | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Tensor:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return c.array(np.array(value_ints if value_int is None else value_int, np.int64))
    if value_float is None and value_floats is None:
        raise Error("it has no value")
    return c.array(np.array(value_floats if value_float is None else value_float, np.float32))


@op("ConstantOfShape")
def constant_of_shape(c: Context, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    fill = value.reshape([]) if value else c.constant(DType.F32, 0)
    return Tensor(c, c.b.full(c.sizes(shape), fill.value))


@op("Range")
def arange(
    c: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1
) -> Tensor:
    (step,), bounds = c.reals(delta), [*c.elements(start), *c.elements(limit)]
    if step == 0:
        raise Error("the step is 0")
    if step % 1 == 0 and all(isinstance(bound, Size) or bound % 1 == 0 for bound in bounds):
        (first,), (end,) = c.sizes(start), c.sizes(limit)
        length = Size.max(-((first - end) // int(step)), 0)
        return c.index([length], first + int(step) * position(0)).to(start.dtype)
    steps = max(math.ceil((c.reals(limit)[0] - c.reals(start)[0]) / step), 0)
    places = c.index([steps], position(0)).to(start.wide().dtype)
    return (start.wide().reshape([]) + places * step).to(start.dtype)


@op("EyeLike")
def eye_like(c: Context, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    is_on_diagonal = c.index(x.shape, position(1) - position(0)).eq(k)
    return is_on_diagonal.to(types.dtype_of(dtype) if dtype else x.dtype)


@op("Trilu")
def trilu(c: Context, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonal = c.index(x.shape[-2:], position(1) - position(0))
    offset = k.reshape([]) if k else diagonal.like(0)
    return (diagonal >= offset if upper else diagonal <= offset).where(x, 0)


@op("Shape")
def shape_of(c: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return c.vector(x.shape[start:end])


@op("Size")
def size_of(c: Context, x: Tensor) -> Tensor:
    return c.index([], count(x.shape))


@op("Reshape")
def reshape(c: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    extents = c.sizes(shape)
    for dim, extent in enumerate(extents):
        if extent not in x.shape[dim : dim + 1] and not c.guards.is_positive(extent):
            special = c.guards.pin(extent)
            extents[dim] = x.shape[dim] if special == 0 and not allowzero else Size(special)
    return x.reshape(extents)


@op("Flatten")
def flatten(c: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([count(x.shape[:axis]), count(x.shape[axis:])])


@op("Squeeze")
def squeeze(c: Context, x: Tensor, axes: Numbers | None = None) -> Tensor:
    if axes is not None:
        return x.apply(Builder.squeeze, c.integers(axes))
    ones = [dim for dim, extent in enumerate(x.shape) if not c.guards.is_positive(_gap(extent, 1))]
    return x.apply(Builder.squeeze, ones)


def _gap(a: Size, b: int) -> Size:
    return Size.max(a - b, b - a)


@op("Unsqueeze")
def unsqueeze(c: Context, x: Tensor, axes: Numbers) -> Tensor:
    dims = c.integers(axes)
    for dim in sorted([x.axis(dim, len(dims)) for dim in dims]):
        x = x.unsqueeze(dim)
    return x


@op("Transpose")
def transpose(c: Context, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(*(reversed(range(x.rank)) if perm is None else perm))


@op("Expand")
def expand(c: Context, x: Tensor, shape: Tensor) -> Tensor:
    x, model = c.aligned([x, c.index(c.sizes(shape), 0)])
    return x.apply(Builder.expand, c.map(Op.Where, [model.to(DType.Bool), x, x]).shape)


@op("Tile")
def tile(c: Context, x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(c.sizes(repeats), x.shape, strict=True))
    shape = [extent for pair in pairs for extent in pair]
    repeated = x.apply(Builder.broadcast_in_dim, shape, range(1, len(shape), 2))
    return repeated.reshape([times * extent for times, extent in pairs])


@op("Concat")
def concat(c: Context, *pieces: Tensor, axis: int) -> Tensor:
    c.joined.update(piece.shape[piece.axis(axis)] for piece in pieces)
    return c.concat(pieces, axis)


@op("Split")
def split(
    c: Context, x: Tensor, split: Numbers | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Tensor]:
    extent, parts = x.shape[x.axis(axis)], c.output_count
    if split is None:
        each = -(-extent // parts)
        lengths = [*[each] * (parts - 1), extent - each * (parts - 1)]
    else:
        lengths = c.sizes(split)
    starts = [sum(lengths[:i], Size(0)) for i in range(len(lengths) + 1)]
    c.b.require(Cond.equal(starts[-1], extent), "the parts have {} of {}.", [starts[-1], extent])
    return [x.narrow(axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@op("Slice")
def slice_(
    c: Context,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts = c.sizes(starts)
    dims = c.integers(axes) if axes else range(len(firsts))
    strides = c.integers(steps) if steps else [1] * len(firsts)
    for dim, start, end, step in zip(dims, firsts, c.sizes(ends), strides, strict=True):
        # Clamp a start before 0, for which Python's slice would be empty.
        if step < 0 and (start.constant is None or start.constant < -1):
            start = Size.max(start, -x.shape[x.axis(dim)])
        # Exporters write the largest integer for "to the end", in either direction.
        stop = None if end.constant in (2**31 - 1, 2**63 - 1) else end
        x = x.apply(Builder.slice, dim, start, stop, step)
    return x


@op("Pad")
def pad(
    c: Context,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    edge = choice(
        mode, {"constant": "", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    )
    widths, dims = c.sizes(pads), c.integers(axes) if axes else range(x.rank)
    fill = value.reshape([]) if value else x.like(0)
    for dim, before, after in zip(dims, widths[: len(dims)], widths[len(dims) :], strict=True):
        if before == after == 0:
            continue
        if edge:  # Crop first, so that cropped elements are not copied into the padding.
            x = x.apply(Builder.pad, dim, Size.min(before, 0), Size.min(after, 0), fill)
            x = x.apply(Builder.pad_from_self, dim, Size.max(before, 0), Size.max(after, 0), edge)
        else:
            x = x.apply(Builder.pad, dim, before, after, fill)
    return x


@op("DepthToSpace")
def depth_to_space(c: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), side = x.shape, blocksize
    channels //= side * side
    if choice(mode, {"DCR": True, "CRD": False}):
        x = x.reshape([batch, side, side, channels, height, width]).permute(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape([batch, channels, side, side, height, width]).permute(0, 1, 4, 2, 5, 3)
    return x.reshape([batch, channels, height * side, width * side])


@op("SpaceToDepth")
def space_to_depth(c: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), side = x.shape, blocksize
    order = choice(mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    x = x.reshape([batch, channels, height // side, side, width // side, side]).permute(*order)
    return x.reshape([batch, channels * side * side, height // side, width // side])
