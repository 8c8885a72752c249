"""Gathers and scatters, whose indices are read from tensors and checked at run time."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fusile._core import Builder, Op, Size, axis, indirect
from fusile._torch.lowering.patches import Patch, own_axes
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.tensor import Operand, SizeLike, Tensor, where

_COMBINERS = {
    None: None,
    "add": Op.Add,
    "sum": Op.Add,
    "mean": Op.Add,
    "multiply": Op.Mul,
    "prod": Op.Mul,
    "amin": Op.Min,
    "amax": Op.Max,
}
Indices = Sequence[Tensor | None]


def _prefer_sorting(site: Site) -> None:
    """To add in a fixed order, our GPU kernel applies all the updates that may collide in one
    thread. PyTorch's kernel sorts them, and so uses the whole GPU."""
    if site.options.deterministic and site.options.fallback and site.device.type == "cuda":
        raise Unsupported("deterministic algorithms are on")


@lowers(aten.embedding)
def embedding(site: Site, table: Tensor, index: Tensor, *_: object) -> Tensor:
    return table.apply(Builder.index_select, 0, index.value)


@lowers(aten.index_select)
def index_select(site: Site, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x.at_least_1d().apply(Builder.index_select, dim, index.at_least_1d().value)


@lowers(aten.gather)
def gather(site: Site, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if 0 in index.shape:  # an empty index may have any rank
        return site.lift(0)
    return x.at_least_1d().apply(Builder.gather, dim, index.at_least_1d().value)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _advanced(x: Tensor, indices: Indices) -> tuple[list[Size], list[SizeLike], tuple[Tensor, ...]]:
    """The shape of `x[indices]`, its index into `x`, and the index tensors lined up with it."""
    if any(map(_is_mask, indices)):
        raise Unsupported("the number of elements that a mask selects depends on data")
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    rank = max(index.rank for index in given.values())
    block = [Size(1)] * rank
    for index in given.values():
        for dim, extent in enumerate(index.shape, rank - index.rank):
            block[dim] = block[dim] if extent == 1 else extent

    # The index tensors' axes replace the indexed axes if those are adjacent, and otherwise come
    # first.
    start = min(given) if max(given) - min(given) < len(given) else 0
    kept = [dim for dim in range(x.rank) if dim not in given]
    shape = [x.shape[dim] for dim in kept]
    shape[start:start] = block
    entries = {dim: axis(i if i < start else i + rank) for i, dim in enumerate(kept)}
    entries |= {dim: indirect(i) for i, dim in enumerate(given)}
    tensors = tuple(
        index.apply(
            Builder.broadcast_in_dim, shape, range(start + rank)[start + rank - index.rank :]
        )
        for index in given.values()
    )
    return shape, [entries[dim] for dim in range(x.rank)], tensors


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index_(site: Site, x: Tensor, indices: Indices) -> Tensor:
    shape, index, tensors = _advanced(x, indices)
    return x.apply(Builder.view, shape, index, [tensor.value for tensor in tensors], wraps=True)


@lowers(aten.index_put, aten._unsafe_index_put)
def index_put(
    site: Site, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False
) -> Tensor:
    *skipped, last = indices
    if last and _is_mask(last) and not any(skipped) and all(e == 1 for e in values.shape):
        dims = range(len(skipped), len(skipped) + last.rank)
        value = site.lift(values).reshape([])
        mask = last.apply(Builder.broadcast_in_dim, x.shape, dims)
        return where(mask, x + value if accumulate else value, x)
    if accumulate:
        _prefer_sorting(site)
    shape, index, tensors = _advanced(x, indices)
    updates = values.reshape(values.shape[max(values.rank - len(shape), 0) :]).expand(shape)
    return Patch(x, updates, index, tensors, Op.Add if accumulate else None, wraps=True).scatter()


def _along(base: Tensor, dim: int, index: Tensor, updates: Tensor, combiner: Op | None) -> Patch:
    entries = own_axes(base.rank)
    entries[dim] = indirect(0)
    return Patch(base, updates, entries, (index,), combiner)


def _elements(site: Site, x: Tensor, dim: int, index: Tensor, source: Operand) -> Patch:
    """Scatters single elements. `source` is first cropped to the shape of `index`."""
    x, index, updates = x.at_least_1d(), index.at_least_1d(), site.lift(source)
    return _along(x, dim, index, updates.view(index.shape, own_axes(updates.rank)), None)


def _slices(site: Site, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Patch:
    """`index` has a position for each slice of `source` along `dim`."""
    x, source = x.at_least_1d(), source.at_least_1d()
    index = index.at_least_1d().apply(Builder.broadcast_in_dim, source.shape, [dim % x.rank])
    return _along(x, dim, index, source, None)


def _reduce_into(patch: Patch, reduction: str, include_self: bool) -> Tensor:
    base, updates, combiner = patch.base, patch.updates, _COMBINERS[reduction]
    if not include_self:
        # For min and max, any one of the updates serves as the initial value.
        start = {Op.Add: base.like(0), Op.Mul: base.like(1), None: updates}.get(combiner, updates)
        base = replace(patch, updates=start.expand(updates.shape)).scatter()
    total = replace(patch, base=base, combiner=combiner).scatter()
    if reduction != "mean":
        return total
    own, ones = total.like(include_self).expand(base.shape), total.like(1).expand(updates.shape)
    count = replace(patch, base=own, updates=ones, combiner=Op.Add).scatter().map(Op.Max, 1)
    if total.dtype.is_floating_point:
        return total / count
    return total.apply(Builder.floor_divide, count.value)


@lowers(aten.scatter)
def scatter(
    site: Site, x: Tensor, dim: int, index: Tensor, source: Operand, reduce: str | None = None
) -> Tensor:
    if 0 in index.shape:
        return x
    return replace(_elements(site, x, dim, index, source), combiner=_COMBINERS[reduce]).scatter()


@lowers(aten.scatter_add)
def scatter_add(site: Site, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    _prefer_sorting(site)
    return scatter(site, x, dim, index, source, "add")


@lowers(aten.scatter_reduce)
def scatter_reduce(
    site: Site,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduction: str,
    include_self: bool = True,
) -> Tensor:
    if 0 in index.shape:
        return x
    return _reduce_into(_elements(site, x, dim, index, source), reduction, include_self)


@lowers(aten.index_copy)
def index_copy(site: Site, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _slices(site, x, dim, index, source).scatter()


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(site: Site, x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Unlike `index_copy`, this counts a negative index from the end."""
    shape = x.at_least_1d().shape
    shape[dim] = index.at_least_1d().shape[0]
    return replace(
        _slices(site, x, dim, index, site.lift(value).expand(shape)), wraps=True
    ).scatter()


@lowers(aten.index_add)
def index_add(
    site: Site, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Operand = 1
) -> Tensor:
    _prefer_sorting(site)
    return index_reduce(site, x, dim, index, source if alpha == 1 else source * alpha, "add")


@lowers(aten.index_reduce)
def index_reduce(
    site: Site,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduction: str,
    include_self: bool = True,
) -> Tensor:
    return _reduce_into(_slices(site, x, dim, index, source), reduction, include_self)


@lowers(aten.masked_scatter)
def masked_scatter(site: Site, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if 0 in source.shape:
        raise Unsupported("its source is empty")
    flat = mask.expand(site.shape).reshape([-1])
    taken = Tensor(site.b, site.b.scan(Op.Add, flat.to(torch.int64).value, 0))
    values = index_select(site, source.reshape([-1]), 0, where(flat, taken - 1, 0))
    return where(mask, values.reshape(site.shape), x)


@lowers(aten.embedding_dense_backward)
def embedding_backward(
    site: Site, grad: Tensor, index: Tensor, rows: SizeLike, padding: SizeLike, scale: bool
) -> Tensor:
    _prefer_sorting(site)
    grad = grad.wide()
    column = index.apply(Builder.unsqueeze, -1)
    if scale:
        zeros, ones = grad.like(0).expand([rows]), grad.like(1).expand(index.shape)
        counts = Patch(zeros, ones, [indirect(0)], (index,), Op.Add).scatter()
        grad = grad / counts.apply(Builder.index_select, 0, column.value)
    if padding != -1:
        grad = where(column.ne(padding), grad, 0)
    entries: list[SizeLike] = [indirect(0), axis(index.rank)]
    return Patch(grad.like(0).expand(site.shape), grad, entries, (column,), Op.Add).scatter()
