"""nvFuser's helpers for PyTorch programs. Importing this does not import PyTorch."""

from fusile._definition import datatype
from fusile._definition.datatype import DataType

__all__ = ["python_scalar_to_nvfuser_dtype", "torch_dtype_to_nvfuser_dtype"]


def torch_dtype_to_nvfuser_dtype(dtype: object) -> DataType:
    """The DataType for a PyTorch or NumPy dtype, or for `bool`, `int`, `float` or `complex`."""
    if dtype in (bool, int, float, complex) and isinstance(dtype, type):
        return datatype.of_number(dtype())
    return datatype.from_library(dtype)


def python_scalar_to_nvfuser_dtype(a: complex) -> DataType:
    """Bool, Int, Double or ComplexDouble, by the kind of number."""
    return datatype.of_number(a)
