"""Ops whose results alias their operand."""

import itertools
from collections.abc import Sequence

from fusile._core import Builder, Cond, Size, axis
from fusile._torch.lowering.patches import Selection, from_start, own_axes
from fusile._torch.lowering.registry import Site, aten, lowers_view, prims
from fusile._torch.tensor import CORE_DTYPES, SizeLike, Sizes, Tensor


@lowers_view(aten.alias, aten.detach, aten.view.default, aten._unsafe_view, aten.reshape)
@lowers_view(aten.squeeze, aten.unsqueeze)
@lowers_view(prims.view_of, prims.squeeze, prims.split_dim, prims.collapse_view)
def reshape(site: Site, x: Tensor, *_: object) -> Tensor:
    return x.reshape(site.shape)


@lowers_view(aten.view.dtype)
def bitcast(site: Site, x: Tensor, _: object) -> Tensor:
    return x.apply(Builder.bitcast, CORE_DTYPES[site.dtype])


@lowers_view(aten.permute, prims.transpose)
def permute(site: Site, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.apply(Builder.permute, dims)


@lowers_view(aten.t)
def transpose(site: Site, x: Tensor) -> Tensor:
    return permute(site, x, range(x.rank)[::-1])


@lowers_view(aten.expand)
def expand(site: Site, x: Tensor, *_: object, **__: object) -> Tensor:
    return x.expand(site.shape)


@lowers_view(prims.broadcast_in_dim)
def broadcast_in_dim(site: Site, x: Tensor, _: Sizes, dims: Sequence[int]) -> Tensor:
    return x.apply(Builder.broadcast_in_dim, site.shape, dims)


def sliced(
    x: Tensor, dim: int, start: SizeLike | None, step: SizeLike, length: SizeLike
) -> Selection:
    extent = x.shape[dim]
    first = (
        0
        if start is None or start == 0
        else Size.min(Size.max(from_start(start, extent), 0), extent)
    )
    return Selection(x.value, dim % x.rank, first, step, length)


def selected(x: Tensor, dim: int, position: SizeLike) -> Selection:
    extent = x.shape[dim]
    start = from_start(position, extent)
    # The trace assumed a dynamic extent of 2 or more, so check at run time.
    if isinstance(start, Size) or extent.constant is None:
        for cond in (Cond.at_most(0, start), Cond.less(start, extent)):
            x.b.require(cond, "index {} is out of range for an extent of {}.", [position, extent])
    return Selection(x.value, dim % x.rank, start)


@lowers_view(aten.slice)
def slice_(
    site: Site,
    x: Tensor,
    dim: int = 0,
    start: SizeLike | None = None,
    end: SizeLike | None = None,
    step: SizeLike = 1,
) -> Tensor:
    return x if x.shape == site.shape else sliced(x, dim, start, step, site.shape[dim]).read(x)


@lowers_view(aten.select)
def select(site: Site, x: Tensor, dim: int, position: SizeLike) -> Tensor:
    return selected(x, dim, position).read(x)


@lowers_view(aten.split, aten.split_with_sizes)
def split(site: Site, x: Tensor, _: object, dim: int = 0) -> list[Tensor]:
    lengths = [shape[dim] for shape in site.shapes if shape is not None]
    starts = itertools.accumulate(lengths, initial=Size(0))
    return [x.apply(Builder.narrow, dim, *part) for part in zip(starts, lengths, strict=False)]


@lowers_view(aten.unbind)
def unbind(site: Site, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [select(site, x, dim, position) for position in range(len(site.shapes))]


def diagonal_index(rank: int, offset: int, dim1: int, dim2: int) -> list[SizeLike]:
    """Where each element of a diagonal, which runs along its own last axis, lies in its source."""
    along = axis(rank - 2)
    fixed = {dim1 % rank: along + max(-offset, 0), dim2 % rank: along + max(offset, 0)}
    others = iter(own_axes(rank - 2))
    return [fixed[dim] if dim in fixed else next(others) for dim in range(rank)]


@lowers_view(aten.diagonal)
def diagonal(site: Site, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return x.view(site.shape, diagonal_index(x.rank, offset, dim1, dim2))


@lowers_view(aten.unfold)
def unfold(site: Site, x: Tensor, dim: int, size: SizeLike, step: SizeLike) -> Tensor:
    return x.apply(Builder.windows, dim, size, step) if x.rank else x
