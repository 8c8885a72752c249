"""A run of nodes on one device, as one Program."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from fusile._core import Builder, Program
from fusile._torch import autotuning, library, nodes
from fusile._torch.freezing import WeightTable
from fusile._torch.host import Host
from fusile._torch.lowering import Unsupported, draw_seed
from fusile._torch.lowering.products import why_not_ours
from fusile._torch.symbols import HostSymbols
from fusile._torch.tensor import CORE_DTYPES, Number, Tensor, lift
from fusile._torch.translation import Graph, Translation, computes_in_floats

aten = torch.ops.aten


class Region(Translation):
    def __init__(self, graph: Graph, host: Host, device: torch.device) -> None:
        super().__init__(graph, device)
        self.members: dict[fx.Node, None] = {}
        self.fallbacks: dict[fx.Node, str] = {}  # the reason for each library call
        self.updated_arguments: list[int] = []
        self.outputs: list[fx.Node] = []
        self._host = host
        self._symbols: HostSymbols = HostSymbols(self._b, host, lambda: graph.shapes)
        self._numbers: dict[tuple[fx.Node, Callable[[int], int]], Any] = {}
        self._laid_out: dict[fx.Node, Any] = {}
        self._inputs: dict[fx.Node, tuple[int, Tensor]] = {}  # with their argument numbers
        self._callees: list[Callable[..., Any]] = []
        self._kinds: dict[str, int] = {}  # of ops with both a kernel and a library call

    def feeds(self, node: fx.Node) -> bool:
        """Whether the node must wait for this region to run."""
        bases = map(self.graph.base, node.all_input_nodes)
        return any(base in self.members or base in self._updates for base in bases)

    def add(self, node: fx.Node) -> None:
        """Raises Unsupported if the node can only run outside."""
        if node.target is operator.getitem:
            self._values[node] = self._lower(node, self._value)
        elif nodes.is_input_update(node):
            self._update(node)
            self._laid_out.clear()
        else:
            try:
                is_timed = autotuning.has_library_candidate(node, self.graph.options)
                lower = self._lower_both_ways if is_timed else self._lower
                self._values[node] = lower(node, self._value)
            except Unsupported as refusal:
                self._values[node] = self._call_library(node, str(refusal))
        self.members[node] = None

    @property
    def tensor_arguments(self) -> dict[int, fx.Node]:
        return {number: node for node, (number, _) in self._inputs.items()}

    def finish(self) -> Program:
        for target in self._updates:
            number, tensor = self._inputs[target]
            self._b.update(tensor.value, self._values[target].value)
            self.updated_arguments.append(number)
        written = self._held_by_inputs()
        for node in self.members:
            if node in written:
                self._host.define(node, self._host.value(written[node]))
            elif isinstance(self._values[node], Tensor) and self._escapes(node):
                self._enter(node)
                self._b.output(self._values[node].value, self._strides(nodes.example(node)))
                self.outputs.append(node)
        return Program(self._b, self._callees, torch=True, replays=self.graph.options.replays)

    def call(self, program: Callable[..., Any], *first: Any) -> None:
        """Adds the call of the finished program to the host's function."""
        rest: list[Any] = [None if self._inputs else str(self.device)]
        if self._weights:
            rest.append(self._host.call(WeightTable(self._weights), self._host.arguments))
        outputs = self._host.call(program, *first, self._symbols.arguments, *rest)
        for position, node in enumerate(self.outputs):
            self._host.define(node, self._host.element(outputs, position))

    def _escapes(self, node: fx.Node) -> bool:
        return any(
            self._escapes(user)
            if user in self.graph.views
            else user not in self.members
            and not nodes.is_arithmetic(user)
            and user.target is not aten._assert_tensor_metadata.default
            for user in node.users
        )

    def _held_by_inputs(self) -> dict[fx.Node, fx.Node]:
        """Maps nodes to the updated inputs that hold them, so returning a cache copies nothing."""
        held = {n: nodes.first_operand(n) for n in self.members if nodes.is_input_update(n)}
        # In training, the partitioner may have merged the new value with an equal tensor.
        if self.graph.inference:
            held |= {
                source: target
                for target, source in self._updates.items()
                if nodes.example(source).dtype == nodes.example(target).dtype
            }
        return held

    def _import(self, node: fx.Node) -> Any:
        example = nodes.example(node)
        if example is None or isinstance(example, int | float):
            return example
        if isinstance(example, torch.SymInt):
            return self._symbols.size(example)
        if nodes.is_constant(node):
            return example.node.hint
        if not isinstance(example, (torch.Tensor, *nodes.SYMBOLIC)):
            raise Unsupported(f"it takes a {type(example).__name__}")
        argument = self._host.value(node)
        if isinstance(example, torch.SymFloat):
            return Number(self._b, self._symbols.real_input(argument))
        if isinstance(example, torch.SymBool):
            return self._symbols.integer_input(argument)
        assert isinstance(example, torch.Tensor)
        if example.device != self.device:
            return self._import_number(self._host.item(argument), example.dtype)
        self._enter(node)
        tensor = Tensor(self._b, self._symbols.tensor_input(argument, example))
        self._inputs[node] = len(self._symbols.arguments) - 1, tensor
        return tensor.expand(self._symbols.shape(example.shape))

    def _integer(self, node: fx.Node, user: fx.Node) -> Any:
        """A Python int that an op computes with. Python evaluates it as it was written."""
        if nodes.is_size_query(node):
            return self._value(node)
        if nodes.is_constant(node):
            return nodes.example(node).node.hint
        as_float = computes_in_floats(user)
        is_bound = getattr(user.target, "overloadpacket", None) in _CLAMPS
        convert = _as_real if as_float else _as_bound if is_bound else _as_integer
        if (node, convert) not in self._numbers:
            argument = self._host.call(convert, self._host.value(node))
            self._numbers[node, convert] = (
                Number(self._b, self._symbols.real_input(argument))
                if as_float
                else self._symbols.integer_input(argument)
            )
        return self._numbers[node, convert]

    def _import_number(self, argument: fx.Node, dtype: torch.dtype) -> Tensor:
        if dtype.is_floating_point:
            return Tensor(self._b, self._symbols.real_input(argument)).to(dtype)
        return lift(self._b, self._symbols.integer_input(argument), dtype)

    def _lower_both_ways(self, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
        """Leaves the choice between our kernel and the library's to the autotuner."""
        own = self._lower(node, value_of, replace(self.graph.options, matmul="fusile"))
        dtype = nodes.operands(node)[0].dtype
        usual = why_not_ours(dtype, self.device, self.graph.options)
        theirs = self._call_library(node, usual or "max-autotune found PyTorch's to be faster")
        both = [(own, theirs)] if isinstance(own, Tensor) else zip(own, theirs, strict=True)
        pairs = [(a.value, b.value) for a, b in both if b is not None]
        kind = self._kinds.setdefault(autotuning.kind_of(node), len(self._kinds))
        self._b.offer([b for _, b in pairs], [a for a, _ in pairs], kind, usual is not None)
        return theirs

    def _call_library(self, node: fx.Node, reason: str) -> Any:
        call = library.Call(node, self.device)
        self.graph.options.allow_fallback(nodes.op_name(node), reason)
        operands = [self._as_in_eager(operand).value for operand in call.tensors]
        sizes = [self._size_for_library(size) for size in call.sizes]
        types = [
            (CORE_DTYPES[e.dtype], self._symbols.shape(e.shape), self._strides(e))
            for e in call.results
        ]
        self._enter(node)
        values = self._b.call(len(self._callees), operands, sizes, types)
        self._callees.append(call.function())
        self.fallbacks[node] = reason
        return call.unpack([Tensor(self._b, value) for value in values])

    def _size_for_library(self, node: fx.Node) -> Any:
        if nodes.is_size_query(node) or isinstance(nodes.example(node), int):
            return self._value(node)
        return self._symbols.integer_input(self._host.value(node))

    def _as_in_eager(self, node: fx.Node) -> Any:
        """The node's value with the strides it was traced with, on which libraries may depend."""
        if node not in self._laid_out:
            if node in self.graph.views:
                value = self._lower(node, self._as_in_eager)
            elif self._is_weight(node):
                value = self._import(node)
            else:
                value = self._value(node)
                if node in self.members and node not in self.graph.in_place:
                    self._enter(node)
                    value = value.apply(Builder.copy, self._strides(nodes.example(node)))
            self._laid_out[node] = value
        return self._laid_out[node]

    def _strides(self, example: torch.Tensor) -> list[Any]:
        return [self._symbols.size(stride) for stride in example.stride()]

    def _new_seed(self) -> Tensor:
        draw = functools.partial(draw_seed, self.device)
        example = torch.empty((), dtype=torch.int64, device="meta")
        return Tensor(self._b, self._symbols.tensor_input(self._host.call(draw), example))


_CLAMPS = (torch.ops.aten.clamp, torch.ops.aten.clamp_min, torch.ops.aten.clamp_max)


def _as_real(number: int) -> int:
    """PyTorch takes an int that fits int64 or uint64."""
    if not -(2**63) <= number < 2**64:
        raise OverflowError(f"{number} is too big for a PyTorch scalar, which has 64 bits.")
    return number


def _as_integer(number: int) -> int:
    """Integer arithmetic uses the low bits."""
    return number if _as_real(number) < 2**63 else number - 2**64


def _as_bound(number: int) -> int:
    return min(_as_real(number), 2**63 - 1)
