"""The graph of a network for one kind of call. Nearly every network needs only one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fusile import _core
from fusile._core import Error, Size
from fusile._onnx.context import Context
from fusile._onnx.guards import Arguments
from fusile._onnx.lowering import Lowering
from fusile._onnx.reading import MOST_SETTINGS, Declared, Network
from fusile._onnx.tensor import Tensor


class Variant:
    """Inputs in `by_value` are read by element: integers become sizes, and floats constants."""

    def __init__(
        self,
        network: Network,
        arrays: Sequence[Any] | None,
        by_value: frozenset[str] = frozenset(),
        is_for_export: bool = False,
    ) -> None:
        """Without `arrays`, assumes default answers. The graph is unfinished if `needs` is set."""
        self.context = c = Context(is_for_export)
        self._inputs, self._by_value = network.inputs, by_value
        self._named: dict[str, tuple[int, int, Size]] = {}  # where a dimension first appears
        self._ties: list[tuple[int, int, int, int]] = []  # inputs and axes that share a symbol
        lowering = Lowering(network, c)
        for i, declared in enumerate(network.inputs):
            if declared.name in by_value:
                assert arrays is not None
                lowering.add_input(declared.name, self._from_values(declared, arrays[i]), False)
            elif network.faults or (arrays is None and declared.shape is None):
                lowering.add_input(declared.name, None)
                lowering.needs[f"input {declared.name!r}"] = "a rank"
            else:
                lowering.add_input(declared.name, self._declare(i, arrays))
        if arrays is not None:
            c.guards.call = self._sizes_in(arrays)
        self._kinds = None if arrays is None else self._kinds_of(arrays)

        outputs = lowering.run()
        self.needs, self.wanted_inputs = lowering.needs, lowering.wanted_inputs
        self.is_finished = outputs is not None
        for output in outputs or ():
            c.b.output(output.value)
        self._outputs = outputs or []

    def output_shapes(self) -> list[list[int | str | None]]:
        """An extent that equals one of the inputs' named dimensions is given as that name."""
        names = {size: name for name, (_, _, size) in self._named.items()}
        return [
            [names.get(n) if n.constant is None else n.constant for n in output.shape]
            for output in self._outputs
        ]

    def may_be_empty(self) -> set[str]:
        """The named dimensions along which an input is joined to something, as a cache is."""
        return {name for name, (_, _, size) in self._named.items() if size in self.context.joined}

    def serves(self, arrays: Sequence[Any]) -> bool:
        return (
            self._kinds in (None, self._kinds_of(arrays))
            and all(arrays[i].shape[a] == arrays[j].shape[b] for i, a, j, b in self._ties)
            and self.context.guards.hold_for(self._sizes_in(arrays))
        )

    def arguments(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if not self._by_value:
            return arrays
        arguments = []
        for declared, array in zip(self._inputs, arrays, strict=True):
            if declared.name not in self._by_value:
                arguments.append(array)
            elif declared.dtype.category != "float":
                arguments += map(int, array.ravel().tolist())
        return arguments

    def _sizes_in(self, arrays: Sequence[Any]) -> Arguments:
        return [[x] if isinstance(x, int) else list(x.shape) for x in self.arguments(arrays)]

    def _kinds_of(self, arrays: Sequence[Any]) -> list[object]:
        """The properties, apart from the guards, that all calls of this variant must share."""
        kinds: list[object] = []
        for declared, array in zip(self._inputs, arrays, strict=True):
            if declared.name in self._by_value:
                is_float = declared.dtype.category == "float"
                kinds.append((array.shape, array.tobytes() if is_float else None))
            else:
                kinds.append(array.ndim)
        return kinds

    def _declare(self, i: int, arrays: Sequence[Any] | None) -> Tensor:
        declared, b = self._inputs[i], self.context.b
        dims = declared.shape if declared.shape is not None else [None] * (arrays or ())[i].ndim
        extents: list[Size | int | None] = []
        for axis, dim in enumerate(dims):
            extents.append(dim if isinstance(dim, int) else None)
            if isinstance(dim, str) and dim in self._named:
                # Files often give one name to sizes that differ.
                j, other, size = self._named[dim]
                if arrays is None or arrays[i].shape[axis] == arrays[j].shape[other]:
                    self._ties.append((i, axis, j, other))
                    extents[-1] = size
        tensor = Tensor(self.context, b.input(declared.dtype, extents))
        for axis, dim in enumerate(dims):
            if isinstance(dim, str):
                self._named.setdefault(dim, (i, axis, tensor.shape[axis]))
        return tensor

    def _from_values(self, declared: Declared, array: Any) -> Tensor:
        c = self.context
        if array.size > MOST_SETTINGS:
            raise Error(
                f"a size or a setting is computed from input {declared.name!r}, which may then "
                f"have {MOST_SETTINGS} elements at most, but has {array.size}."
            )
        if declared.dtype.category == "float":
            return c.array(np.array(array))
        sizes = [c.b.integer_input() for _ in range(array.size)]
        return c.vector(sizes).reshape(array.shape).to(declared.dtype)


def for_call(network: Network, arrays: Sequence[Any], by_value: set[str]) -> Variant:
    """Adds to `by_value` the inputs whose values turn out to be needed."""
    while not (variant := Variant(network, arrays, frozenset(by_value))).is_finished:
        if variant.wanted_inputs <= by_value:
            raise _core.InternalError(f"a call did not give what is needed: {variant.needs}")
        by_value |= variant.wanted_inputs
    return variant


def describe_needs(needs: Mapping[str, str]) -> str:
    return "".join(f"\n  {what} needs {need}." for what, need in needs.items())
