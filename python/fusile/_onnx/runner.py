"""Checks the inputs of a call, and runs the variant of a network that serves them."""

import collections
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile import _build, _core
from fusile._core import Error
from fusile._numpy import numpy_type
from fusile._onnx import variant
from fusile._onnx.reading import Declared, Network
from fusile._onnx.variant import Variant

_MOST_VARIANTS, _MOST_SIGNATURES, _MOST_THREADS = 64, 1024, 1024


class _Compiled(NamedTuple):
    variant: Variant
    program: _core.Program
    weights: _core.Weights


class Runner:
    """Threads may share it."""

    def __init__(self, network: Network, threads: int) -> None:
        """Raises an Error that lists all that is not supported."""
        if not 0 <= threads <= _MOST_THREADS:
            raise Error(f"{threads} threads were asked for. Ask for 1 to {_MOST_THREADS}.")
        _build.keep_plans()
        self.network, self._threads = network, threads
        usual = Variant(network, None)
        for i, shape in enumerate(usual.output_shapes()):
            if network.outputs[i].shape is None:
                network.outputs[i] = network.outputs[i]._replace(shape=shape)
        self._by_value = set(usual.wanted_inputs)
        self._compiled = collections.deque[_Compiled](maxlen=_MOST_VARIANTS)
        if usual.is_finished:
            self._compiled.append(self._compile(usual))
        self._by_signature: dict[object, _Compiled] = {}
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """`inputs` has one entry for each of the network's inputs."""
        arrays = [
            x if type(x) is np.ndarray else _as_array(x, declared)
            for x, declared in zip(inputs, self.network.inputs, strict=True)
        ]
        chosen, program, weights = self._by_signature.get(self._signature(arrays)) or self._find(
            arrays
        )
        return program(chosen.arguments(arrays), None, weights)

    def _signature(self, arrays: list[Any]) -> object:
        """A key for the call. Calls with equal keys use the same variant."""
        layouts = [(x.shape, x.dtype) for x in arrays]
        if not self._by_value:
            return tuple(layouts)
        named = zip(self.network.inputs, arrays, strict=True)
        return *layouts, *[x.tobytes() for declared, x in named if declared.name in self._by_value]

    def _find(self, arrays: list[Any]) -> _Compiled:
        for declared, array in zip(self.network.inputs, arrays, strict=True):
            _check(declared, array)
        with self._lock:
            found = next((each for each in self._compiled if each.variant.serves(arrays)), None)
            if found is None:
                found = self._compile(variant.for_call(self.network, arrays, self._by_value))
                self._compiled.append(found)
            if len(self._by_signature) >= _MOST_SIGNATURES:
                self._by_signature.clear()
            self._by_signature[self._signature(arrays)] = found
        return found

    def _compile(self, made: Variant) -> _Compiled:
        program, frozen = _core.Program(made.context.b, [_core.rank]), made.context.weights
        program.threads = self._threads
        weights = _core.Weights([each.array for each in frozen], [each.stamp for each in frozen])
        return _Compiled(made, program, weights)


def _as_array(given: Any, declared: Declared) -> Any:
    """Lists and plain numbers have no type of their own."""
    dtype = None if hasattr(given, "dtype") else numpy_type(declared.dtype.spelling)
    try:
        array = np.asarray(given, dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise Error(f"input {declared.name!r} is no array: {error}") from None
    if dtype is not None and array.dtype.kind in "biu" and not np.array_equal(array, given):
        raise Error(f"input {declared.name!r} has numbers that {array.dtype} cannot hold.")
    return array


def _check(declared: Declared, array: Any) -> None:
    name, dtype, shape = declared.name, declared.dtype.spelling, declared.shape
    if array.dtype != numpy_type(dtype):
        raise Error(f"input {name!r} must be {dtype}, but is {array.dtype}. Convert it.")
    if shape is None:
        return
    if array.ndim != len(shape):
        raise Error(
            f"input {name!r} must have rank {len(shape)}, as in {shape}, but has shape "
            f"{list(array.shape)}."
        )
    if any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise Error(f"input {name!r} must have shape {shape}, but has {list(array.shape)}.")
