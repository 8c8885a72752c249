"""Reductions and scans."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from fusile._core import Builder, Op, axis
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers, prims
from fusile._torch.tensor import Tensor, Value, positions, where

Dims = Sequence[int] | int | None
_ARG: dict[Op, Callable[[Builder, Value, int, bool], Value]] = {
    Op.Max: Builder.argmax,
    Op.Min: Builder.argmin,
}


def _axes(x: Tensor, dims: Dims) -> Sequence[int]:
    """An empty `dims` means all axes."""
    if x.rank == 0:
        return []
    return [dims] if isinstance(dims, int) else dims or range(x.rank)


def _reduce(
    op: Op, site: Site, x: Tensor, dims: Dims = None, keepdim: bool = False, **_: object
) -> Tensor:
    return site.operand(x).reduce(op, _axes(x, dims), keepdim)


def _test(op: Op, site: Site, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    axes = [] if dims in ([], ()) else _axes(x, dims)
    return x.to(torch.bool).reduce(op, axes, keepdim)


def _position_of(
    op: Op, site: Site, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor:
    if dim is None:
        return x.reshape([-1]).apply(_ARG[op], 0, False)
    return x.at_least_1d().apply(_ARG[op], dim, keepdim)


def _extreme_and_position(
    op: Op, site: Site, x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return x.reduce(op, _axes(x, dim), keepdim), _position_of(op, site, x, dim, keepdim)


def _scan(op: Op, site: Site, x: Tensor, dim: int, **_: object) -> Tensor:
    x = site.operand(x)
    # Accumulate in float64, as eager does. A long running sum in float32 would drift by several
    # percent.
    if op in (Op.Add, Op.Mul) and site.dtype == torch.float32 and site.device.type == "cpu":
        x = x.to(torch.float64)
    return Tensor(site.b, site.b.scan(op, x.at_least_1d().value, dim))


def _running_extreme(op: Op, site: Site, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The index returned is that of the latest element that set or equalled the running extreme."""
    x = x.at_least_1d().wide()
    running = _scan(op, site, x, dim)
    here = positions(site.b, x.shape, axis(dim % x.rank))
    records = where(x.eq(running) | x.ne(x), here, 0)
    return running, Tensor(site.b, site.b.scan(Op.Max, records.value, dim))


lowers(aten.sum, prims.sum)(partial(_reduce, Op.Add))
lowers(aten.prod, prims.prod)(partial(_reduce, Op.Mul))
lowers(aten.amax, aten.max.default)(partial(_reduce, Op.Max))
lowers(aten.amin, aten.min.default)(partial(_reduce, Op.Min))
lowers(aten.any)(partial(_test, Op.Max))
lowers(aten.all)(partial(_test, Op.Min))
lowers(aten.argmax)(partial(_position_of, Op.Max))
lowers(aten.argmin)(partial(_position_of, Op.Min))
lowers(aten.max.dim)(partial(_extreme_and_position, Op.Max))
lowers(aten.min.dim)(partial(_extreme_and_position, Op.Min))
lowers(aten.cumsum)(partial(_scan, Op.Add))
lowers(aten.cumprod)(partial(_scan, Op.Mul))
lowers(aten.cummax)(partial(_running_extreme, Op.Max))
lowers(aten.cummin)(partial(_running_extreme, Op.Min))


@lowers(aten.mean)
def mean(site: Site, x: Tensor, dims: Dims = None, keepdim: bool = False, **_: object) -> Tensor:
    return site.unrounded(x).mean(_axes(x, dims), keepdim)


@lowers(aten.var_mean.correction)
def var_mean(
    site: Site, x: Tensor, dims: Dims = None, correction: object = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    correction = 1 if correction is None else correction
    if not isinstance(correction, int | float):
        raise Unsupported("its correction is not a constant")
    # As in eager. In float32 the squares can overflow or underflow where the result does not.
    x = x.to(torch.float64) if site.device.type == "cpu" and x.dtype != torch.float16 else x.wide()
    variance, mean = site.b.var_mean(x.value, _axes(x, dims), correction, keepdim)
    return Tensor(site.b, variance), Tensor(site.b, mean)


@lowers(aten.var.correction, prims.var)
def var(site: Site, *args: Any, **kwargs: Any) -> Tensor:
    return var_mean(site, *args, **kwargs)[0]


@lowers(aten.std_mean.correction)
def std_mean(site: Site, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = var_mean(site, *args, **kwargs)
    return variance.map(Op.Sqrt), mean


@lowers(aten.std.correction)
def std(site: Site, *args: Any, **kwargs: Any) -> Tensor:
    return std_mean(site, *args, **kwargs)[0]
