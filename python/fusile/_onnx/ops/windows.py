"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any

from fusile._core import Builder, Convolution, DType, Op, Pooling, Size, Window, indirect
from fusile._core import axis as position
from fusile._onnx.context import Context
from fusile._onnx.ops.indexing import scatter
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.ops.shapes import count
from fusile._onnx.tensor import Sizes, Tensor

# For each automatic padding mode, whether an odd padding's extra element goes before (1) or after
# (0).
_ODD_BEFORE = {"NOTSET": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}


class Geometry:
    """The attributes that these ops share, for the axes of an image with these extents."""

    def __init__(
        self,
        extents: Sequence[Size],
        kernel_shape: Sizes,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> None:
        axes = len(extents)
        self.window = kernel_shape
        self.strides, self.dilations = strides or [1] * axes, dilations or [1] * axes
        self.reaches = [
            (Size(0) + k - 1) * d + 1 for k, d in zip(kernel_shape, self.dilations, strict=True)
        ]
        widths = pads if pads and auto_pad != "VALID" else [0] * 2 * axes
        self.before: Sizes = widths[:axes]
        self.after: Sizes = widths[axes:]
        self.odd_before: int | None = choice(auto_pad, _ODD_BEFORE)
        if self.odd_before is not None:
            along = zip(extents, self.strides, self.reaches, strict=True)
            self.share(
                [Size.max((n - 1) // s * s + reach - n, 0) for n, s, reach in along],
                self.odd_before,
            )

    def share(self, totals: Sequence[Size], odd_before: int) -> None:
        self.before = [(total + odd_before) // 2 for total in totals]
        self.after = [total - before for total, before in zip(totals, self.before, strict=True)]

    def convolution(self, groups: int) -> Convolution:
        return Convolution(self.strides, self.dilations, self.before, self.after, groups)

    def pooling(self, x: Tensor, ceil_mode: int) -> Pooling:
        along = zip(self.window, self.strides, self.before, self.after, self.dilations, strict=True)
        windows = [Window(*each, bool(ceil_mode)) for each in along]
        return Pooling(x.c.b.pooled_extents(x.value, windows), windows)

    def spans(self, counts: Sequence[Size]) -> list[Size]:
        """The extent that `counts` windows cover along each axis."""
        return [(n - 1) * s + r for n, s, r in zip(counts, self.strides, self.reaches, strict=True)]

    def unpadded(self, extents: Sequence[Size]) -> list[Size]:
        return [n - a - b for n, a, b in zip(extents, self.before, self.after, strict=True)]


def geometry_of(x: Tensor, weight: Tensor, attributes: dict[str, Any]) -> Geometry:
    attributes = {**attributes, "kernel_shape": weight.shape[2:]}
    return Geometry(x.shape[2:], **attributes)


def _biased(sums: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    return (sums + bias.wide().along(1, sums.rank) if bias else sums).to(dtype)


@op("Conv")
def conv(
    c: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **rest: Any,
) -> Tensor:
    settings = geometry_of(x, weight, rest).convolution(group)
    return _biased(x.apply(Builder.convolution, weight, settings), bias, x.dtype)


@op("ConvTranspose")
def conv_transpose(
    c: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **rest: Any,
) -> Tensor:
    g, given = geometry_of(x, weight, rest), x.shape[2:]
    extra = output_padding or [0] * len(given)
    whole = [span + more for span, more in zip(g.spans(given), extra, strict=True)]
    if output_shape or g.odd_before is not None:
        wanted: Sizes = output_shape[-len(given) :] or [
            n * s for n, s in zip(given, g.strides, strict=True)
        ]
        totals = [n - m for n, m in zip(whole, wanted, strict=True)]
        g.share(
            [Size.max(total, 0) for total in totals], 1 if g.odd_before is None else g.odd_before
        )
        g.after = [total - before for total, before in zip(totals, g.before, strict=True)]
    sums = x.apply(Builder.transposed_convolution, weight, g.unpadded(whole), g.convolution(group))
    return _biased(sums, bias, x.dtype)


@op("MaxPool")
def max_pool(
    c: Context, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **rest: Any
) -> list[Tensor]:
    extents = x.shape[2:]
    pooling = Geometry(extents, **rest).pooling(x, ceil_mode)
    largest, places = (Tensor(c, value) for value in c.b.max_pool(x.value, pooling))
    if c.output_count == 1:
        return [largest]
    if storage_order:  # The first axis is then the fastest.
        rest_of, places = places, places.like(0)
        for extent in (c.index([], n) for n in reversed(extents)):
            rest_of, places = rest_of / extent, places * extent + rest_of.map(Op.Rem, extent)
    plane = position(0) * x.shape[1] + position(1)
    return [largest, places + c.index(places.shape, plane * count(extents))]


@op("AveragePool")
def average_pool(
    c: Context, x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **rest: Any
) -> Tensor:
    g = Geometry(x.shape[2:], **rest)
    # PyTorch does not count the part of a last window that overhangs the padding, and its files
    # have no dilation. ONNX's own tests do count that part when there is dilation.
    divisor = math.prod(g.window) if count_include_pad and set(g.dilations) != {1} else None
    return x.apply(Builder.avg_pool, g.pooling(x, ceil_mode), bool(count_include_pad), divisor)


@op("LpPool")
def lp_pool(c: Context, x: Tensor, *, ceil_mode: int = 0, p: int = 2, **rest: Any) -> Tensor:
    pooling = Geometry(x.shape[2:], **rest).pooling(x, ceil_mode)
    sums = abs(x.wide()).map(Op.Pow, p).apply(Builder.avg_pool, pooling, True, 1)
    return sums.map(Op.Pow, 1 / p).to(x.dtype)


@op("GlobalAveragePool")
def global_average_pool(c: Context, x: Tensor) -> Tensor:
    return x.apply(Builder.mean, range(2, x.rank), True)


@op("GlobalMaxPool")
def global_max_pool(c: Context, x: Tensor) -> Tensor:
    return x.reduce(Op.Max, range(2, x.rank), keepdim=True)


@op("GlobalLpPool")
def global_lp_pool(c: Context, x: Tensor, *, p: int = 2) -> Tensor:
    sums = abs(x.wide()).map(Op.Pow, p).reduce(Op.Add, range(2, x.rank), keepdim=True)
    return sums.map(Op.Pow, 1 / p).to(x.dtype)


@op("MaxUnpool")
def max_unpool(
    c: Context, x: Tensor, places: Tensor, output_shape: Tensor | None = None, **rest: Any
) -> Tensor:
    g = Geometry(x.shape[2:], **rest)
    shape = [*x.shape[:2], *g.unpadded(g.spans(x.shape[2:]))]
    wanted = c.sizes(output_shape) if output_shape else shape
    zeros = x.like(0).apply(Builder.expand, [count(wanted)])
    return scatter(zeros, x, [indirect(0)], [places]).reshape(wanted)


@op("Col2Im")
def col_to_image(
    c: Context, x: Tensor, image_shape: Tensor, block_shape: Tensor, **rest: Any
) -> Tensor:
    """A transposed convolution, in which each filter puts its channel at one place of a block."""
    extents, block = c.sizes(image_shape), c.integers(block_shape)
    g, area = Geometry(extents, block, **rest), math.prod(block)
    along = zip(extents, g.before, g.after, g.reaches, g.strides, strict=True)
    counts = [(n + before + after - reach) // s + 1 for n, before, after, reach, s in along]
    planes = x.shape[0] * (x.shape[1] // area)
    filters = c.index([area, area], position(0) - position(1)).eq(0).to(x.dtype)
    image = x.reshape([planes, area, *counts]).apply(
        Builder.transposed_convolution,
        filters.reshape([area, 1, *block]),
        extents,
        g.convolution(1),
    )
    return image.reshape([x.shape[0], x.shape[1] // area, *extents]).to(x.dtype)
