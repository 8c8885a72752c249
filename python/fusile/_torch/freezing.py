"""Finds the inputs of an inference graph that are weights, and makes the Weights for each call."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from fusile._core import Watch, Weights
from fusile._torch import internals, nodes, stamps
from fusile._torch.tensor import memory_order

_GPU_ALIGNMENT = 16
_SAMPLE_BYTES = 64


@dataclass(frozen=True)
class Frozen:
    position: int  # among the graph's inputs
    fits_four_bits: bool  # whether its int8 elements stand for int4 ones


def weights_among(module: fx.GraphModule, inputs: Sequence[Any]) -> dict[int, torch.Tensor]:
    """The parameters and buffers among the inputs of Dynamo's graph, by position."""
    is_flat = isinstance(module, fx.GraphModule)
    placeholders = module.graph.find_nodes(op="placeholder") if is_flat else []
    buffers = {i for i, node in enumerate(placeholders) if internals.is_buffer(node)}
    return {
        position: x
        for position, x in enumerate(inputs)
        # A buffer made under `inference_mode` is likely to be state, and has no version counter to
        # show its changes.
        if isinstance(x, torch.nn.Parameter) or (position in buffers and not x.is_inference())
    }


def frozen_inputs(graph: fx.Graph, weights: dict[int, torch.Tensor]) -> dict[fx.Node, Frozen]:
    """The inputs of an ATen graph that are weights or parts of weights, and are never updated."""
    updated = {nodes.first_operand(node) for node in graph.nodes if nodes.is_input_update(node)}
    frozen = {}
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        source, names = internals.source_of(node) or (None, ())
        example = nodes.example(node)
        if source not in weights or node in updated or not isinstance(example, torch.Tensor):
            continue
        if nodes.can_cross(example) and all(
            isinstance(size, int) for size in (*example.shape, *example.stride())
        ):
            # An attribute of torchao's tensors.
            is_int4 = str(getattr(weights[source], "target_dtype", "")) == "torch.int4"
            frozen[node] = Frozen(position, is_int4 and names == ("qdata",))
    return frozen


class WeightTable:
    """Supplies one Program with the Weights for the graph's inputs.

    Identical layers may share a graph, so it keeps Weights for every set of tensors that is still
    alive.
    """

    def __init__(self, positions: list[int]) -> None:
        self._positions = positions
        self._watch = Watch(positions)
        # Keyed by the numbers of the storages' states, and the tensors' offsets in those storages.
        self._entries: dict[tuple[Any, ...], tuple[int, Weights, list[stamps.State]]] = {}

    def __call__(self, inputs: list[Any]) -> Weights:
        return self._watch.find(inputs) or self._freeze(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightTable, (self._positions,)

    def __del__(self) -> None:
        for identity in list(self._entries):
            self._forget(identity)

    def _freeze(self, inputs: list[Any]) -> Weights:
        tensors = [inputs[position] for position in self._positions]
        states = [stamps.state_of(tensor) for tensor in tensors]
        versions = [internals.version_of(tensor) for tensor in tensors]
        identity = tuple(
            (state.number, x.storage_offset()) for state, x in zip(states, tensors, strict=True)
        )
        readable = [readable_form(tensor) for tensor in tensors]
        samples = [_sample(tensor) for tensor in tensors]
        numbers, locations = [state.number for state in states], self._watch.locations_in(inputs)
        names = [str(each) for each in zip(numbers, locations, versions, samples, strict=True)]
        weights = Weights(readable, names, self._forget(identity))
        weights.copies = [x for x, own in zip(readable, tensors, strict=True) if x is not own]
        weights.counters = [_counter_of(x) for x in tensors if not x.is_inference()]
        key = self._watch.add(inputs, versions, samples, weights)
        self._entries[identity] = key, weights, states
        table = weakref.ref(self)

        def forget() -> None:
            if alive := table():
                alive._forget(identity)

        for state in states:
            state.listeners[id(self), id(weights)] = forget
        return weights

    def _forget(self, identity: tuple[Any, ...]) -> Weights | None:
        if identity not in self._entries:
            return None
        key, weights, states = self._entries.pop(identity)
        self._watch.forget(key)
        for state in states:
            state.listeners.pop((id(self), id(weights)), None)
        return weights


def _counter_of(tensor: torch.Tensor) -> torch.Tensor:
    """Keeps the tensor's version counter alive, without its memory, so that no other counter can
    reuse the address."""
    with torch.inference_mode(False):
        holder = tensor.detach()
        holder.data = holder.new_empty(0)
    return holder


def _sample(tensor: torch.Tensor) -> bytes:
    """The tensor's first bytes, to catch changes that leave its version alone. Examples are a batch
    norm's update of its running statistics, and changed memory that is swapped back in through
    `.data`."""
    if not tensor.is_cpu or tensor.numel() == 0:
        return b""
    is_dense = tensor.dim() == 0 or memory_order(tensor) is not None
    return ctypes.string_at(
        tensor.data_ptr(), min(tensor.nbytes if is_dense else tensor.itemsize, _SAMPLE_BYTES)
    )


def readable_form(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor, or a copy if kernels cannot read it in place."""
    if tensor.data_ptr() % (tensor.itemsize if tensor.is_cpu else _GPU_ALIGNMENT) == 0:
        return tensor
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    memory = tensor.detach().as_strided([last + 1], [1]).clone()
    return memory.as_strided(tensor.shape, tensor.stride())


def watching_subclasses(
    function: Callable[[list[Any]], Any], weights: dict[int, torch.Tensor]
) -> Callable[[list[Any]], Any]:
    """Wraps `function` to watch tensor subclasses for changes. A graph sees only a subclass's inner
    tensors, whose versions do not change with the subclass's."""
    positions = [i for i, x in weights.items() if internals.wrapped_tensors(x) is not None]
    if not positions:
        return function
    noted: dict[tuple[int, ...], list[int]] = {}  # versions, by the `id` of each wrapper

    def call(inputs: list[Any]) -> Any:
        wrappers = [inputs[position] for position in positions]
        ids, versions = tuple(map(id, wrappers)), internals.versions_of(wrappers)
        if noted.get(ids) != versions:
            noted[ids] = versions
            for wrapper, version in zip(wrappers, versions, strict=True):
                stamps.note_version(wrapper, version)
        return function(inputs)

    return call
