"""An exported file, loaded. Nothing here imports the compiler's front ends."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fusile import _core
from fusile._core import Error, State

if TYPE_CHECKING:
    from fusile._onnx import loaded as onnx_file


class Port(NamedTuple):
    """An input or an output of a model."""

    name: str
    dtype: str
    """NumPy's name for it."""
    shape: tuple[int | str, ...] | None
    """Fixed extents, and the names of those that vary. None for a plain number."""


def _describe(port: "_core.Port | onnx_file.Port") -> Port:
    shape = tuple(extent.name or extent.least for extent in port.extents)
    return Port(port.name, port.dtype, shape if port.kind == "tensor" else None)


class Model:
    """What `fusile.load` returns. Threads may share it, if each has a state of its own."""

    def __init__(self, loaded: "_core.Model | onnx_file.Loaded") -> None:
        self._loaded = loaded
        self._run = loaded.run
        self._names = [port.name for port in loaded.inputs]
        self._state = loaded.new_state() if loaded.state else None

    @property
    def inputs(self) -> list[Port]:
        return [_describe(port) for port in self._loaded.inputs]

    @property
    def outputs(self) -> list[Port]:
        return [_describe(port) for port in self._loaded.outputs]

    @property
    def sizes(self) -> dict[str, range]:
        """The values that each named extent and each integer input may have."""
        extents = (extent for port in self._loaded.inputs for extent in port.extents)
        return {e.name: range(e.least, e.most + 1) for e in extents if e.name}

    @property
    def target(self) -> str:
        """The instruction set or GPU architecture whose code was chosen."""
        return self._loaded.target

    def __call__(self, /, *inputs: Any, **named: Any) -> list[Any]:
        """Runs with the model's own state. Returns PyTorch tensors if any input is one, and
        otherwise NumPy arrays."""
        return self._run(self._in_order(inputs, named) if named else inputs, self._state)

    def run(self, state: State, /, *inputs: Any, **named: Any) -> list[Any]:
        """Like calling the model, but with a state from `new_state`."""
        if not isinstance(state, State):
            raise TypeError(
                f"run takes a state from new_state first, not a {type(state).__name__}. "
                "To use the model's own state, call the model."
            )
        return self._run(self._in_order(inputs, named) if named else inputs, state)

    def new_state(self) -> State:
        """A new copy of the buffers that the model updates, with their values at export."""
        return self._loaded.new_state()

    def reset(self) -> None:
        """Puts the model's own state back to what it was at export."""
        if self._state is not None:
            self._state.reset()

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self._names[len(inputs) :]
        if len(rest) == len(named):
            try:
                return [*inputs, *[named[name] for name in rest]]
            except KeyError:
                pass
        extra = next((name for name in named if name not in rest), None)
        if extra is None:
            fault = f"input {next(name for name in rest if name not in named)!r} is missing"
        elif extra in self._names:
            fault = f"input {extra!r} is given twice, by position and by name"
        else:
            fault = f"there is no input {extra!r}"
        raise Error(f"{fault}. The model takes {self._names}.")

    def __repr__(self) -> str:
        outputs = [port.name for port in self._loaded.outputs]
        return f"<fusile.Model from {self._names} to {outputs}, on {self.target!r}>"
