"""The ops of ONNX Runtime's own domain that its quantiser writes."""

import functools
from typing import Any

from fusile._core import DType, Error
from fusile._onnx.context import Context, nibbles
from fusile._onnx.ops import registry
from fusile._onnx.ops.products import product
from fusile._onnx.ops.quantised import dequantize, matmul_integer, quantize
from fusile._onnx.tensor import Tensor

op = functools.partial(registry.op, domain="com.microsoft")
op("QuantizeLinear")(quantize)
op("DequantizeLinear")(dequantize)


def _in_floats(
    name: str, c: Context, *inputs: Tensor, channels_last: int = 0, **attributes: Any
) -> Tensor:
    """Dequantises the operands, applies a standard op, and quantises the result. The inputs end
    with the result's scale and zero point."""
    if channels_last:
        raise Error("it is supported only with channels first")
    c.opset = attributes.pop("opset", c.opset)
    groups = [inputs[i : i + 3] for i in range(0, len(inputs), 3)]
    operands = [dequantize(c, *group) for group in groups[:-1]]
    (result,) = registry.TABLE["", name](c, operands, attributes)
    scale, zero = [*groups[-1], None][:2]
    assert scale is not None
    return quantize(c, result, scale, zero or inputs[0].like(0))


for _name in "Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax":
    op(f"QLinear{_name}")(functools.partial(_in_floats, _name))


@op("QLinearConcat")
def concat(c: Context, scale: Tensor, zero: Tensor, *pieces: Tensor, axis: int) -> Tensor:
    return _in_floats("Concat", c, *pieces, scale, zero, axis=axis)


@op("QGemm")
def gemm(
    c: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.swap_last_axes() if transA else a, b.swap_last_axes() if transB else b
    sums = matmul_integer(c, a, b, a_zero, b_zero)
    real = (sums + bias if bias else sums).to(DType.F32) * (a_scale * b_scale * alpha)
    return quantize(c, real, scale, zero) if scale else real


@op("MatMulNBits")
def matmul_n_bits(
    c: Context,
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    group_index: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    if group_index or bits not in (4, 8):
        raise Error("it is supported with 4 or 8 bits, and with no `g_idx`")
    blocks = -(-K // block_size)

    def by_column(x: Tensor) -> Tensor:
        x = x.reshape([N, -1])
        return nibbles(x) if bits == 4 and x.dtype is DType.U8 else x

    codes = by_column(packed).narrow(1, 0, K)
    zero = by_column(zeros).narrow(1, 0, blocks) if zeros else codes.like(2 ** (bits - 1))
    weight = dequantize(c, codes, scales.reshape([N, blocks]), zero, block_size=block_size)
    sums = product(c, a, weight.swap_last_axes())
    return (sums + bias.wide() if bias else sums).to(a.dtype)
