"""Pooling of every kind, and the gradient of averaging, as reductions over windows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from fusile._core import Op, Size, axis, indirect
from fusile._torch.lowering.patches import Patch, own_axes
from fusile._torch.lowering.registry import Site, aten, lowers
from fusile._torch.tensor import Operand, SizeLike, Sizes, Tensor, positions, where

# A window up to 3x3 is spelled out, which makes pooling elementwise and lets it fuse as such.
_MAX_UNROLLED = 9


@dataclass(frozen=True)
class _Span:
    """The window along one axis, in terms of the result's position along it."""

    first: Size
    width: SizeLike
    end: SizeLike | None  # positions from here on, and negative ones, are padding; None if none are
    step: int = 1
    last: SizeLike | None = None  # positions are clamped between 0 and this, if it is given

    def without_padding(self) -> "_Span":
        """For a maximum, the window's nearest element may stand in for the padding."""
        if self.end is None or self.step != 1:
            return self
        return _Span(self.first, self.width, None, last=self.end - 1)

    def position(self, offset: SizeLike) -> Size:
        at = self.first + self.step * offset
        return at if self.last is None else Size.min(Size.max(at, 0), self.last)


class _Windows:
    """`taps` lists the positions in a window; a single tap may run along the extra `dims`."""

    def __init__(self, x: Tensor, shape: Sizes, spans: Sequence[_Span]) -> None:
        self._x, self._spans = x, spans
        self._shape = list(shape)
        self._dims = range(0)
        widths = [Size(0) + span.width for span in spans]
        area = math.prod(widths, start=Size(1)).constant
        offsets: Iterable[Sizes]
        if area is not None and area <= _MAX_UNROLLED:
            offsets = itertools.product(*(range(width.constant or 0) for width in widths))
        else:
            self._shape += widths
            self._dims = range(x.rank, len(self._shape))
            offsets = [[axis(dim) for dim in self._dims]]
        self.taps = [
            [span.position(k) for span, k in zip(spans, offset, strict=True)] for offset in offsets
        ]

    @property
    def is_reduction(self) -> bool:
        return bool(self._dims)

    def read(self, tap: Sizes, padding: Operand) -> Tensor:
        return self.masked(tap, self.nearest(tap), padding)

    def nearest(self, tap: Sizes) -> Tensor:
        index = own_axes(self._x.rank - len(tap))
        for span, at, extent in zip(self._spans, tap, self._x.shape[len(index) :], strict=True):
            index.append(at if span.end is None else Size.min(Size.max(at, 0), extent - 1))
        return self._x.view(self._shape, index)

    def masked(self, tap: Sizes, value: Tensor, padding: Operand) -> Tensor:
        for span, at in zip(self._spans, tap, strict=True):
            if span.end is not None:
                inside = (self.number(at) >= 0) & (self.number(at - span.end) < 0)
                value = where(inside, value, padding)
        return value

    def number(self, value: SizeLike) -> Tensor:
        return positions(self._x.b, self._shape, value)

    def fold(self, op: Op, values: Iterable[Tensor]) -> Tensor:
        return functools.reduce(lambda a, b: a.map(op, b), values).reduce(op, self._dims, True)


def _sum(x: Tensor, shape: Sizes, spans: Sequence[_Span]) -> Tensor:
    windows = _Windows(x, shape, spans)
    return windows.fold(Op.Add, [windows.read(tap, 0) for tap in windows.taps]).reshape(shape)


def _in_plane(x: Tensor, position: Sizes) -> SizeLike:
    """A position along the last axes, as one number."""
    flat: SizeLike = 0
    for at, extent in zip(position, x.shape[-len(position) :], strict=True):
        flat = flat * extent + at
    return flat


def _max(x: Tensor, shape: Sizes, spans: Sequence[_Span]) -> tuple[Tensor, Tensor]:
    """The position in its plane is that of the last NaN, or else of the first largest element."""
    x = x.wide()
    windows = _Windows(x, shape, [span.without_padding() for span in spans])
    lowest = -math.inf if x.dtype.is_floating_point else torch.iinfo(x.dtype).min
    values = [windows.read(tap, lowest) for tap in windows.taps]
    best = windows.fold(Op.Max, values)

    never = torch.iinfo(torch.int32).min
    ranks = []
    for tap, value in zip(windows.taps, values, strict=True):
        position = windows.number(_in_plane(x, tap)).to(torch.int32)
        rank = where(value.ne(value), position, where(value.eq(best), ~position, never))
        ranks.append(windows.masked(tap, rank, never))
    winner = windows.fold(Op.Max, ranks)
    return best, where(winner < 0, ~winner, winner)


def _max_backward(rank: int, site: Site, grad: Tensor, x: Tensor, *args: Tensor) -> Tensor:
    outer = x.shape[:-rank]
    planes = site.unrounded(0).expand([*outer, math.prod(x.shape[-rank:], start=Size(1))])
    index = [*own_axes(len(outer)), indirect(0)]
    return Patch(planes, grad, index, (args[-1],), Op.Add).scatter().reshape(x.shape)


@dataclass(frozen=True)
class _FixedAxis:
    """Windows of one size, a stride apart."""

    at: Size
    extent: Size
    count: SizeLike
    size: int
    stride: int
    padding: int
    overhangs: bool
    counts_padding: bool = True
    dilation: int = 1

    def window(self) -> _Span:
        first = self.at * self.stride - self.padding
        return _Span(first, self.size, self.extent if self.overhangs else None, self.dilation)

    def windows_over(self) -> _Span:
        """The windows that hold an element of the input."""
        last = (self.at + self.padding) // self.stride
        first = (self.at + self.padding - self.size) // self.stride + 1
        return _Span(first, -(-self.size // self.stride), Size.min(last + 1, self.count))

    def divisor(self) -> SizeLike:
        if not self.overhangs:
            return self.size
        first, margin = self.window().first, self.padding * self.counts_padding
        return Size.min(first + self.size, self.extent + margin) - Size.max(first, -margin)


@dataclass(frozen=True)
class _AdaptiveAxis:
    """As many windows as were asked for, which together cover the axis."""

    at: Size
    extent: SizeLike
    count: SizeLike

    def window(self) -> _Span:
        first = self.at * self.extent // self.count
        if Size(0) + self.extent % self.count == 0:
            return _Span(self.at * (self.extent // self.count), self.extent // self.count, None)
        return _Span(first, self.extent // self.count + 2, first + self.divisor())

    def windows_over(self) -> _Span:
        return _AdaptiveAxis(self.at, self.count, self.extent).window()

    def divisor(self) -> SizeLike:
        if Size(0) + self.extent % self.count == 0:
            return self.extent // self.count
        end = ((self.at + 1) * self.extent + self.count - 1) // self.count
        return end - self.at * self.extent // self.count


_Axes = Sequence[_FixedAxis] | Sequence[_AdaptiveAxis]


def _fixed_axes(
    rank: int,
    x: Tensor,
    pooled: Sizes,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    dilation: Sequence[int] = (1,),
) -> list[_FixedAxis]:
    axes = []
    for i, dim in enumerate(range(x.rank - rank, x.rank)):
        # One number may stand for all the axes.
        k, s, p, d = (given[i % len(given)] for given in (size, stride or size, padding, dilation))
        overhangs = ceil_mode or p > 0
        axes.append(
            _FixedAxis(axis(dim), x.shape[dim], pooled[dim], k, s, p, overhangs, counts_padding, d)
        )
    return axes


def _adaptive_axes(rank: int, x: Tensor, pooled: Sizes) -> list[_AdaptiveAxis]:
    return [_AdaptiveAxis(axis(d), x.shape[d], pooled[d]) for d in range(x.rank - rank, x.rank)]


def _divide(total: Tensor, axes: _Axes, override: int | None = None) -> Tensor:
    divisor = override or math.prod((a.divisor() for a in axes), start=Size(1))
    return total / positions(total.b, total.shape, divisor)


def _max_pool(
    rank: int,
    site: Site,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    axes = _fixed_axes(rank, x, site.shape, size, stride, padding, ceil_mode, dilation=dilation)
    return _max(x, site.shape, [a.window() for a in axes])


def _max_pool_backward(rank: int, site: Site, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """Each element looks for itself in the few windows over it. Unlike a scatter, that fuses."""
    size, stride, padding, dilation, ceil_mode, winners = settings
    axes = _fixed_axes(rank, x, grad.shape, size, stride, padding, ceil_mode)
    spans = [a.windows_over() for a in axes]
    grads, chosen = (_Windows(tensor, x.shape, spans) for tensor in (grad.wide(), winners))
    if set(dilation) != {1} or grads.is_reduction:
        return _max_backward(rank, site, grad, x, winners)
    here = chosen.number(_in_plane(x, [a.at for a in axes])).to(torch.int32)
    shares = [
        where(chosen.read(tap, -1).to(torch.int32).eq(here), grads.nearest(tap), 0)
        for tap in grads.taps
    ]
    return grads.fold(Op.Add, shares)


def _adaptive_max_pool(rank: int, site: Site, x: Tensor, _: Sizes) -> tuple[Tensor, Tensor]:
    return _max(x, site.shape, [a.window() for a in _adaptive_axes(rank, x, site.shape)])


def _average_pool(rank: int, site: Site, x: Tensor, *settings: Any) -> Tensor:
    axes = _fixed_axes(rank, x, site.shape, *settings[:5])
    return _divide(_sum(x.wide(), site.shape, [a.window() for a in axes]), axes, *settings[5:])


def _average_pool_backward(
    rank: int, site: Site, grad: Tensor, x: Tensor, *settings: Any
) -> Tensor:
    axes = _fixed_axes(rank, x, grad.shape, *settings[:5])
    shares = _divide(grad.wide(), axes, *settings[5:])
    return _sum(shares, x.shape, [a.windows_over() for a in axes])


def _adaptive_average_pool(rank: int, site: Site, x: Tensor, _: Sizes) -> Tensor:
    axes = _adaptive_axes(rank, x, site.shape)
    return _divide(_sum(x.wide(), site.shape, [a.window() for a in axes]), axes)


def _adaptive_average_pool_backward(rank: int, site: Site, grad: Tensor, x: Tensor) -> Tensor:
    axes = _adaptive_axes(rank, x, grad.shape)
    return _sum(_divide(grad.wide(), axes), x.shape, [a.windows_over() for a in axes])


_POOLS: dict[str, Callable[..., object]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _max_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_average_pool_backward,
}
for (_name, _lowering), _rank in itertools.product(_POOLS.items(), (2, 3)):
    lowers(getattr(aten, _name.format(_rank)))(partial(_lowering, _rank))
