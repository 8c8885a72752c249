"""PyTorch, NumPy and DLPack arrays, handled without importing PyTorch until it is needed."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusile._core import Error
from fusile._numpy import numpy_type

_DLPACK_CPU = 1


def loaded_torch() -> Any:
    """PyTorch if the program has imported it, and None if not."""
    return sys.modules.get("torch")


def is_torch(value: object) -> bool:
    torch = loaded_torch()
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def any_on_gpu(values: Iterable[Any]) -> bool:
    return any(
        v.is_cuda if is_torch(v) else is_array(v) and v.__dlpack_device__()[0] != _DLPACK_CPU
        for v in values
    )


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError:
        raise Error(
            f"{purpose} needs PyTorch, which is not installed. Run `pip install torch`."
        ) from None
    return torch


def known(array: Any) -> Any:
    """Returns a PyTorch or NumPy array unchanged, and wraps any other array as one of those."""
    if is_torch(array) or isinstance(array, np.ndarray):
        return array
    if not is_array(array):
        raise TypeError(f"Expected a PyTorch, NumPy or DLPack array, not {type(array).__name__}.")
    library = import_torch("An array on a GPU") if any_on_gpu([array]) else np
    return library.from_dlpack(array)


def strides_of(array: Any) -> list[int]:
    """The strides of a PyTorch or NumPy array, in elements."""
    return list(array.stride()) if is_torch(array) else [s // array.itemsize for s in array.strides]


def copy_of(array: Any) -> Any:
    """A copy with the same order of axes in memory."""
    return array.detach().clone() if is_torch(array) else known(array).copy(order="K")


def as_pairs(array: Any) -> Any:
    """A complex array as reals, with a last axis for the parts. Only a lazy conjugate is copied."""
    if is_torch(array):
        return loaded_torch().view_as_real(array.resolve_conj())
    return array[..., None].view(array.real.dtype)


def from_pairs(array: Any) -> Any:
    if is_torch(array):
        return loaded_torch().view_as_complex(array)
    return array.view(f"c{2 * array.itemsize}")[..., 0]


# Neither library can convert the other's bfloat16 or float8, so all real types are passed as
# integers of the same width.


def to_numpy(array: Any) -> NDArray[Any]:
    array = known(array)
    if not is_torch(array):
        return np.asarray(array)
    if array.is_complex():
        return np.asarray(array.numpy(force=True))
    bits = getattr(loaded_torch(), f"int{8 * array.element_size()}")
    host: NDArray[Any] = array.detach().cpu().resolve_neg().view(bits).numpy()
    return host.view(numpy_type(str(array.dtype).removeprefix("torch.")))


def to_torch(array: Any) -> Any:
    array = known(array)
    if is_torch(array):
        return array
    torch = import_torch("This call")
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype.kind == "c":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
