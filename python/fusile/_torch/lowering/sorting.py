"""Sorting, top-k and histograms of short rows, as in the router of a mixture of experts."""

import math

import torch

from fusile._core import FEW_PLACES, Builder, Op, axis
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.tensor import Tensor, first_size, positions, where

# The longest rows that are sorted: if at most FEW_PLACES results are wanted, and otherwise.
_SHORT, _VERY_SHORT = 1024, 128
_MOST_COMPARISONS = 1 << 20


def _first(site: Site, x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    x = x.at_least_1d()
    length, count = x.shape[dim].constant, site.shape[dim] if site.shape else 1
    if length is None or not isinstance(count, int):
        raise Unsupported("Fusile sorts only rows of a fixed length")
    if length > (_SHORT if count <= FEW_PLACES and x.dtype.itemsize <= 4 else _VERY_SHORT):
        raise Unsupported("Fusile sorts only short rows")
    order = x.apply(Builder.argsort, dim, count, descending)
    return x.apply(Builder.gather, dim, order.value), order


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    site: Site, x: Tensor, dim: int = -1, descending: bool = False, stable: object = None
) -> tuple[Tensor, Tensor]:
    return _first(site, x, dim, descending)


@lowers(aten.topk.default)
def topk(
    site: Site, x: Tensor, k: object, dim: int = -1, largest: bool = True, sorted: object = True
) -> tuple[Tensor, Tensor]:
    return _first(site, x, dim, largest)


def _suits_bounds(dtype: torch.dtype, bins: int, low: float, high: float) -> bool:
    """Whether the bounds stay distinct in this type, and computing a bin cannot overflow."""
    size = abs(low) + abs(high)
    if not dtype.is_floating_point:
        return low % 1 == high % 1 == 0 and size * bins <= torch.iinfo(dtype).max
    limits = torch.finfo(dtype)
    return high - low > size * limits.eps + limits.tiny and size * bins <= limits.max


@lowers(aten.histc.default)
def histc(site: Site, x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    are_numbers = isinstance(bins, int) and all(isinstance(e, int | float) for e in (min, max))
    if not are_numbers or not 0 < max - min < float("inf") or x.dtype.itemsize < 4:
        raise Unsupported("Fusile counts only wide elements, between fixed bounds")
    # Each element is compared with every bin.
    elements = math.prod(map(first_size, site.node.all_input_nodes[0].meta["val"].shape))
    if bins <= 0 or bins * elements > _MOST_COMPARISONS:
        raise Unsupported("Fusile counts only a few elements into a few bins")
    if not _suits_bounds(x.dtype, bins, min, max):
        raise Unsupported("Fusile counts only between bounds that the elements' type holds well")
    x = x.reshape([-1, 1])
    low, high = x.like(min), x.like(max)
    is_counted = (x >= low) & (x <= high)
    place = (where(is_counted, x - low, 0) * bins / (high - low)).to(torch.int64)
    is_there = place.map(Op.Min, bins - 1).eq(positions(site.b, [bins], axis(0)))
    return (is_counted & is_there).to(torch.int64).sum([0])
