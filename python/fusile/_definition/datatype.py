"""Element types by nvFuser's names, and its rules for combining them."""

import enum
import functools
from collections.abc import Iterable

from fusile._core import DType, Error
from fusile._definition import later


class DataType(enum.Enum):
    """The type of a tensor's elements, or of a scalar. Each value is NumPy's and PyTorch's name."""

    Bool = "bool"
    Int8 = "int8"
    Int16 = "int16"
    Int32 = "int32"
    Int = "int64"
    UInt8 = "uint8"
    UInt16 = "uint16"
    UInt32 = "uint32"
    UInt64 = "uint64"
    Float8_e4m3fn = "float8_e4m3fn"
    Float8_e5m2 = "float8_e5m2"
    Half = "float16"
    BFloat16 = "bfloat16"
    Float = "float32"
    Double = "float64"
    ComplexFloat = "complex64"
    ComplexDouble = "complex128"
    Null = "not given"

    # Other names for types above.
    Index = Int
    Char = Int8
    Short = Int16
    Byte = UInt8

    # Not supported yet.
    Float8_e8m0fnu = "float8_e8m0fnu"
    Float4_e2m1fn = "float4_e2m1fn"
    Float4_e2m1fn_x2 = "float4_e2m1fn_x2"


_CORE = {DataType(dtype.spelling): dtype for dtype in DType}
# The core has no complex types. A complex value is two reals, of the type on the right.
PARTS = {DataType.ComplexFloat: DType.F32, DataType.ComplexDouble: DType.F64}
_CATEGORIES = {"bool": 0, "signed": 1, "unsigned": 1, "float": 2}
_SIGNED = {dtype.bytes: dtype for dtype in DType if dtype.category == "signed"}


def to_core(dtype: DataType, context: str) -> DType:
    if not isinstance(dtype, DataType):
        raise TypeError(f"{context}: dtype must be a fusile.DataType, not {dtype!r}.")
    if dtype is DataType.Null:
        raise Error(f"{context}: DataType.Null is no type. Name one, such as DataType.Float.")
    if dtype in PARTS:
        raise Error(f"{context}: {dtype} is complex, where a real type is needed.")
    if dtype not in _CORE:
        later.refuse(context, later.BLOCK_SCALING)
    return _CORE[dtype]


def from_core(dtype: DType) -> DataType:
    return DataType(dtype.spelling)


def complex_of(part: DType) -> DataType:
    return DataType.ComplexDouble if part is DType.F64 else DataType.ComplexFloat


def from_library(dtype: object) -> DataType:
    """The type that a PyTorch or NumPy dtype stands for."""
    try:
        return DataType(str(dtype).removeprefix("torch."))
    except ValueError:
        raise Error(f"No DataType stands for {dtype}. Convert the array first.") from None


def of_number(number: complex) -> DataType:
    if isinstance(number, int) and number >= 2**63:
        return DataType.UInt64
    kinds = {bool: DataType.Bool, int: DataType.Int, float: DataType.Double}
    return next(
        (t for kind, t in kinds.items() if isinstance(number, kind)), DataType.ComplexDouble
    )


def category(dtype: DType) -> int:
    """Bools rank below integers, and integers below floats."""
    return _CATEGORIES[dtype.category]


def is_float(dtype: DType) -> bool:
    return dtype.category == "float"


def is_integer(dtype: DType) -> bool:
    return dtype.category in ("signed", "unsigned")


def fits(number: int, dtype: DType) -> bool:
    bits = 8 * dtype.bytes
    lowest = -(1 << (bits - 1)) if dtype.category == "signed" else 0
    return lowest <= number < lowest + (1 << bits)


def widened(dtype: DType) -> DType:
    """Arithmetic on the narrow floats gives Float."""
    return DType.F32 if is_float(dtype) and dtype.bytes < 4 else dtype


def floating(dtype: DType) -> DType:
    """The result type of an op such as `exp`."""
    return DType.F64 if dtype is DType.F64 else DType.F32


def join(a: DType, b: DType) -> DType:
    """The common type of two operands of equal standing."""
    if category(a) != category(b) or a is b:
        return max(a, b, key=category)
    if is_float(a) and a.bytes == b.bytes:
        return DType.F32
    if a.category == b.category:
        return a if a.bytes > b.bytes else b
    signed, unsigned = (a, b) if a.category == "signed" else (b, a)
    return _SIGNED[min(8, max(signed.bytes, 2 * unsigned.bytes))]


class Standing(enum.IntEnum):
    """An operand's priority in type promotion. An operand of lower standing affects the result only
    if its category is higher."""

    SCALAR = 0
    ZERO_D = 1
    TENSOR = 2


def promote(operands: Iterable[tuple[DType, Standing]]) -> DType:
    operands = list(operands)
    # The highest category wins. Within it, the operands of highest standing set the width.
    top = max((category(dtype), standing) for dtype, standing in operands)
    return functools.reduce(join, (d for d, standing in operands if (category(d), standing) == top))
