"""Translates an ATen graph's nodes into a Builder's, for both `torch.compile` and export."""

import abc
import functools
import operator
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from fusile._core import Builder
from fusile._torch import nodes
from fusile._torch.freezing import Frozen
from fusile._torch.internals import OpOverload, schema
from fusile._torch.lowering import SEED, Site, Unsupported, find_lowering
from fusile._torch.options import Options
from fusile._torch.symbols import Shapes, Symbols, shapes_of
from fusile._torch.tensor import CORE_DTYPES, Tensor

aten = torch.ops.aten

# Each gives its first operand with some elements replaced.
_SCATTERS = {
    getattr(aten, name)
    for name in "slice_scatter select_scatter index_put index_add index_copy scatter "  # noqa: SIM905
    "scatter_add scatter_reduce".split()
}


@dataclass(frozen=True)
class Graph:
    """What the regions of one ATen graph share."""

    numbers: dict[fx.Node, int]
    views: set[fx.Node]
    in_place: set[fx.Node]  # scatters that lead from an input to its new value
    options: Options
    inference: bool
    transformed: Set[fx.Node]  # see `split.compile_graph`
    frozen: Mapping[fx.Node, Frozen]

    @staticmethod
    def of(
        graph: fx.Graph,
        options: Options,
        inference: bool,
        transformed: Set[fx.Node],
        frozen: Mapping[fx.Node, Frozen],
    ) -> "Graph":
        in_place: set[fx.Node] = set()
        for update in filter(nodes.is_input_update, graph.nodes):
            chain, node = [], update.args[1]
            while getattr(getattr(node, "target", None), "overloadpacket", None) in _SCATTERS:
                assert isinstance(node, fx.Node)
                chain.append(node)
                node = node.args[0]
            if node is update.args[0]:
                in_place.update(chain)
        numbers = {node: number for number, node in enumerate(graph.nodes)}
        views = set(filter(nodes.is_fusible_view, graph.nodes)) - set(transformed)
        return Graph(numbers, views, in_place, options, inference, transformed, frozen)

    @functools.cached_property
    def shapes(self) -> Shapes:
        return shapes_of(tensor for node in self.numbers for tensor in nodes.results(node))

    def base(self, node: fx.Node) -> fx.Node:
        while node in self.views:
            node = nodes.first_operand(node)
        return node


class Translation(abc.ABC):
    """A subclass says where inputs, Python numbers and seeds come from."""

    _symbols: Symbols

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph = graph
        self.device = device
        self._imitated = device  # the lowerings round as eager does on this device
        self._b = Builder()
        if graph.options.deterministic:
            self._b.make_deterministic()
        self._values: dict[fx.Node, Any] = {}
        self._weights: list[int] = []  # their positions among the graph's inputs
        self._updates: dict[fx.Node, fx.Node] = {}  # from an input to its new value

    @abc.abstractmethod
    def _import(self, node: fx.Node) -> Any:
        """The value of a node that is neither lowered here nor a weight."""

    @abc.abstractmethod
    def _integer(self, node: fx.Node, user: fx.Node) -> Any:
        """A Python int that an op computes with, as opposed to a size."""

    @abc.abstractmethod
    def _new_seed(self) -> Tensor:
        """A 0-d int64 that differs from op to op and from call to call."""

    def _update(self, node: fx.Node) -> None:
        target, source = node.args[:2]
        assert isinstance(target, fx.Node) and isinstance(source, fx.Node)
        old, new = self._value(target), self._value(source)
        self._enter(node)
        self._values[node] = self._values[target] = new.to(old.dtype).expand(old.shape)
        self._updates[target] = source
        stale = [n for n in self._values if n is not target and self.graph.base(n) is target]
        for view in stale:
            del self._values[view]

    def _value(self, node: fx.Node) -> Any:
        """A Tensor, a list of them, a Size or a Python number."""
        if node not in self._values:
            if node in self.graph.views:
                self._values[node] = self._lower(node, self._value)
            else:
                self._values[node] = (self._freeze if self._is_weight(node) else self._import)(node)
        return self._values[node]

    def _is_weight(self, node: fx.Node) -> bool:
        return node in self.graph.frozen and nodes.example(node).device == self.device

    def _freeze(self, node: fx.Node) -> Tensor:
        example, frozen = nodes.example(node), self.graph.frozen[node]
        self._enter(node)
        self._weights.append(frozen.position)
        weight = self._b.weight(CORE_DTYPES[example.dtype], example.shape, example.stride())
        return Tensor(self._b, self._b.in_four_bits(weight) if frozen.fits_four_bits else weight)

    def _arguments(
        self, node: fx.Node, value_of: Callable[[fx.Node], Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        assert isinstance(node.target, OpOverload)
        types = {argument.name: str(argument.type) for argument in schema(node.target).arguments}

        def convert(name: str, given: Any) -> Any:
            is_int = isinstance(given, fx.Node) and isinstance(nodes.example(given), torch.SymInt)
            if is_int and "int" not in types[name]:  # so it is a value, not a size
                return self._integer(given, node)
            return fx.map_arg(given, value_of)

        args = [convert(name, given) for name, given in zip(types, node.args, strict=False)]
        return args, {name: convert(name, given) for name, given in node.kwargs.items()}

    def _lower(
        self, node: fx.Node, value_of: Callable[[fx.Node], Any], options: Options | None = None
    ) -> Any:
        if node.target is operator.getitem:
            return value_of(nodes.first_operand(node))[node.args[1]]
        assert isinstance(node.target, OpOverload)
        lowering = find_lowering(node.target)
        if lowering is None:
            raise Unsupported("Fusile leaves this op to PyTorch's library")
        args, kwargs = self._arguments(node, value_of)
        seed = kwargs.pop(SEED, None)
        example = nodes.example(node)
        examples = [example] if isinstance(example, torch.Tensor) else example
        shapes = [None if e is None else self._symbols.shape(e.shape) for e in examples]
        self._enter(node)
        site = Site(
            self._b,
            node,
            shapes,
            self._imitated,
            options or self.graph.options,
            self.graph.inference,
            in_place=node in self.graph.in_place,
            seed=lambda: seed or self._new_seed(),
        )
        lowered = lowering(site, *args, **kwargs)
        if isinstance(lowered, Tensor):
            return lowered.fit(example.dtype, site.shape)
        return [
            None if tensor is None or shape is None else tensor.fit(e.dtype, shape)
            for tensor, e, shape in zip(lowered, examples, shapes, strict=True)
        ]

    def _enter(self, node: fx.Node) -> None:
        name, line = nodes.op_name(node), nodes.source_line(node)
        self._b.set_context(self.graph.numbers[node], f"{name} ({line})" if line else name)


def computes_in_floats(node: fx.Node) -> bool:
    only_fills = node.target in (aten.full_like.default, aten.new_full.default)
    tensors = nodes.results(node) + ([] if only_fills else nodes.operands(node))
    return any(tensor.is_floating_point() for tensor in tensors)
