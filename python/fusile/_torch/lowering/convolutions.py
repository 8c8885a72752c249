"""2-D convolutions whose weights outweigh their images, as matrix products.

PyTorch's CPU library repacks the weights on every call, which then costs as much as the
arithmetic. A product reads them where they lie. Every other convolution is left to the library.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from fusile._core import Builder, Size, axis
from fusile._torch.lowering.registry import Site, Unsupported, aten, lowers
from fusile._torch.options import Options
from fusile._torch.tensor import Sizes, Tensor, first_size, positions, where

_LEAST_WEIGHTS = 2**18  # repacking fewer stays within the cache
_MOST_TAPS = 9  # the gradient spells the window out


def is_product(node: fx.Node, options: Options) -> bool:
    """Whether a convolution, or the gradient of one, is lowered here."""
    backward = node.target is aten.convolution_backward.default
    args: Any = node.args[1:] if backward else node.args
    weight = args[1].meta["val"]
    result = (node.all_input_nodes[0] if backward else node).meta["val"]
    transposed, groups = args[6], args[8]
    if weight.dim() != 4 or transposed or groups != 1 or options.matmul == "torch":
        return False
    filters, channels, *window = map(first_size, weight.shape)
    places = math.prod(map(first_size, result.shape)) // max(filters, 1)
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and all(isinstance(extent, int) for extent in (*weight.shape[2:], *args[3], *args[4]))
        and math.prod(window) <= _MOST_TAPS
        and filters * channels * math.prod(window) >= _LEAST_WEIGHTS
        and 0 < places <= filters
    )


@dataclass(frozen=True)
class _Axis:
    dim: int
    size: Size
    stride: int
    padding: int
    dilation: int


def _axes(site: Site, weight: Tensor, *settings: Sequence[int]) -> list[_Axis]:
    if not is_product(site.node, site.options):
        raise Unsupported("Fusile leaves this op to PyTorch's library")
    # One number may stand for both axes.
    return [
        _Axis(dim, weight.shape[dim], *(given[dim % len(given)] for given in settings[:3]))
        for dim in (2, 3)
    ]


def _matrix(x: Tensor, order: Sequence[int], row_axes: int) -> Tensor:
    x = x.apply(Builder.permute, order)
    parts = x.shape[:row_axes], x.shape[row_axes:]
    return x.reshape([math.prod(part, start=Size(1)) for part in parts])


def _patches(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """A row for each weight of a filter, and a column for each place where it is applied."""
    for a in axes:
        x = x.apply(Builder.pad, a.dim, a.padding, a.padding, x.like(0).value)
    for a in axes:
        x = x.apply(Builder.windows, a.dim, a.size, a.stride, a.dilation)
    return _matrix(x, (1, 4, 5, 0, 2, 3), row_axes=3)


def _unpatched(patches: Tensor, shape: Sizes, axes: Sequence[_Axis]) -> Tensor:
    """Adds up the entries of `patches`, unflattened, that came from each element of an image."""
    terms = []
    for tap in itertools.product(*(range(a.size.constant or 0) for a in axes)):
        places, misses = [], Size(0)
        for a, offset, count in zip(axes, tap, patches.shape[4:], strict=True):
            start = axis(a.dim) + a.padding - offset * a.dilation
            places.append(Size.min(Size.max(start // a.stride, 0), count - 1))
            gap = start - places[-1] * a.stride
            misses += Size.max(gap, -gap)
        term = patches.view(shape, [axis(1), *tap, axis(0), *places])
        terms.append(where(positions(term.b, shape, misses).to(torch.int32).eq(0), term, 0))
    return functools.reduce(operator.add, terms)


def _transposed(x: Tensor) -> Tensor:
    return x.apply(Builder.permute, (1, 0))


@lowers(aten.convolution.default)
def convolution(
    site: Site, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    axes = _axes(site, weight, *settings)
    filters = _matrix(weight, range(4), row_axes=1)
    rows = _transposed(_patches(x, axes)).apply(Builder.matmul, _transposed(filters).value)
    batch, channels, *area = site.shape
    rows = rows + bias if bias else rows
    return rows.reshape([batch, *area, channels]).apply(Builder.permute, (0, 3, 1, 2))


@lowers(aten.convolution_backward.default)
def convolution_backward(
    site: Site, grad: Tensor, x: Tensor, weight: Tensor, _: object, *settings: Any
) -> tuple[Tensor, Tensor, Tensor]:
    axes = _axes(site, weight, *settings)
    grads = _matrix(grad, (1, 0, 2, 3), row_axes=1)
    patches = _transposed(_matrix(weight, range(4), row_axes=1)).apply(Builder.matmul, grads.value)
    patches = patches.reshape([*weight.shape[1:], grad.shape[0], *grad.shape[2:]])
    grad_weight = grads.apply(Builder.matmul, _transposed(_patches(x, axes)).value)
    return (
        _unpatched(patches, x.shape, axes),
        grad_weight.reshape(weight.shape),
        grad.sum([0, 2, 3]),
    )
