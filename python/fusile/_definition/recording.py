"""The calls recorded for a definition so far: as a graph to compile, and as source to print."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import numbers
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np

from fusile import _core
from fusile._definition.datatype import DataType
from fusile._definition.values import Scalar, Val, Vector, is_complex

# Keywords that nvFuser's other dialect, or an older version, uses for the parameters on the right.
_OTHER_KEYWORDS = {
    "axis": ("dim", "dims"),
    "axes": ("dims",),
    "dim": ("dims",),
    "arg1": ("arg",),
    "input": ("arg",),
    "log_sumexp": ("logsumexp",),
}


@dataclass(frozen=True)
class Callee:
    """A library call, as it runs on host memory and on a GPU."""

    host: Callable[..., Any] | _core.NativeCallee
    gpu: Callable[..., Any]


@dataclass(frozen=True)
class Output:
    value: Val
    stride_order: list[int] | None  # the axes slowest first, if `add_output` named a layout


@dataclass(frozen=True)
class Step:
    """A call that made a Scalar, kept so that it can be made again in another recording."""

    method: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class ComputedSize:
    """A hidden argument that is computed before each call. `value` takes the other arguments twice:
    as they were passed, and in the form that `evaluate_sizes` takes."""

    size: _core.Size
    slot: int
    value: Callable[[Sequence[Any], Sequence[Sequence[int]]], int]


class Recording:
    ops: Any  # its `fd.ops`

    def __init__(self) -> None:
        self.builder = _core.Builder()
        self.statements: list[str] = []
        self.callees: list[Callee] = []
        self.library_calls: list[str] = []  # the statement that made each callee
        self.inputs: list[Val | Vector] = []
        # The graph's arguments are the inputs and some hidden ones. A slot is a place among them.
        self.slots: dict[Val, int] = {}
        self.slot_count = 0
        self.complex_inputs: dict[Val, list[_core.Value]] = {}  # the arguments that hold each
        self.expanded_inputs: list[Val] = []  # inputs declared with a stride of 0
        self.outputs: list[Output] = []
        self.updates: dict[Val, Val] = {}  # the value that is written into each such input
        self.elastic: set[_core.Size] = set()  # extents that broadcast if they turn out to be 1
        self.scalar_steps: dict[Val, Step] = {}  # for all Scalars but inputs and symbolic sizes
        self.computed_sizes: dict[Val, ComputedSize] = {}

        # Random ops share two hidden arguments, a seed and an offset. Each takes the next offset.
        self.seed_and_offset: list[_core.Value] = []
        self.seed_slots = slice(0)
        self.random_ops = 0

        self.finished = False
        self.context = ""  # the statement being recorded, as a prefix for errors
        self._value_count = 0

    @property
    def arguments(self) -> list[Val]:
        """The inputs, with vectors flattened."""
        return list(self.slots)

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def declare(self, value: Val | Vector) -> None:
        self.inputs.append(value)
        for argument in value if isinstance(value, Vector) else [value]:
            self.slots[argument] = self.slot_count
            self.slot_count = self.slots_of(argument).stop

    def slots_of(self, value: Val) -> slice:
        """An input has one slot, unless it is complex and its parts are passed separately."""
        first = self.slots[value]
        return slice(first, first + len(self.complex_inputs.get(value, [value._node])))

    @property
    def source(self) -> str:
        return "\n".join(self.statements)

    @contextlib.contextmanager
    def statement(self, call: str) -> Iterator[None]:
        if self.finished:
            raise _core.Error(
                f"{call}: the definition is complete. Record inside its `with` block."
            )
        self.context = textwrap.shorten(call, 120, placeholder=" ...)")
        self.builder.set_context(len(self.statements), self.context)
        try:
            yield
        except BaseException:
            # The failed statement may have left conditions or inputs in the graph. Definitions with
            # equal source share a graph, so the source must record the failure.
            self.statements.append(f"# {self.context} was refused")
            raise
        finally:
            self.context = ""

    def plain(self, argument: Any, name: str) -> Any:
        """Converts NumPy's numbers, tuples and the like to plain Python types."""
        if isinstance(argument, Val):
            if argument._recording is not self:
                raise _core.Error(
                    f"{name}: {argument._name} belongs to another FusionDefinition. "
                    "Give this one an input of its own."
                )
            return argument
        if argument is None or isinstance(argument, DataType | bool):
            return argument
        if isinstance(argument, list | tuple | range):
            return [self.plain(item, name) for item in argument]
        if isinstance(argument, np.generic):
            return self.plain(argument.item(), name)
        if isinstance(argument, numbers.Real):
            return int(argument) if isinstance(argument, numbers.Integral) else float(argument)
        if isinstance(argument, complex):
            return complex(argument)
        kind = type(argument)
        raise TypeError(
            f"{name} cannot take a {kind.__module__}.{kind.__qualname__}. It takes this "
            "definition's Tensors and Scalars, numbers, DataTypes and lists of those. Declare an "
            "array with define_tensor or from_pytorch, and pass it to execute."
        )

    def number(self, results: Any) -> None:
        if isinstance(results, list | tuple):
            for result in results:
                self.number(result)
        elif isinstance(results, Val) and results.index < 0:
            results.index = self._value_count
            self._value_count += 1


def spell(value: Any) -> str:
    """Python source for an argument, or for the target of an assignment."""
    if isinstance(value, Val):
        return value._name
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):  # a literal would lose signed zeros and infinities
        return f"complex({spell(value.real)}, {spell(value.imag)})"
    return str(value)


class Recorder(Protocol):
    """An object that has `recorded` methods."""

    _path: str
    _recording: Recording

    def _on_complex(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any: ...


_Self = TypeVar("_Self", bound=Recorder)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def recorded(
    method: Callable[Concatenate[_Self, _Parameters], _Result],
) -> Callable[Concatenate[_Self, _Parameters], _Result]:
    """Makes each call of `method` a statement of the definition, unless another op made it."""
    name = method.__name__.lstrip("_")
    parameters = inspect.signature(method).parameters
    renamed = {
        other: own
        for other, candidates in _OTHER_KEYWORDS.items()
        for own in candidates
        if own in parameters and other not in parameters
    }

    def lower(self: _Self, /, *args: Any, **kwargs: Any) -> Any:
        if is_complex([*args, *kwargs.values()]):
            return self._on_complex(method, args, kwargs)
        return method(self, *args, **kwargs)

    @functools.wraps(method)
    def record(self: _Self, /, *args: Any, **kwargs: Any) -> _Result:
        recording = self._recording
        results: _Result
        if recording.context:
            results = lower(self, *args, **kwargs)
            return results
        args = tuple(recording.plain(arg, name) for arg in args)
        kwargs = {renamed.get(key, key): recording.plain(arg, name) for key, arg in kwargs.items()}
        spelled = [*map(spell, args), *(f"{key}={spell(arg)}" for key, arg in kwargs.items())]
        call = f"{name}({', '.join(spelled)})"
        with recording.statement(call):
            results = lower(self, *args, **kwargs)
        if isinstance(results, Scalar) and results._size is None and results not in recording.slots:
            recording.scalar_steps.setdefault(results, Step(lower, args, kwargs))
        recording.number(results)
        target = "" if results is None else f"{spell(results)} = "
        recording.statements.append(f"{target}{self._path}.{call}")
        return results

    return record
