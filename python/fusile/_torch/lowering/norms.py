"""Softmax and the normalisations, with their gradients. They work in float32 at least."""

import math
from collections.abc import Sequence

from fusile._core import Builder, Op, Size
from fusile._torch.lowering.registry import Site, aten, lowers
from fusile._torch.tensor import Operand, Sizes, Tensor

Results = Sequence[Tensor | None]


@lowers(aten._softmax)
def softmax(site: Site, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return x.wide().at_least_1d().apply(Builder.softmax, dim)


@lowers(aten._softmax_backward_data)
def softmax_backward(site: Site, grad: Tensor, result: Tensor, dim: int, _: object) -> Tensor:
    grad, result = grad.wide().at_least_1d(), result.wide().at_least_1d()
    return result * (grad - (grad * result).sum([dim], keepdim=True))


def _moments(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor]:
    variance, mean = x.b.var_mean(x.value, dims, 0, True)
    return Tensor(x.b, mean), Tensor(x.b, variance)


def _rstd(variance: Tensor, eps: Operand) -> Tensor:
    return (variance + eps).map(Op.Rsqrt)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight and bias:
        return x.map(Op.Fma, weight, bias)
    return x * weight if weight else x + bias if bias else x


@lowers(aten.native_layer_norm)
def layer_norm(
    site: Site, x: Tensor, shape: Sizes, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Results:
    x = x.wide()
    mean, variance = _moments(x, range(x.rank - len(shape), x.rank))
    rstd = _rstd(variance, eps)
    return _affine((x - mean) * rstd, weight, bias), mean, rstd


@lowers(aten.native_layer_norm_backward)
def layer_norm_backward(
    site: Site,
    grad: Tensor,
    x: Tensor,
    shape: Sizes,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    *_: object,
) -> Results:
    grad = grad.wide()
    outer, inner = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    normed = (x.wide() - mean) * rstd
    scaled = grad * weight if weight else grad
    slope = (scaled * normed).mean(inner, keepdim=True)
    grad_x = (scaled - scaled.mean(inner, keepdim=True) - normed * slope) * rstd
    return grad_x, (grad * normed).sum(outer), grad.sum(outer)


@lowers(aten.native_group_norm)
def group_norm(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    _batch: object,
    _channels: object,
    _area: object,
    groups: int,
    eps: float,
) -> Results:
    batch, channels, *area = x.shape
    grouped = x.wide().reshape([batch, groups, channels // groups, *area])
    mean, variance = _moments(grouped, range(2, grouped.rank))
    rstd = _rstd(variance, eps)
    per_channel: Sizes = [groups, channels // groups, *[1] * len(area)]
    scale = rstd * weight.reshape(per_channel) if weight else rstd
    normed = _affine(grouped - mean, scale, bias and bias.reshape(per_channel))
    return normed.reshape(x.shape), mean, rstd


class _Channels:
    """Batch norm keeps statistics along axis 1, and reduces all the others."""

    def __init__(self, x: Tensor) -> None:
        self.others = [0, *range(2, x.rank)]
        self.count = math.prod((x.shape[dim] for dim in self.others), start=Size(1))
        self._x = x.wide()

    def spread(self, vector: Tensor) -> Tensor:
        return self._x.like(vector).reshape([1, self._x.shape[1], *[1] * (self._x.rank - 2)])

    def scale(self, rstd: Tensor, weight: Tensor | None) -> Tensor:
        return rstd * self.spread(weight) if weight else rstd

    def normalise(
        self, mean: Tensor, rstd: Tensor, weight: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        return _affine(self._x - mean, self.scale(rstd, weight), bias and self.spread(bias))


@lowers(aten._native_batch_norm_legit_no_training)
def batch_norm_with_given_statistics(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Results:
    channels = _Channels(x)
    rstd = _rstd(channels.spread(variance), eps)
    normed = channels.normalise(channels.spread(mean), rstd, weight, bias)
    # On the CPU, eager returns empty statistics.
    return (normed, *[site.lift(0)] * 2) if site.shapes[1] == [0] else (normed, mean, rstd)


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_with_own_statistics(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    channels = _Channels(x)
    mean, variance = _moments(x.wide(), channels.others)
    rstd = _rstd(variance, eps)
    return channels.normalise(mean, rstd, weight, bias), mean, rstd


@lowers(aten._native_batch_norm_legit_functional)
def batch_norm(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    running = running_mean, running_variance
    if not training:
        results = batch_norm_with_given_statistics(site, x, weight, bias, *running, momentum, eps)
        return *results, *running
    channels = _Channels(x)
    mean, variance = _moments(x.wide(), channels.others)
    rstd = _rstd(variance, eps)
    unbiased = variance * channels.count / (channels.count - 1)
    updated = [
        new * momentum + channels.spread(old) * (1 - momentum)
        for new, old in zip((mean, unbiased), running, strict=True)
    ]
    return channels.normalise(mean, rstd, weight, bias), mean, rstd, *updated


@lowers(aten.native_batch_norm_backward)
def batch_norm_backward(
    site: Site,
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    batch_mean: Tensor,
    batch_rstd: Tensor,
    training: bool,
    eps: float,
    _: object,
) -> Results:
    channels, grad = _Channels(x), grad.wide()
    if training:
        mean, rstd = channels.spread(batch_mean), channels.spread(batch_rstd)
    else:
        mean, rstd = channels.spread(running_mean), _rstd(channels.spread(running_variance), eps)
    centred = x.wide() - mean
    grad_bias = grad.sum(channels.others, keepdim=True)
    grad_weight = (grad * centred).sum(channels.others, keepdim=True) * rstd
    if training:
        grad = grad - grad_bias / channels.count - centred * (grad_weight * rstd / channels.count)
    return grad * channels.scale(rstd, weight), grad_weight, grad_bias
