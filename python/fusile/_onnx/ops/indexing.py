"""Ops that take positions from a tensor."""

from collections.abc import Sequence

from fusile._core import Builder, Cond, DType, Op, Size, indirect
from fusile._core import axis as position
from fusile._onnx.context import Context
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.tensor import Tensor

_COMBINERS = {"none": None, "add": Op.Add, "mul": Op.Mul, "max": Op.Max, "min": Op.Min}


def _positions(first: int, end: int) -> list[Size]:
    return [position(dim) for dim in range(first, end)]


def scatter(
    base: Tensor,
    updates: Tensor,
    index: Sequence[Size],
    tensors: Sequence[Tensor],
    reduction: str = "none",
) -> Tensor:
    if reduction == "mean":  # of the element and all its updates
        base = base.wide()
        sums = scatter(base, updates.wide(), index, tensors, "add")
        ones = [x.c.index(x.shape, 1) for x in (base, updates)]
        counts = scatter(ones[0], ones[1], index, tensors, "add").to(sums.dtype)
        mean = sums / counts if sums.is_float else sums.apply(Builder.floor_divide, counts)
        return mean.to(updates.dtype)
    values = [tensor.value for tensor in tensors]
    combiner = choice(reduction, _COMBINERS)
    return base.apply(Builder.scatter, updates, index, values, combiner, True)


@op("Gather")
def gather(c: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    known = c.known(indices) if all(extent == 1 for extent in indices.shape) else None
    if known is None:
        return x.apply(Builder.index_select, axis, indices, True)
    dim = x.axis(axis)
    picked = x.select(dim, c.sizes(indices)[0])
    return picked.reshape([*x.shape[:dim], *indices.shape, *x.shape[dim + 1 :]])


@op("GatherElements")
def gather_elements(c: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.apply(Builder.gather, axis, indices, True)


def _coordinates(c: Context, indices: Tensor, trailing: int) -> list[Tensor]:
    """Splits `indices` along its last axis, and appends `trailing` axes for broadcasting."""
    shape = [*indices.shape[:-1], *[Size(1)] * trailing]
    return [indices.select(-1, i).reshape(shape) for i in range(c.guards.pin(indices.shape[-1]))]


def _require_within(c: Context, extents: Sequence[Size], bounds: Sequence[Size]) -> None:
    for extent, bound in zip(extents, bounds, strict=True):
        message = "an extent of {} goes beyond the data's, {}."
        c.b.require(Cond.at_most(extent, bound), message, [extent, bound])


@op("GatherND")
def gather_nd(c: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth, outer = c.guards.pin(indices.shape[-1]), indices.shape[:-1]
    inner = x.shape[batch_dims + depth :]
    _require_within(c, outer[:batch_dims], x.shape[:batch_dims])
    index = [
        *_positions(0, batch_dims),
        *map(indirect, range(depth)),
        *_positions(len(outer), len(outer) + len(inner)),
    ]
    tensors = [tensor.value for tensor in _coordinates(c, indices, len(inner))]
    return x.apply(Builder.view, [*outer, *inner], index, tensors, True)


@op("ScatterElements", "Scatter")
def scatter_elements(
    c: Context,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    dim, index, bounds = x.axis(axis), _positions(0, x.rank), list(x.shape)
    index[dim], bounds[dim] = indirect(0), updates.shape[dim]
    _require_within(c, updates.shape, bounds)
    return scatter(x, updates, index, [indices], reduction)


@op("ScatterND")
def scatter_nd(
    c: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    depth, outer = c.guards.pin(indices.shape[-1]), indices.rank - 1
    updates = updates.apply(Builder.expand, [*indices.shape[:-1], *x.shape[depth:]])
    index = [*map(indirect, range(depth)), *_positions(outer, updates.rank)]
    return scatter(x, updates, index, _coordinates(c, indices, x.rank - depth), reduction)


@op("TensorScatter")
def tensor_scatter(
    c: Context,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    dim = cache.axis(axis)
    places = c.index(update.shape, position(dim))
    places = places + starts.along(0, cache.rank) if starts else places
    if choice(mode, {"linear": False, "circular": True}):
        places = places.apply(Builder.remainder, c.index([], cache.shape[dim]))
    return scatter_elements(c, cache, places, update, axis=dim)


@op("OneHot")
def one_hot(
    c: Context, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    (classes,), dim = c.sizes(depth), indices.axis(axis, 1)
    indices = indices.to(DType.I64).unsqueeze(dim)
    places = c.index([classes], position(0)).along(dim, indices.rank)
    is_hot = indices.eq(places) | (indices + c.index([], classes)).eq(places)
    return is_hot.where(values.select(0, 1), values.select(0, 0))


@op("ReverseSequence")
def reverse_sequence(
    c: Context, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    time = c.index(x.shape, position(x.axis(time_axis)))
    lengths = lengths.to(DType.I64).along(batch_axis, x.rank)
    return x.apply(Builder.gather, time_axis, (time < lengths).where(lengths - 1 - time, time))
