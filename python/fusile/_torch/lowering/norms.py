"""Softmax and the normalisations, with their gradients. They work in float32 at least."""

import math
from collections.abc import Sequence

from fusile._core import Builder, Op
from fusile._torch.lowering.registry import Site, aten, lowers
from fusile._torch.tensor import Operand, Sizes, Tensor, Value, lift, where, widened

Results = Sequence[Tensor | None]


@lowers(aten._softmax)
def softmax(site: Site, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return x.wide().at_least_1d().apply(Builder.softmax, dim)


@lowers(aten._safe_softmax)
def safe_softmax(site: Site, x: Tensor, dim: int, dtype: object = None) -> Tensor:
    """A row that is entirely masked gives zeros."""
    x = x.to(site.dtype).wide().at_least_1d()
    is_fully_masked = x.reduce(Op.Max, [dim], keepdim=True).eq(-math.inf)
    return where(is_fully_masked, 0, x.apply(Builder.softmax, dim))


@lowers(aten._softmax_backward_data)
def softmax_backward(site: Site, grad: Tensor, result: Tensor, dim: int, _: object) -> Tensor:
    grad, result = grad.wide().at_least_1d(), result.wide().at_least_1d()
    return result * (grad - (grad * result).sum([dim], keepdim=True))


def _value(tensor: Tensor | None) -> Value | None:
    return tensor.value if tensor else None


def _parameters(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: Operand
) -> tuple[Value | None, Value | None, Value]:
    return _value(weight), _value(bias), lift(x.b, eps, widened(x.dtype)).value


@lowers(aten.native_layer_norm)
def layer_norm(
    site: Site, x: Tensor, shape: Sizes, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Results:
    normed, mean, _, rstd = site.b.layer_norm(
        x.value, range(-len(shape), 0), *_parameters(x, weight, bias, eps)
    )
    return site.tensors([normed, mean, rstd])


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
    dims = range(-len(shape), 0)
    return site.tensors(
        site.b.layer_norm_backward(
            grad.value, x.value, dims, mean.value, rstd.value, _value(weight)
        )
    )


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
    normed, mean, _, rstd = site.b.group_norm(x.value, groups, *_parameters(x, weight, bias, eps))
    return site.tensors([normed, mean, rstd])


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
    given, parameters = (mean.value, variance.value), _parameters(x, weight, bias, eps)
    normed, _, _, rstd = site.tensors(site.b.batch_norm(x.value, 1, given, *parameters))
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
    parameters = _parameters(x, weight, bias, eps)
    normed, mean, _, rstd = site.tensors(site.b.batch_norm(x.value, 1, None, *parameters))
    return normed, mean, rstd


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
    parameters = _parameters(x, weight, bias, eps)
    normed, mean, variance, rstd = site.tensors(site.b.batch_norm(x.value, 1, None, *parameters))
    count = math.prod(x.shape[2:], start=x.shape[0])
    unbiased = variance * count / (count - 1)
    updated = [
        new * momentum + new.like(old).reshape(new.shape) * (1 - momentum)
        for new, old in zip((mean, unbiased), running, strict=True)
    ]
    return normed, mean, rstd, *updated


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
    if training:
        mean, rstd = batch_mean, batch_rstd
    else:
        mean, rstd = running_mean, (running_variance.to(widened(x.dtype)) + eps).map(Op.Rsqrt)
    return site.tensors(
        site.b.batch_norm_backward(
            grad.value, x.value, 1, mean.value, rstd.value, _value(weight), training
        )
    )
