"""A region's nodes as a graph of their own, which PyTorch can run."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

from fusile._torch import internals, nodes
from fusile._torch.lowering import SEED

aten = torch.ops.aten

# These ops return uninitialised elements.
_UNDEFINED = {aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted}


class Outline:
    def __init__(
        self, members: Collection[fx.Node], views: Collection[fx.Node], outputs: Sequence[fx.Node]
    ) -> None:
        self.inputs: list[fx.Node] = []
        self.updated = [nodes.first_operand(n) for n in members if nodes.is_input_update(n)]
        # Nodes that depend on random or undefined elements.
        self.unpredictable: set[fx.Node] = set()
        self._members, self._views = members, views
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._start = self._graph.call_function(print)  # a temporary marker between inputs and ops
        for node in members:
            self._copy(node)
        self._graph.erase_node(self._start)
        self._graph.output([self._copies[node] for node in outputs])

    def run(
        self, inputs: Sequence[Any], wanted: Collection[fx.Node], wide: bool = False
    ) -> dict[fx.Node, Any]:
        """Updates copies of the inputs. With `wide`, all floats are float64."""

        def prepare(x: Any) -> Any:
            is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
            if wide and (is_float or (isinstance(x, torch.dtype) and x.is_floating_point)):
                return x.double() if is_float else torch.float64
            return x

        values = {
            self._copies[node]: prepare(copy_of(x) if node in self.updated else x)
            for node, x in zip(self.inputs, inputs, strict=True)
        }
        kept = {self._copies[node] for node in wanted}
        unread = {node: len(node.users) for node in self._graph.nodes}
        for node in self._graph.nodes:
            if node.op != "call_function":
                continue
            given: Any = fx.node.map_aggregate(
                (node.args, node.kwargs),
                lambda x: values[x] if isinstance(x, fx.Node) else prepare(x),
            )
            if node.target is torch.ops.fusile.attention_backward.default:
                given = (*given[0][:8], None, *given[0][9:]), given[1]  # Run it without dropout.
            values[node] = node.target(*given[0], **given[1])
            for operand in node.all_input_nodes:
                unread[operand] -= 1
                if unread[operand] == 0 and operand not in kept:
                    del values[operand]
        return {node: values[self._copies[node]] for node in wanted}

    def source(self) -> str:
        """Defines `forward(self, *inputs)`."""
        return self._graph.python_code("self").src.strip()

    def _copy(self, node: fx.Node) -> fx.Node:
        if node in self._copies:
            return self._copies[node]
        if node in self._members or node in self._views:
            kwargs = {name: value for name, value in node.kwargs.items() if name != SEED}
            given: Any = fx.map_arg((node.args, kwargs), self._copy)
            copy = self._graph.create_node(
                "call_function", node.target, given[0], given[1], name=node.name
            )
            if _is_unpredictable(node) or self.unpredictable.intersection(node.all_input_nodes):
                self.unpredictable.add(node)
        else:
            with self._graph.inserting_before(self._start):
                copy = self._graph.placeholder(f"input_{len(self.inputs)}")
            self.inputs.append(node)
        self._copies[node] = copy
        return copy


def _is_unpredictable(node: fx.Node) -> bool:
    packet = getattr(node.target, "overloadpacket", None)
    if packet in (torch.ops.fusile.attention, torch.ops.fusile.attention_backward):
        return nodes.named_arguments(node)["seed"] is not None
    return nodes.is_random(node) or packet in _UNDEFINED


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and alignment, so that the same plan serves it."""
    storage = tensor.untyped_storage().clone()  # type: ignore[no-untyped-call]
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [x for x in internals.tree_leaves(value) if isinstance(x, torch.Tensor)]
