"""Convolutions and their gradients."""

from collections.abc import Sequence

import torch

from fusile._core import Builder, Convolution
from fusile._torch.lowering.products import why_not_ours
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.tensor import SizeLike, Tensor

Settings = Sequence[SizeLike]


def _settings(site: Site, x: Tensor, groups: SizeLike, *given: Settings) -> Convolution:
    if reason := why_not_ours(x.dtype, site.device, site.options):
        raise Unsupported(reason)
    if x.shape[1].constant == 0:
        raise Unsupported("PyTorch gives an image with no channels a result with none")
    # One number may stand for all axes.
    stride, padding, dilation = ([each[i % len(each)] for i in range(x.rank - 2)] for each in given)
    tf32 = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return Convolution(stride, dilation, padding, padding, groups, tf32)


@lowers(aten.convolution.default)
def convolution(
    site: Site,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Settings,
    padding: Settings,
    dilation: Settings,
    transposed: bool,
    output_padding: Settings,
    groups: SizeLike,
) -> Tensor:
    settings = _settings(site, x, groups, stride, padding, dilation)
    if transposed:
        sums = x.apply(Builder.transposed_convolution, weight.value, site.shape[2:], settings)
    else:
        sums = x.apply(Builder.convolution, weight.value, settings)
    return sums if bias is None else sums + bias.reshape([*bias.shape, *[1] * (x.rank - 2)])


@lowers(aten.convolution_backward.default)
def convolution_backward(
    site: Site,
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: object,
    stride: Settings,
    padding: Settings,
    dilation: Settings,
    transposed: bool,
    output_padding: Settings,
    groups: SizeLike,
    wanted: object,
) -> tuple[Tensor, Tensor, Tensor]:
    settings = _settings(site, x, groups, stride, padding, dilation)
    of_bias = grad.sum([0, *range(2, grad.rank)])
    if not transposed:
        of_x = grad.apply(Builder.transposed_convolution, weight.value, x.shape[2:], settings)
        of_weight = grad.apply(
            Builder.convolution_weight_gradient, x.value, weight.shape[2:], settings
        )
        return of_x, of_weight, of_bias
    of_x = grad.apply(Builder.convolution, weight.value, settings)
    # With output padding there may be more windows than the input has elements, so crop.
    for dim in range(2, x.rank):
        of_x = of_x.apply(Builder.narrow, dim, 0, x.shape[dim])
    of_weight = x.apply(Builder.convolution_weight_gradient, grad.value, weight.shape[2:], settings)
    return of_x, of_weight, of_bias
