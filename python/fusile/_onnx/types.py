"""ONNX's element types."""

import functools
from typing import Any

from onnx import TensorProto

from fusile._core import DType, Error

_DTYPES = {
    TensorProto.BOOL: DType.Bool,
    TensorProto.INT8: DType.I8,
    TensorProto.UINT8: DType.U8,
    TensorProto.INT16: DType.I16,
    TensorProto.UINT16: DType.U16,
    TensorProto.INT32: DType.I32,
    TensorProto.UINT32: DType.U32,
    TensorProto.INT64: DType.I64,
    TensorProto.UINT64: DType.U64,
    TensorProto.FLOAT8E4M3FN: DType.F8E4M3,
    TensorProto.FLOAT8E5M2: DType.F8E5M2,
    TensorProto.FLOAT16: DType.F16,
    TensorProto.BFLOAT16: DType.BF16,
    TensorProto.FLOAT: DType.F32,
    TensorProto.DOUBLE: DType.F64,
}
_BY_SPELLING = {dtype.spelling: dtype for dtype in DType}
# Weights may have these, and are then read as bytes.
FOUR_BITS: dict[int, DType] = {TensorProto.INT4: DType.I8, TensorProto.UINT4: DType.U8}


def dtype_of(code: int) -> DType:
    for known, dtype in _DTYPES.items():
        if known == code:
            return dtype
    raise Error(f"the type {name_of(code)} is not supported.")


@functools.cache  # NumPy takes microseconds to give a name.
def of_numpy(dtype: Any) -> DType:
    return _BY_SPELLING[dtype.name]


def code_of(dtype: DType) -> int:
    return next(code for code, known in _DTYPES.items() if known is dtype)


def name_of(code: int) -> str:
    """The name in ONNX's type strings, such as "float"."""
    is_known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if is_known else f"number {code}"
