"""Random numbers, computed from each element's position and a seed from PyTorch's generator."""

import torch

from fusile._core import Op
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.tensor import CORE_DTYPES, Operand, Tensor, lift, where, widened


def _draw(site: Site, dtype: torch.dtype, normal: bool = False) -> Tensor:
    if site.node.kwargs.get("generator") is not None:
        raise Unsupported("it has a generator of its own")
    make = site.b.normal if normal else site.b.uniform
    offset = lift(site.b, 0, torch.int64)
    return Tensor(site.b, make(site.shape, CORE_DTYPES[dtype], site.new_seed().value, offset.value))


@lowers(aten.rand, aten.rand_like)
def rand(site: Site, *_: object, **__: object) -> Tensor:
    return _draw(site, site.dtype)


@lowers(aten.randn, aten.randn_like)
def randn(site: Site, *_: object, **__: object) -> Tensor:
    return _draw(site, site.dtype, normal=True)


@lowers(aten.uniform)
def uniform(site: Site, x: Tensor, low: float = 0, high: float = 1, **_: object) -> Tensor:
    value = site.lift(_draw(site, widened(site.dtype)).map(Op.Fma, high - low, low))
    return where(value.eq(high), low, value)  # rounding must not reach the end of the range


@lowers(aten.normal_functional)
def normal(site: Site, x: Tensor, mean: float = 0, std: float = 1, **_: object) -> Tensor:
    return _draw(site, widened(site.dtype), normal=True).map(Op.Fma, std, mean)


@lowers(aten.bernoulli)
def bernoulli(site: Site, x: Tensor, probability: Operand | None = None, **_: object) -> Tensor:
    return _draw(site, torch.float32) < (x if probability is None else probability)


@lowers(aten.native_dropout)
def dropout(site: Site, x: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, lift(site.b, True, torch.bool)
    kept = _draw(site, torch.float32) >= probability
    return dropout_backward(site, x, kept, 1 / (1 - probability) if probability < 1 else 0), kept


@lowers(aten.native_dropout_backward)
def dropout_backward(site: Site, grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return grad.wide() * where(kept, site.unrounded(scale), 0)
