"""nvFuser's description of a layout: contiguity flags in memory order, and a stride order."""

import functools
import math
from collections.abc import Sequence

from fusile._core import Builder, Cond, Error, Size, Value

Contiguity = list[bool | None]


def _check_lengths(sizes: Sequence[int], strides: Sequence[int]) -> None:
    if len(sizes) != len(strides):
        raise Error(f"sizes {list(sizes)} and strides {list(strides)} must have the same length.")


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> Contiguity:
    """For each axis, whether it directly continues the next one; None where it is broadcast."""
    _check_lengths(sizes, strides)
    flags: Contiguity = []
    expected = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size == 1 or stride == 0:
            flags.append(None)
        else:
            flags.append(stride == expected)
            expected = stride * max(size, 1)
    return flags[::-1]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[Contiguity, list[int]]:
    """The `contiguity` and `stride_order` that declare a tensor of this layout."""
    _check_lengths(sizes, strides)
    rank = len(sizes)
    # Axes with a stride of 0 keep their places, and the others are sorted into the rest.
    moving = sorted((d for d in range(rank) if strides[d]), key=lambda d: -abs(strides[d]))
    order = [moving.pop(0) if strides[d] else d for d in range(rank)]
    contiguity = compute_contiguity([sizes[d] for d in order], [strides[d] for d in order])
    return contiguity, [rank - 1 - order.index(d) for d in range(rank)]


def require_layout(
    builder: Builder, node: Value, order: Sequence[int], flags: Contiguity, width: int = 1
) -> None:
    """Requires every call to have the contiguity `flags`, which describe the axes in `order`.

    In error messages, `width` of the node's elements count as one element of the user's tensor.
    """
    shape = builder.shape(node)
    count = math.prod(shape, start=Size(1))

    def agree(stride: Size, wanted: Size, *extents: Size) -> Cond:
        """The stride is `wanted`, or is irrelevant because the tensor is empty or an extent is 1.
        This is a single condition, so that those cases need no separate plans."""
        slack = [Size.max(stride - wanted, wanted - stride), *(extent - 1 for extent in extents)]
        return Cond.at_most(functools.reduce(Size.min, slack, count), 0)

    expected = Size(1)
    loose: list[Size] = []  # the extent of the latest axis that is not declared contiguous
    for dim, flag in zip(reversed(order), reversed(flags), strict=True):
        extent, stride = shape[dim], builder.stride(node, dim)
        if extent.constant == 1:
            continue
        if flag is None:
            builder.require(
                agree(stride, Size(0), extent),
                f"axis {dim} is declared expanded (contiguity None), but its stride is {{}}, not "
                "0. Pass an expanded tensor, or declare that axis with False.",
                [stride // width],
            )
        elif flag:
            builder.require(
                agree(stride, expected, extent, *loose),
                f"axis {dim} is declared contiguous, but its stride is {{}}, not {{}}. "
                "Pass a contiguous tensor, or declare that axis's contiguity False.",
                [stride // width, expected // width],
            )
            expected *= extent
        else:
            loose, expected = [extent], stride * extent
