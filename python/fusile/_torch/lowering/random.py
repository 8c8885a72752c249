"""Random numbers, computed from each element's position and a seed from PyTorch's generator."""

import torch
from torch import fx

from fusile._core import Error, Op
from fusile._torch.internals import OpOverload
from fusile._torch.lowering.registry import Site, Unsupported, aten, find_lowering, lowers
from fusile._torch.tensor import CORE_DTYPES, Tensor, lift, where, widened

# A random op that two graphs repeat is given its seed under this keyword.
SEED = "fusile_seed"


def draw_seed(device: torch.device) -> torch.Tensor:
    """From PyTorch's generator, and on the device, as CUDA graphs need."""
    return torch.randint(2**62, (), device=device)


def can_take_seed(node: fx.Node) -> bool:
    """Whether a random op will be lowered here."""
    assert isinstance(node.target, OpOverload)
    return find_lowering(node.target) is not None and node.kwargs.get("generator") is None


def _draw(site: Site, dtype: torch.dtype, normal: bool = False) -> Tensor:
    if site.node.kwargs.get("generator") is not None:
        raise Unsupported("it has a generator of its own")
    make = site.b.normal if normal else site.b.uniform
    offset = lift(site.b, 0, torch.int64)
    return Tensor(site.b, make(site.shape, CORE_DTYPES[dtype], site.seed().value, offset.value))


@lowers(aten.rand, aten.rand_like)
def rand(site: Site, *_: object, **__: object) -> Tensor:
    return _draw(site, site.dtype)


@lowers(aten.randn, aten.randn_like)
def randn(site: Site, *_: object, **__: object) -> Tensor:
    return _draw(site, site.dtype, normal=True)


@lowers(aten.uniform)
def uniform(site: Site, x: Tensor, low: float = 0, high: float = 1, **_: object) -> Tensor:
    if not low <= high:
        raise Error(f"uniform: the range runs from {low} down to {high}. Give the lower end first.")
    value = site.lift(_draw(site, widened(site.dtype)).map(Op.Fma, high - low, low))
    return where(value.eq(high), low, value)  # rounding must not produce `high`


@lowers(aten.normal_functional)
def normal(site: Site, x: Tensor, mean: float = 0, std: float = 1, **_: object) -> Tensor:
    if not std >= 0:
        raise Error(f"normal: the standard deviation is {std}. Give 0 or more.")
    return _draw(site, widened(site.dtype), normal=True).map(Op.Fma, std, mean)


def _probability(p: Tensor | float) -> Tensor | float:
    if isinstance(p, Tensor):
        return p.checked((p >= 0) & (p <= 1), "a probability is outside [0, 1].")
    if not 0 <= p <= 1:
        raise Error(f"the probability {p} is outside [0, 1].")
    return p


@lowers(aten.bernoulli)
def bernoulli(site: Site, x: Tensor, p: Tensor | float | None = None, **_: object) -> Tensor:
    return _draw(site, torch.float32) < _probability(x if p is None else p)


@lowers(aten.native_dropout)
def dropout(site: Site, x: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, lift(site.b, True, torch.bool)
    kept = _draw(site, torch.float32) >= _probability(probability)
    return dropout_backward(site, x, kept, 1 / (1 - probability) if probability < 1 else 0), kept


@lowers(aten.native_dropout_backward)
def dropout_backward(site: Site, grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return grad.wide() * where(kept, site.unrounded(scale), 0)
