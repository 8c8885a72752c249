"""The host function: the Python that calls a graph's regions, and makes views of their results."""

import functools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, Self

import sympy
import torch
from torch import fx

from fusile._core import InternalError
from fusile._torch import internals, nodes

# An argument of a node of the function: another node, or a constant.
Argument = Any


class _Function(functools.partial[Any]):
    """A function that keeps its source, so that it can be pickled. Takes its inputs as a list."""

    recipe: tuple[Any, ...]

    def __new__(cls, source: str, names: dict[str, Any], attributes: dict[str, Any]) -> Self:
        exec(compile(source, "<fusile host>", "exec"), defined := dict(names))
        self = super().__new__(cls, defined["forward"], types.SimpleNamespace(**attributes))
        self.recipe = source, names, attributes
        internals.boxed(self)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Function, self.recipe


class _Formula:
    def __init__(self, symbols: list[sympy.Symbol], expr: sympy.Expr) -> None:
        names = {"math": math, "torch": torch}
        self._recipe = symbols, expr
        self._function = sympy.lambdify(symbols, expr, [names], printer=internals.python_printer())

    def __call__(self, *values: Any) -> Any:
        return self._function(*values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Formula, self._recipe


class Host:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        self._graph = fx.Graph()
        self.arguments = self._graph.placeholder("arguments")
        self._argument_count = 0
        self._attributes: dict[str, Any] = {}
        self._values: dict[fx.Node, Argument] = {}
        # How to read each symbolic size from a value that the function already holds.
        self._readers: dict[sympy.Expr, Callable[[], Argument]] = {}
        # The first node that computes each size that is rounded from a float.
        self._roundings: dict[sympy.Expr, fx.Node] = {}
        for node in module.graph.nodes:
            if nodes.is_rounding(node):
                self._roundings.setdefault(nodes.example(node).node.expr, node)

    def run(self, node: fx.Node, instead: Callable[..., Any] | None = None) -> None:
        """Adds a node of the ATen graph unchanged, or calls `instead` on the node's arguments."""
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.value)
        if node.op == "placeholder":
            made = self.element(self.arguments, self._argument_count)
            self._argument_count += 1
        elif node.op == "get_attr":
            made = self._attribute(operator.attrgetter(str(node.target))(self._module))
        elif instead:
            made = self.call(instead, *args, **kwargs)
        else:
            made = self._graph.create_node(node.op, node.target, args, kwargs)
        self.define(node, made)

    def call(self, function: Callable[..., Any], /, *args: Argument, **kwargs: Argument) -> fx.Node:
        return self._graph.call_function(operator.call, (self._attribute(function), *args), kwargs)

    def element(self, sequence: fx.Node, position: int) -> fx.Node:
        return self._graph.call_function(operator.getitem, (sequence, position))

    def item(self, tensor: fx.Node) -> fx.Node:
        return self._graph.call_method("item", (tensor,))

    def define(self, node: fx.Node, value: Argument) -> None:
        self._values[node] = value
        example = nodes.example(node)
        if isinstance(example, nodes.SYMBOLIC):
            self._offer(example, lambda: value)
        elif isinstance(example, torch.Tensor) and example.layout == torch.strided:
            read = self._graph.call_method
            for query in ("size", "stride"):
                for dim, size in enumerate(getattr(example, query)()):
                    self._offer(size, functools.partial(read, query, (value, dim)))
            self._offer(example.storage_offset(), lambda: read("storage_offset", (value,)))

    def value(self, node: fx.Node) -> Argument:
        """Views and arithmetic are added here, when something first needs them.

        Arithmetic is replayed as it was written, not from its formula, which SymPy reorders.
        """
        if node not in self._values:
            example = nodes.example(node)
            if isinstance(example, int | float):
                return example
            if isinstance(example, nodes.SYMBOLIC) and nodes.is_size_query(node):
                return self.evaluate(example.node.expr)
            self.run(node)
        return self._values[node]

    def can_read(self, expr: sympy.Expr) -> bool:
        return expr in self._readers

    def evaluate(self, expr: sympy.Expr) -> Argument:
        if expr in self._readers:
            return self._readers[expr]()
        if expr in self._roundings:
            return self.value(self._roundings[expr])
        if expr.is_Integer:
            return int(expr)
        parts = {part: sympy.Dummy(integer=part.is_integer) for part in self._parts_at_hand(expr)}
        formula = _Formula(list(parts.values()), expr.xreplace(parts))
        return self.call(formula, *map(self.evaluate, parts))

    def _parts_at_hand(self, expr: sympy.Expr) -> Iterator[sympy.Expr]:
        for part in expr.args:
            if part in self._readers or part in self._roundings:
                yield part
            else:
                yield from self._parts_at_hand(part)
        if expr.is_Symbol:
            raise InternalError(f"nothing in the graph gives the size {expr}")

    def finish(self) -> Callable[[list[Any]], Any]:
        for node in list(self.arguments.users):
            if not node.users and node.target is operator.getitem:
                self._graph.erase_node(node)
        code = self._graph.python_code("self")
        return _Function(code.src, code.globals, self._attributes)

    def _attribute(self, value: object) -> fx.Node:
        name = f"held_{len(self._attributes)}"
        self._attributes[name] = value
        return self._graph.create_node("get_attr", name)

    def _offer(self, number: object, read: Callable[[], Argument]) -> None:
        if isinstance(number, nodes.SYMBOLIC) and not number.node.expr.is_number:
            self._readers.setdefault(number.node.expr, read)
