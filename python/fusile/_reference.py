"""Judges a program's results by the independent evaluator, which works on the host."""

import functools
import numbers
import sys
import warnings
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from fusile import _core
from fusile._core import DType
from fusile._numpy import numpy_type

_TYPES = {dtype.spelling: dtype for dtype in DType}

# The budget of `validate`. docs/nvfuser.md gives the resulting time and memory.
_BUDGET = _core.Budget(
    first_work=2**33, further_work=2**28, result_elements=2**23, cached_elements=2**23
)


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _type_named(name: str) -> DType:
    if name not in _TYPES:
        raise _core.Error(f"Fusile has no type {name}. Use one of {', '.join(_TYPES)}.")
    return _TYPES[name]


def _bits(array: Any) -> "_core.Bits":
    """Any array as the evaluator takes it, with the same strides."""
    if not _is_torch(array):
        array = np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)
        return _type_named(array.dtype.name), array.view(f"u{array.itemsize}")
    torch = sys.modules["torch"]
    dtype = _type_named(str(array.dtype).removeprefix("torch."))
    words = array.detach().resolve_neg().view(getattr(torch, f"int{8 * dtype.bytes}"))
    if words.device.type != "cpu":
        layout = words.storage_offset(), words.shape, words.stride()
        words = torch.empty(0, dtype=words.dtype).set_(words.untyped_storage().cpu(), *layout)
    return dtype, words.numpy().view(f"u{dtype.bytes}")


def _argument(value: Any) -> "_core.Bits | int | float":
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else _bits(value)


def _array(bits: "_core.Bits", torch_device: Any) -> Any:
    """A copy for a library call: a PyTorch tensor on `torch_device`, or NumPy's if that is None."""
    dtype, words = bits[0], bits[1].copy(order="K")
    if torch_device is None:
        return words.view(numpy_type(dtype.spelling))
    import torch

    tensor = torch.from_numpy(words.view(f"i{dtype.bytes}"))
    return tensor.view(getattr(torch, dtype.spelling)).to(torch_device)


def _call(
    function: Callable[..., Any],
    torch_device: Any,
    operands: list["_core.Bits"],
    sizes: list[int],
    results: list["_core.Bits"],
) -> None:
    made = function(*(_array(operand, torch_device) for operand in operands), *sizes)
    for (_, words), array in zip(
        results, made if isinstance(made, Sequence) else [made], strict=False
    ):
        words[...] = _bits(array)[1]


class Expectation:
    """The expected results of a graph on some arguments.

    Create it before the run, which may update the arguments. It covers every element, unless there
    is a `budget` and the graph is too large for it.
    """

    def __init__(
        self,
        builder: _core.Builder,
        arguments: Sequence[Any],
        callees: Sequence[Any] = (),
        *,
        torch: bool = False,
        budget: _core.Budget | None = None,
    ) -> None:
        devices = [str(argument.device) for argument in arguments if _is_torch(argument)]
        device = max(devices, default="cpu" if torch else None)  # "cuda" sorts after "cpu"
        self._arguments = arguments
        self.outputs, self.updates, self.sizes = _core.evaluate(
            builder,
            [_argument(argument) for argument in arguments],
            [functools.partial(_call, f, device) if callable(f) else f for f in callees],
            budget,
        )

    def _tensors(self) -> dict[str, _core.Expected]:
        outputs = {f"output {i}": expected for i, expected in enumerate(self.outputs)}
        return outputs | {f"input {i}": expected for i, expected in self.updates}

    def coverage(self) -> tuple[int, int]:
        """How many elements can be judged, and how many there are."""
        tensors = self._tensors().values()
        judged = sum(expected.evaluated_count - expected.unknown_count for expected in tensors)
        return judged, sum(prod(expected.shape) for expected in tensors)

    def gaps(self) -> list[str]:
        """Warnings about the elements that are not checked."""
        tensors, gaps = self._tensors(), []
        if samples := [
            f"{expected.evaluated_count} of the {prod(expected.shape)} elements of {name}"
            for name, expected in tensors.items()
            if expected.evaluated_count < prod(expected.shape)
        ]:
            gaps.append(
                f"the program is too large to evaluate whole, so only a sample was checked: "
                f"{', '.join(samples)}. Pass smaller inputs or reference outputs to check them all."
            )
        judged, evaluated = self.coverage()[0], sum(e.evaluated_count for e in tensors.values())
        if 2 * judged < evaluated:
            gaps.append(
                f"only {judged} of {evaluated} elements could be judged: rounding can decide the "
                "rest either way. Pass reference outputs to check them."
            )
        return gaps

    def check(self, results: Sequence[Any]) -> None:
        """Raises an AssertionError unless a run's results, and the updated arguments, are right."""
        count = len(self.outputs)
        if len(results) != count + len(self.sizes) or list(results[count:]) != self.sizes:
            raise AssertionError(f"expected {count} tensors and then the sizes {self.sizes}")
        answers = [*results[:count], *(self._arguments[i] for i, _ in self.updates)]
        for (name, expected), answer in zip(self._tensors().items(), answers, strict=True):
            if fault := expected.fault_in(_bits(answer)):
                raise AssertionError(f"{name} differs from the reference: {fault}")


def values(expected: _core.Expected) -> Any:
    """The evaluator's own answer, as a NumPy array."""
    words = np.empty(expected.shape, f"u{expected.dtype.bytes}")
    expected.write((expected.dtype, words))
    return words.view(numpy_type(expected.dtype.spelling))


def validate(
    builder: _core.Builder,
    arguments: Sequence[Any],
    run: Callable[[], list[Any]],
    callees: Sequence[Any] = (),
    *,
    torch: bool = False,
) -> list[Any]:
    """Returns what `run` returns, having checked it and the arguments that it updates.

    Warns if only a sample of the elements was checked.
    """
    expectation = Expectation(builder, arguments, callees, torch=torch, budget=_BUDGET)
    results = run()
    expectation.check(results)
    for gap in expectation.gaps():
        warnings.warn(gap, stacklevel=3)
    return results
