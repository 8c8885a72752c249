"""Lowers a whole traced program into one graph, or lists the ops that prevent that."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusile._core import Error, Op, Size
from fusile._export.lowered import LARGEST_SIZE, Lowered, fixed
from fusile._torch import freezing, nodes
from fusile._torch.exported import numbers
from fusile._torch.exported.signature import Held, Input
from fusile._torch.exported.sizes import DeclaredSymbols, DependsOnData, MayOverflow
from fusile._torch.exported.tracing import Traced
from fusile._torch.internals import OpOverload
from fusile._torch.lowering import Unsupported, find_lowering
from fusile._torch.options import Options
from fusile._torch.tensor import CORE_DTYPES, Number, Tensor, Value, lift, memory_order
from fusile._torch.translation import Graph, Translation, computes_in_floats

aten = torch.ops.aten

_IGNORED = {
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}


class _FollowsRefusal(Exception):
    """An op cannot be checked, since it uses the result of an op that was refused."""


def lower(traced: Traced, device: str) -> Lowered:
    return _Whole(traced, torch.device(device)).lower()


class _Whole(Translation):
    def __init__(self, traced: Traced, imitated: torch.device) -> None:
        options = Options.parse({"fallback": False, "matmul": "fusile", "freezing": True})
        graph = Graph.of(traced.module.graph, options, True, frozenset(), traced.frozen)
        super().__init__(graph, torch.device("cpu"))
        self._imitated = imitated
        self._symbols: DeclaredSymbols = DeclaredSymbols(self._b, lambda: graph.shapes, traced)
        self._traced = traced
        self._made = Lowered(self._b, output_names=traced.output_names)
        self._tensors: dict[fx.Node, Value] = {}  # the arguments, as they were declared
        self._assertions: list[tuple[fx.Node, Tensor, str]] = []
        self._seed: Tensor | None = None
        self._seed_count = 0
        self._refusals: dict[fx.Node, str] = {}
        self._blamed: set[Any] = set()  # data-dependent sizes that are already reported

    def lower(self) -> Lowered:
        traced, graph = self._traced, self._traced.module.graph
        self._declare_inputs(traced.inputs)
        for node, held in traced.state.items():
            self._declare_state(node, held)
        for extent in traced.squeezed:
            self._require(self._symbols.require_unsqueezed, extent)
        for guard in traced.guards:
            self._require(self._symbols.require, guard)
        for node in graph.nodes:
            if node.op == "call_function":
                self._try(node)
        if self._refusals:
            raise Error(_listing(self._refusals))

        returned: Any = graph.output_node().args[0]
        results = [self._value(node) for node in [*returned, *self._updates]]
        if not results:
            raise Error("the program returns no array, and updates none.")
        for node, holds, message in self._assertions:
            self._enter(node)
            # Attach the check to the outputs if there are any, since checking an update would
            # rewrite its whole tensor.
            count = len(returned) or len(results)
            results[:count] = [result.checked(holds, message) for result in results[:count]]
        for result in results[: len(returned)]:
            self._b.output(result.value)
        for target, result in zip(self._updates, results[len(returned) :], strict=True):
            self._b.update(self._tensors[target], result.value)
        weights: list[Any] = [traced.weights[position] for position in self._weights]
        self._made.weights = [freezing.readable_form(weight) for weight in weights]
        return self._made

    def _declare_inputs(self, inputs: dict[fx.Node, Input]) -> None:
        """A derived extent, such as `2 * n + 1`, is declared after any extent that equals `n`."""
        derived: list[tuple[Any, Size, str]] = []
        for number, (node, given) in enumerate(inputs.items()):
            self._b.set_context(number, f"input {given.name}")
            self._made.add_port(given.name, "input", given.extents, given.order)
            if isinstance(given.fake, torch.Tensor):
                shape = [self._symbols.known(e) if e.is_Atom else None for e in given.sizes]
                value = self._b.input(CORE_DTYPES[given.fake.dtype], shape)
                self._tensors[node], sizes = value, self._b.shape(value)
            else:
                sizes = [self._b.integer_input()]
            for dim, (expr, size) in enumerate(zip(given.sizes, sizes, strict=True)):
                if expr.is_Symbol:
                    self._symbols.define(expr, size, f"{given.name}.shape[{dim}]")
                elif not expr.is_Integer:
                    derived.append((expr, size, f"{given.name}.shape[{dim}]"))
        self._b.set_context(-1, "")
        for each in derived:
            self._symbols.define(*each)
        for node, value in self._tensors.items():
            declared = list(map(self._symbols.of, inputs[node].sizes))
            traced = self._symbols.shape(nodes.example(node).shape)
            self._values[node] = Tensor(self._b, value).expand(declared).expand(traced)

    def _declare_state(self, node: fx.Node, held: Held) -> None:
        tensor = held.tensor
        if not nodes.can_cross(tensor) or max(tensor.shape, default=0) > LARGEST_SIZE:
            raise Error(f"the program updates {held.name}, which a file cannot hold.")
        order = None if tensor.is_contiguous() else memory_order(tensor)
        order = order or list(range(tensor.dim()))
        first = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)
        self._made.add_port(held.name, "state", list(map(fixed, tensor.shape)), order, first)
        self._tensors[node] = self._b.input(CORE_DTYPES[tensor.dtype], tensor.shape)
        self._values[node] = Tensor(self._b, self._tensors[node])

    def _require(self, add: Callable[[Any], None], subject: Any) -> None:
        try:
            add(subject)
        except DependsOnData:
            pass  # The graph has an assertion for it, or its op is refused.
        except Unsupported as refusal:
            raise Error(f"a condition of the trace cannot be checked: {refusal}.") from None

    def _try(self, node: fx.Node) -> None:
        try:
            self._add(node)
        except _FollowsRefusal:
            pass
        except DependsOnData as refusal:
            if refusal.symbol not in self._blamed:
                self._blamed.add(refusal.symbol)
                self._refusals[node] = str(refusal)
        except Unsupported as refusal:
            self._blamed.update(node.meta.get("unbacked_bindings", ()))
            self._refusals[node] = str(refusal)

    def _add(self, node: fx.Node) -> None:
        if node.target in _IGNORED or nodes.is_arithmetic(node):
            return  # Numbers are made on demand.
        if node.target is aten._local_scalar_dense.default:
            return
        if node.target is aten._assert_scalar.default or nodes.is_async_assertion(node):
            self._assert(node)
        elif nodes.is_input_update(node):
            self._update(node)
        else:
            if node.target is not operator.getitem and node not in self.graph.views:
                if reason := nodes.why_outside_plan(node):
                    raise Unsupported(reason)
                if isinstance(node.target, OpOverload) and find_lowering(node.target) is None:
                    raise Unsupported("Fusile has no kernel for it")
            self._values[node] = self._lower(node, self._value)

    def _assert(self, node: fx.Node) -> None:
        subject: Any = node.args[0]
        if not isinstance(subject, fx.Node):
            return
        example = nodes.example(subject)
        if isinstance(example, torch.SymBool) and self._is_of_sizes(example):
            self._enter(node)
            self._symbols.require(example.node.expr)
            return
        holds = lift(self._b, self._number(subject), torch.bool)
        holds = holds.reduce(Op.Min, range(holds.rank))
        message = str(node.args[1]) if len(node.args) > 1 else "an assertion has failed."
        self._assertions.append((node, holds, message))

    def _is_of_sizes(self, number: Any) -> bool:
        return bool(number.node.expr.free_symbols <= self._traced.names.keys())

    def _import(self, node: fx.Node) -> Any:
        example = nodes.example(node)
        if isinstance(example, torch.SymInt):
            return self._symbols.size(example)
        if isinstance(example, torch.SymFloat | torch.SymBool | int | float):
            return self._number(node)
        if node.op != "call_function":
            kind = getattr(example, "dtype", type(example).__name__)
            raise Unsupported(f"it takes a constant of {kind} that Fusile has no tensor for")
        if example is None:
            return None
        # Zeros stand in for the refused op's result, so that later ops can be checked too.
        if not isinstance(example, torch.Tensor) or not nodes.can_cross(example):
            raise _FollowsRefusal
        try:
            return lift(self._b, 0, example.dtype).expand(self._symbols.shape(example.shape))
        except Unsupported:
            raise _FollowsRefusal from None

    def _number(self, node: fx.Node) -> Any:
        """A Python number: itself if it is constant, a Size if it can be, or else a 0-d tensor."""
        example = nodes.example(node)
        if isinstance(example, int | float):
            return example
        if isinstance(example, torch.Tensor):
            return self._value(node)
        if nodes.is_constant(node):
            return example.node.hint
        self._enter(node)
        if node.target is aten._local_scalar_dense.default:
            made = self._value(nodes.first_operand(node)).reshape([]).to(numbers.dtype_of(example))
        elif isinstance(example, torch.SymFloat):
            made = numbers.compute(self._b, node, self._number)
        else:
            try:
                if isinstance(example, torch.SymBool):
                    return self._symbols.truth(example.node.expr)
                self._symbols.check_fit(example.node.expr)
                return self._symbols.size(example)
            except Unsupported as refusal:
                is_given = node.op == "placeholder" or nodes.is_size_query(node)
                if is_given or isinstance(refusal, MayOverflow):
                    raise
                made = numbers.compute(self._b, node, self._number)
        return Number(self._b, made.value)

    def _integer(self, node: fx.Node, user: fx.Node) -> Any:
        number = self._number(node)
        if isinstance(number, int) or nodes.is_size_query(node) or not computes_in_floats(user):
            return number
        return Number(self._b, lift(self._b, number, torch.float64).value)

    def _new_seed(self) -> Tensor:
        if self._seed is None:
            self._made.add_port("seed", "seed", [], [])
            self._seed = Tensor(self._b, self._b.input(CORE_DTYPES[torch.int64], []))
        self._seed_count += 1
        return self._seed + self._seed_count


def _listing(refusals: dict[fx.Node, str]) -> str:
    """Identical layers repeat an op at the same source line, which is listed once."""
    entries = dict.fromkeys(
        f"  {nodes.op_name(node)}, because {reason}"
        + (f"\n    at {line}" if (line := nodes.source_line(node)) else "")
        for node, reason in refusals.items()
    )
    return "\n".join(
        [
            "an exported file runs without PyTorch, which these ops would need:",
            *entries,
            "Write them with other ops, or move them out of the model.",
        ]
    )
