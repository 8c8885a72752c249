"""Ops that copy whole runs of elements: joining, padding, repeating and replacing slices."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from fusile._core import Builder, Size, axis
from fusile._torch.lowering.patches import Patch, Patched, Selection
from fusile._torch.lowering.registry import Site, aten, lowers, prims
from fusile._torch.lowering.views import diagonal_index, selected, sliced
from fusile._torch.tensor import Operand, SizeLike, Sizes, Tensor

PadMode = Literal["reflect", "replicate"]


def _concat(pieces: Sequence[Tensor], dim: int) -> Tensor:
    b = pieces[0].b
    return Tensor(b, b.concat([piece.value for piece in pieces], dim))


@lowers(aten.cat)
def cat(site: Site, pieces: Sequence[Tensor], dim: int = 0) -> Tensor:
    # PyTorch skips an empty vector, whatever the rank of the others.
    return _concat([site.lift(piece) for piece in pieces if piece.rank == len(site.shape)], dim)


@lowers(aten.stack)
def stack(site: Site, pieces: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat(site, [piece.apply(Builder.unsqueeze, dim) for piece in pieces], dim)


@lowers(aten.flip, prims.rev)
def flip(site: Site, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.at_least_1d().apply(Builder.flip, dims)


@lowers(aten.repeat)
def repeat(site: Site, x: Tensor, repeats: Sizes) -> Tensor:
    added = len(repeats) - x.rank
    index = [
        axis(dim) if repeats[dim] == 1 else axis(dim) % extent
        for dim, extent in enumerate(x.shape, added)
    ]
    return x.view(site.shape, index)


def _padded_axes(widths: Sizes) -> list[tuple[int, SizeLike, SizeLike]]:
    """PyTorch lists the widths before and after each axis, last axis first."""
    pairs = enumerate(zip(widths[::2], widths[1::2], strict=True))
    return [(-1 - i, before, after) for i, (before, after) in pairs if (before, after) != (0, 0)]


@lowers(aten.constant_pad_nd)
def pad(site: Site, x: Tensor, widths: Sizes, value: Operand = 0) -> Tensor:
    for dim, before, after in _padded_axes(widths):
        x = x.apply(Builder.pad, dim, before, after, site.lift(value).value)
    return x


def _pad_from_self(mode: PadMode, site: Site, x: Tensor, widths: Sizes) -> Tensor:
    for dim, before, after in _padded_axes(widths):
        x = x.apply(Builder.pad_from_self, dim, before, after, mode)
    return x


def _pad_from_self_backward(
    mode: PadMode, site: Site, grad: Tensor, x: Tensor, widths: Sizes
) -> Tensor:
    """Adds each margin of the gradient back onto the elements that the margin copied."""
    grad = grad.wide()
    zero = grad.like(0).value
    for from_end, low, high in _padded_axes(widths):
        dim = from_end % x.rank
        extent, before, after = x.shape[dim], Size.max(low, 0), Size.max(high, 0)
        # Elements that a negative width cropped get a zero gradient.
        grad = grad.apply(Builder.pad, dim, before - low, after - high, zero)
        first = grad.apply(Builder.narrow, dim, 0, before)
        last = grad.apply(Builder.narrow, dim, before + extent, after)
        grad = grad.apply(Builder.narrow, dim, before, extent)
        starts: Sizes
        if mode == "reflect":
            margins = [first.apply(Builder.flip, [dim]), last.apply(Builder.flip, [dim])]
            starts = [1, extent - 1 - after]
        else:
            margins, starts = [part.sum([dim], True) for part in (first, last)], [0, extent - 1]
        for margin, start in zip(margins, starts, strict=True):
            grad += margin.apply(Builder.pad, dim, start, extent - start - margin.shape[dim], zero)
    return grad


_MODES: dict[str, PadMode] = {"reflection": "reflect", "replication": "replicate"}
for _name, _mode in _MODES.items():
    for _op in (f"{_name}_pad{rank}d" for rank in (1, 2, 3)):
        lowers(getattr(aten, _op))(partial(_pad_from_self, _mode))
        lowers(getattr(aten, f"{_op}_backward"))(partial(_pad_from_self_backward, _mode))


def _replace(site: Site, base: Tensor, selection: Selection, part: Tensor) -> Tensor:
    """Uses a scatter to update an input, since it writes less. Otherwise a concat fuses better."""
    patch = Patch.of(base, selection, part)
    if site.in_place or selection.step != 1:
        return patch.scatter()
    dim, start, length = selection.dim, selection.start, selection.length
    if length is None:
        part, length = part.apply(Builder.unsqueeze, dim), 1
    before = base.apply(Builder.narrow, dim, 0, start)
    after = base.apply(Builder.narrow, dim, start + length, base.shape[dim] - start - length)
    return Patched(_concat([before, site.lift(part), after], dim), patch)


@lowers(aten.slice_scatter)
def slice_scatter(
    site: Site,
    base: Tensor,
    part: Tensor,
    dim: int = 0,
    start: SizeLike | None = None,
    end: SizeLike | None = None,
    step: SizeLike = 1,
) -> Tensor:
    if part.shape == base.shape:
        return part
    return _replace(site, base, sliced(base, dim, start, step, part.shape[dim]), part)


@lowers(aten.select_scatter)
def select_scatter(site: Site, base: Tensor, part: Tensor, dim: int, position: SizeLike) -> Tensor:
    return _replace(site, base, selected(base, dim, position), part)


@lowers(aten.diagonal_scatter)
def diagonal_scatter(
    site: Site, base: Tensor, part: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    return Patch(base, part, diagonal_index(base.rank, offset, dim1, dim2)).scatter()
