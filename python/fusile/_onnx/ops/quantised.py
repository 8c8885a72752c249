"""Quantising, and products of quantised tensors."""

from typing import Any

import numpy as np

from fusile._core import Builder, DType, Op
from fusile._core import axis as position
from fusile._onnx import types
from fusile._onnx.context import Context
from fusile._onnx.ops.elementwise import converted
from fusile._onnx.ops.products import product
from fusile._onnx.ops.registry import op
from fusile._onnx.ops.shapes import count
from fusile._onnx.ops.windows import geometry_of
from fusile._onnx.tensor import Tensor


def saturated(x: Tensor, dtype: DType) -> Tensor:
    limits = np.iinfo(dtype.spelling)
    return x.clamp(int(limits.min), int(limits.max)).to(dtype)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the whole of `x`, for each slice of it, or for each block."""
    if count(parameter.shape) == 1:
        return parameter.reshape([])
    dim = x.axis(axis)
    if not block_size:
        return parameter.along(dim, x.rank)
    blocks = [-(-n // block_size) if i == dim else n for i, n in enumerate(x.shape)]
    index = [position(i) // block_size if i == dim else position(i) for i in range(x.rank)]
    return parameter.apply(Builder.expand, blocks).apply(Builder.view, x.shape, index)


def _nonzero(c: Context, zero: Tensor | None) -> Tensor | None:
    return None if zero is None or c.is_zero(zero) else zero


def _rounded(x: Tensor, zero: Tensor) -> Tensor:
    x = x.wide().map(Op.Round)
    return saturated(x + zero.to(x.dtype), zero.dtype)


@op("QuantizeLinear")
def quantize(
    c: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    working = (
        types.dtype_of(precision) if precision else scale.dtype if scale.is_float else DType.F32
    )
    ratio = x.to(working) / _spread(scale, x, axis, block_size).to(working)
    if zero is None:
        zero = c.constant(types.dtype_of(output_dtype) if output_dtype else DType.U8, 0)
    zero = _spread(zero, x, axis, block_size)
    if zero.is_float:
        return converted(ratio.wide() + zero.to(ratio.wide().dtype), zero.dtype, saturate)
    return _rounded(ratio, zero)


@op("DequantizeLinear")
def dequantize(
    c: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    centred = x.to(DType.F32)
    if zero := _nonzero(c, zero):
        centred -= _spread(zero, x, axis, block_size).to(DType.F32)
    values = centred * _spread(scale, x, axis, block_size).to(DType.F32)
    return values.to(types.dtype_of(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize(c: Context, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least = x.reduce(Op.Min, range(x.rank)).map(Op.Min, 0)
    most = x.reduce(Op.Max, range(x.rank)).map(Op.Max, 0)
    scale = most.eq(least).where(1, (most - least) / 255)
    zero = saturated((0 - least / scale).map(Op.Round), DType.U8)
    return _rounded(x / scale, zero), scale, zero


def _by_row(parameter: Tensor) -> Tensor:
    return parameter.unsqueeze(1) if parameter.rank == 1 and parameter.shape != [1] else parameter


@op("MatMulInteger")
def matmul_integer(
    c: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """Multiplies the bytes themselves, then subtracts the zero points' terms from the sums."""
    if a.rank == 1:
        return matmul_integer(c, a.unsqueeze(0), b, a_zero, b_zero).select(-min(b.rank, 2), 0)
    if b.rank == 1:
        return matmul_integer(c, a, b.unsqueeze(1), a_zero, b_zero).select(-1, 0)
    sums, a_zero, b_zero = product(c, a, b), _nonzero(c, a_zero), _nonzero(c, b_zero)
    if b_zero:
        sums -= a.to(DType.I32).reduce(Op.Add, [-1], keepdim=True) * b_zero.to(DType.I32)
    if a_zero:
        centred = b.to(DType.I32) - b_zero.to(DType.I32) if b_zero else b.to(DType.I32)
        sums -= _by_row(a_zero).to(DType.I32) * centred.reduce(Op.Add, [-2], keepdim=True)
    return sums


@op("QLinearMatMul")
def qlinear_matmul(
    c: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = _by_row(a_scale).wide() * b_scale.wide() / scale.wide()
    return _rounded(matmul_integer(c, a, b, a_zero, b_zero).to(factor.dtype) * factor, zero)


@op("ConvInteger")
def conv_integer(
    c: Context,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    group: int = 1,
    **rest: Any,
) -> Tensor:
    """Computes in a float type that holds every sum exactly."""
    terms = count(weight.shape[1:]).constant
    exact = DType.F32 if terms is not None and terms * 255 * 255 <= 2**24 else DType.F64
    image, filters = x.to(exact), weight.to(exact)
    image = image - x_zero.reshape([]).to(exact) if x_zero else image
    filters = filters - _spread(weight_zero, weight, 0).to(exact) if weight_zero else filters
    settings = geometry_of(x, weight, rest).convolution(group)
    return image.apply(Builder.convolution, filters, settings).to(DType.I32)


@op("QLinearConv")
def qlinear_conv(
    c: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **rest: Any,
) -> Tensor:
    sums = conv_integer(c, x, weight, x_zero, weight_zero, **rest)
    sums = sums + bias.along(1, x.rank) if bias else sums
    factor = x_scale * _spread(weight_scale, sums, 1) / scale
    return _rounded(sums.to(factor.dtype) * factor, zero)
