"""nvFuser's helpers for PyTorch programs. Importing this does not import PyTorch."""

import functools
import gc
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from fusile._core import Error
from fusile._definition import arrays, datatype, gpu
from fusile._definition.datatype import DataType

__all__ = [
    "DEVICE_PROPERTIES",
    "get_device_properties",
    "python_scalar_to_nvfuser_dtype",
    "retry_on_oom_or_skip_test",
    "torch_dtype_to_nvfuser_dtype",
]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

DEVICE_PROPERTIES: dict[str, Any] | None
"""What `get_device_properties` gives when this is first read, or None without a GPU."""


def __getattr__(name: str) -> dict[str, Any] | None:
    if name != "DEVICE_PROPERTIES":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    properties = globals()[name] = gpu.current_properties()
    return properties


def get_device_properties() -> dict[str, Any]:
    """The name, limits and peak bandwidth of PyTorch's current GPU, under nvFuser's keys."""
    properties = gpu.current_properties()
    if properties is None:
        raise Error("there is no GPU to describe: PyTorch is not installed, or finds none.")
    return properties


def torch_dtype_to_nvfuser_dtype(dtype: object) -> DataType:
    """The DataType for a PyTorch or NumPy dtype, or for `bool`, `int`, `float` or `complex`."""
    if dtype in (bool, int, float, complex) and isinstance(dtype, type):
        return datatype.of_number(dtype())
    return datatype.from_library(dtype)


def python_scalar_to_nvfuser_dtype(a: complex) -> DataType:
    """Bool, Int, Double or ComplexDouble, by the kind of number."""
    return datatype.of_number(a)


def retry_on_oom_or_skip_test(
    func: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Decorates a test, which gets a second try after a `torch.OutOfMemoryError`.

    PyTorch's cached memory is freed first. If memory runs out again, the test is skipped.
    """

    @functools.wraps(func)
    def test(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        torch = arrays.import_torch("retry_on_oom_or_skip_test")
        for _ in range(2):
            try:
                return func(*args, **kwargs)
            except torch.OutOfMemoryError as error:
                reason = f"out of memory on both tries: {error}"
            # Not in the `except` block, where the traceback still holds the test's tensors.
            gc.collect()
            torch.cuda.empty_cache()
        if "pytest" in sys.modules:
            sys.modules["pytest"].skip(reason)
        from unittest import SkipTest

        raise SkipTest(reason)

    return test
