"""Tensors made from numbers alone."""

import math
from typing import Any

import torch

from fusile._core import Size, axis
from fusile._torch.lowering.registry import Site, aten, lowers, prims
from fusile._torch.tensor import Operand, SizeLike, Tensor, positions, where, widened


@lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
def zeros(site: Site, *_: object, **__: object) -> Tensor:
    return site.lift(0)


@lowers(aten.empty, aten.empty_like, aten.empty_permuted, aten.empty_strided)
@lowers(aten.new_empty, aten.new_empty_strided)
def empty(site: Site, *_: object, **__: object) -> Tensor:
    """Lowers to a constant, which costs nothing where it is overwritten. In deterministic mode the
    constant is eager's fill value."""
    settings: Any = torch.utils.deterministic
    if not (site.options.deterministic and settings.fill_uninitialized_memory):
        return site.lift(0)
    if site.dtype == torch.bool:
        return site.lift(True)
    return site.lift(math.nan if site.dtype.is_floating_point else torch.iinfo(site.dtype).max)


@lowers(aten.ones, aten.ones_like, aten.new_ones)
def ones(site: Site, *_: object, **__: object) -> Tensor:
    return site.lift(1)


@lowers(aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def full(site: Site, *args: Operand, **_: object) -> Tensor:
    return site.lift(args[-1])


@lowers(aten.arange.default)
def arange_from_zero(site: Site, end: Operand, **_: object) -> Tensor:
    return arange(site, 0, end)


@lowers(aten.arange.start, aten.arange.start_step)
def arange(site: Site, start: Operand, end: Operand, step: Operand = 1, **_: object) -> Tensor:
    if isinstance(start, int | Size) and isinstance(step, int | Size):
        return positions(site.b, site.shape, start + step * axis(0))
    doubles = site.dtype == torch.float32 and site.device.type == "cpu"  # as in eager
    count = positions(site.b, site.shape, axis(0))
    return count.to(torch.float64 if doubles else widened(site.dtype)) * step + start


@lowers(aten.linspace.default)
def linspace(site: Site, start: Operand, end: Operand, count: SizeLike, **_: object) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    inside = widened(site.dtype) if site.dtype.is_floating_point else torch.float64
    first, last = site.lift(start).to(inside), site.lift(end).to(inside)
    step = (last - first) / Size.max(count - 1, 1)
    at = positions(site.b, site.shape, axis(0))
    from_last = last - step * (at.like(count - 1) - at)
    return where(at < Size.max(count // 2, 1), first + step * at, from_last)


@lowers(prims.iota)
def iota(site: Site, length: Operand, *, start: Operand, step: Operand, **_: object) -> Tensor:
    return arange(site, start, length, step)
