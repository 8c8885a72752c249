"""The tensors that a file holds, or keeps beside it."""

import itertools
import math
import mmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from fusile._core import Error
from fusile._numpy import numpy_type
from fusile._onnx import types
from fusile._onnx.parsing import Initialiser

_ALIGNMENT = 64
_stamps = itertools.count()


class Stored(NamedTuple):
    array: Any  # Elements of 4 bits lie two to a byte, along one axis.
    shape: tuple[int, ...]
    code: int  # ONNX's code for the type
    stamp: str  # see `_core.Weights`


def from_array(array: Any, shape: tuple[int, ...] | None = None, code: int = 0) -> Stored:
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy()
    code = code or types.code_of(types.of_numpy(array.dtype))
    return Stored(array, array.shape if shape is None else shape, code, f"onnx {next(_stamps)}")


def copied(initialisers: list[Initialiser]) -> list[Initialiser]:
    """Copies them to aligned memory, so that the file may be overwritten. They share one
    allocation, which then gets huge pages."""
    sizes = [-(-len(raw_data or b"") // _ALIGNMENT) * _ALIGNMENT for _, raw_data in initialisers]
    memory = np.empty(sum(sizes) + _ALIGNMENT, np.uint8)
    start, copies = -memory.ctypes.data % _ALIGNMENT, []
    for (tensor, raw_data), size in zip(initialisers, sizes, strict=True):
        copy = None
        if raw_data is not None:
            copy = memory.data[start : start + len(raw_data)]
            copy[:] = raw_data
        copies.append(Initialiser(tensor, copy))
        start += size
    return copies


def mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        if path.stat().st_size == 0:  # which cannot be mapped, and may be a pipe
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


class TensorReader:
    def __init__(self, model: Path | None) -> None:
        """External data is looked for beside the file `model`."""
        self._folder = model.parent if model else None
        # If the model is a symbolic link, as in Hugging Face's cache, its target's folder is
        # allowed too.
        self._homes = [model.parent.resolve(), model.resolve().parent] if model else []
        self._mappings: dict[str, memoryview] = {}

    def read(self, tensor: TensorProto, raw_data: memoryview | None = None) -> Stored:
        shape, is_packed = tuple(tensor.dims), tensor.data_type in types.FOUR_BITS
        dtype = numpy_type("uint8" if is_packed else types.dtype_of(tensor.data_type).spelling)
        if min(shape, default=0) < 0:
            raise Error(f"the tensor {tensor.name!r} has a negative extent.")
        count = (math.prod(shape) + 1) // 2 if is_packed else math.prod(shape)
        try:
            array = self._elements(tensor, raw_data, dtype, count)
            array = array.reshape(count if is_packed else shape)
        except Error:
            raise
        except (ValueError, TypeError, OverflowError):
            raise Error(
                f"the data of tensor {tensor.name!r} does not fit its shape, {list(shape)}."
            ) from None
        return from_array(array, shape, tensor.data_type)

    def _elements(
        self, tensor: TensorProto, raw_data: memoryview | None, dtype: Any, count: int
    ) -> Any:
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, dtype, count)
        if raw_data is not None or tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data if raw_data is None else raw_data, dtype)
        if tensor.data_type in types.FOUR_BITS:
            return np.array(tensor.int32_data).astype(dtype)
        return numpy_helper.to_array(tensor).view(dtype)

    def _external(self, tensor: TensorProto, dtype: Any, count: int) -> Any:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        about = f"the tensor {tensor.name!r} has its data in {location!r}"
        contents, offset = self._mapped(location, about), int(entries.get("offset", 0))
        length = count * dtype.itemsize
        if int(entries.get("length", length)) != length:
            raise ValueError("the length is not the shape's")
        if not 0 <= offset <= len(contents) - length:
            raise Error(f"{about} up to byte {offset + length}, but that has {len(contents)}.")
        return np.frombuffer(contents, dtype, count, offset)

    def _mapped(self, location: str, about: str) -> memoryview:
        if location in self._mappings:
            return self._mappings[location]
        if self._folder is None:
            raise Error(f"{about}, and a model given as bytes has no folder. Pass its path.")
        try:
            path = (self._folder / location).resolve()
            if not any(path.is_relative_to(home) for home in self._homes):
                raise Error(f"{about}, which is outside the model's folder.")
            if not path.is_file():
                raise Error(f"{about}, but there is no such file in {str(self._folder)!r}.")
            contents = mapped(path)
        except OSError as error:
            raise Error(f"{about}, which cannot be read: {error.strerror}.") from None
        return self._mappings.setdefault(location, contents)
