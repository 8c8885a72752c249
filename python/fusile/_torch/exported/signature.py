"""An exported program's inputs and outputs, and the ranges of its sizes."""

import itertools
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind

from fusile._core import Error, Extent
from fusile._export.lowered import LARGEST_SIZE, fixed, numbered
from fusile._torch import internals, nodes
from fusile._torch.tensor import first_order

_HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


@dataclass(frozen=True)
class Input:
    """A tensor or an integer that each call passes."""

    name: str
    fake: Any  # on our own symbols
    sizes: list[sympy.Expr]  # a tensor's extents, or the integer itself
    extents: list[Extent]  # their ranges
    order: list[int]  # the axes, slowest first


@dataclass(frozen=True)
class Held:
    """A parameter, a buffer or a constant."""

    name: str
    tensor: torch.Tensor


@dataclass(frozen=True)
class Fixed:
    """An argument such as a flag, whose value is baked into the trace."""

    value: Any


class Signature:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self.mode = internals.new_fake_mode()
        self.names: dict[sympy.Expr, str] = {}  # of our symbols, and of the inputs' extents
        self.may_be_one: list[sympy.Symbol] = []  # extents that the program assumed to be 2 or more
        self._program = program
        self._symbols: dict[sympy.Symbol, tuple[sympy.Symbol, int]] = {}

        placeholders = program.graph.find_nodes(op="placeholder")
        pairs = list(zip(program.graph_signature.input_specs, placeholders, strict=True))
        given = {s.arg.name: nodes.example(n) for s, n in pairs if s.kind == InputKind.USER_INPUT}
        _check_distinct(program, [n for s, n in pairs if s.kind == InputKind.USER_INPUT])
        self._declare_symbols(given)
        self.arguments = [self._argument(spec, nodes.example(node)) for spec, node in pairs]
        self.inputs = [each for each in self.arguments if isinstance(each, Input)]

    def replacements(self) -> dict[sympy.Symbol, sympy.Symbol]:
        """Our symbol for each of the program's."""
        return {theirs: ours for theirs, (ours, _) in self._symbols.items()}

    def examples(self) -> dict[sympy.Symbol, int]:
        """The value that each of our symbols is traced at."""
        return dict(self._symbols.values())

    def by_source(self) -> dict[str, Any]:
        """The user's arguments, under each path that a guard may use, joined by underscores.
        A path that two arguments share, as `x[0]` and `x_0` do, is left out."""
        given = [x.fake if isinstance(x, Input) else x for x in self.arguments]
        given = [x for x in given if not isinstance(x, Held)]
        called = self._program.module_call_graph[0].signature
        names = (called and called.forward_arg_names) or []
        found = [(f"flat_args_{i}", x) for i, x in enumerate(given)]
        paths = internals.leaf_paths(self._program.call_spec.in_spec)
        for (group, key, *rest), x in zip(paths, given, strict=True):
            found.append(("_".join(["args" if group == "0" else "kwargs", key, *rest]), x))
            name = names[int(key)] if group == "0" and int(key) < len(names) else key
            found.append(("_".join([name, *rest]), x))
        last = dict(found)
        shared = {path for path, x in found if last[path] is not x}
        return {path: x for path, x in found if path not in shared}

    def output_names(self) -> list[str]:
        """The names of the graph's results that the program returns, Nones included."""
        paths = internals.leaf_paths(self._program.call_spec.out_spec)
        names = [".".join(path) for path in paths]
        plain = numbered("output", len(names))
        names = [n if n[:1].isidentifier() else p for n, p in zip(names, plain, strict=True)]
        return names if len(set(names)) == len(names) else plain

    def mutation_targets(self) -> list[int | None]:
        """For each result of the graph, the argument whose new value it is. A program has such
        results once it has been made functional."""
        signature = self._program.graph_signature
        positions = {s.target or s.arg.name: i for i, s in enumerate(signature.input_specs)}
        targets: list[int | None] = []
        for spec in signature.output_specs:
            is_mutation = spec.kind.name.endswith("_MUTATION")
            if not is_mutation and spec.kind != OutputKind.USER_OUTPUT:
                raise Error(
                    f"the program has an output of the kind {spec.kind.name}. "
                    "Only programs for inference can be exported."
                )
            targets.append(positions[str(spec.target)] if is_mutation else None)
        return targets

    def _declare_symbols(self, given: dict[str, Any]) -> None:
        """Plain symbols are declared first, so that each is named after an extent that equals it
        rather than one derived from it."""
        sizes = [pair for name, x in given.items() for pair in _labelled_sizes(name, x)]
        sizes = [(label, size) for label, size in sizes if isinstance(size, torch.SymInt)]
        for label, size in sorted(sizes, key=lambda pair: not pair[1].node.expr.is_Symbol):
            expr = size.node.expr
            for symbol in expr.free_symbols - self._symbols.keys():
                here = sympy.Symbol(label)
                solved = sympy.solve(expr - here, symbol) if expr.is_polynomial() else []
                if len(expr.free_symbols) > 1 or len(solved) != 1:
                    raise Error(
                        f"{label} was traced as {expr}, and no input has {symbol} as an extent. "
                        "Give that axis a Dim of its own."
                    )
                example = int(solved[0].subs(here, size.node.hint or 0))
                name = internals.dim_name(size, symbol)
                least, most = self._range(symbol, expr)
                if abs(example) > LARGEST_SIZE:
                    raise Error(f"{label} was traced at {example}. A file's sizes have 31 bits.")
                if label not in given:
                    # PyTorch gives [2, inf) to an extent that was declared with no bounds.
                    is_unbounded = (least, most, name) == (2, LARGEST_SIZE, None)
                    least = 1 if is_unbounded else max(least, 1)
                    example = max(example, 2)  # A trace at 1 would hold only for 1.
                example = min(max(example, least), most)
                ours = internals.new_symbol(self.mode.shape_env, str(symbol), example, least, most)
                self._symbols[symbol] = ours.node.expr, example
                if label not in given and least == 1:
                    self.may_be_one.append(ours.node.expr)
                self.names[ours.node.expr] = name or str(solved[0])
            if expr.free_symbols and (own := self._ours(size).node.expr) not in self.names:
                named = {s: sympy.Symbol(self.names[s]) for s in own.free_symbols}
                is_plain = all(str(s).isidentifier() for s in named.values())
                self.names[own] = str(own.xreplace(named)) if is_plain else label

    def _range(self, symbol: sympy.Symbol, expr: sympy.Expr) -> tuple[int, int]:
        """The range of `symbol` that keeps an input's size `expr` within its declared range."""
        bounds = self._program.range_constraints.get(expr)
        if bounds is None:
            return 0, LARGEST_SIZE
        step, offset = (int(expr.coeff(symbol, power)) for power in (1, 0))
        least, most = (
            int(max(-LARGEST_SIZE, min(b, LARGEST_SIZE))) for b in (bounds.lower, bounds.upper)
        )
        return -((offset - least) // step), min((most - offset) // step, LARGEST_SIZE)

    def _ours(self, size: Any) -> Any:
        if not isinstance(size, torch.SymInt):
            return size
        if (expr := size.node.expr).is_Integer:
            return int(expr)
        ours = expr.xreplace(self.replacements())
        return self.mode.shape_env.create_symintnode(ours, hint=self._example(ours))

    def _extent(self, size: int | torch.SymInt) -> Extent:
        if isinstance(size, int):
            return fixed(size)
        bounds = self.mode.shape_env.bound_sympy(size.node.expr)
        least, most = int(bounds.lower), int(min(bounds.upper, LARGEST_SIZE))
        return Extent(self.names[size.node.expr], least, most, self._example(size.node.expr))

    def _example(self, expr: sympy.Expr) -> int:
        return int(expr.subs(self.examples()))

    def _argument(self, spec: Any, example: Any) -> Input | Held | Fixed:
        name = spec.target or spec.arg.name
        if spec.kind in _HELD:
            holds = self._program.state_dict if name in self._program.state_dict else None
            return Held(name, (holds or self._program.constants)[name])
        if spec.kind != InputKind.USER_INPUT:
            raise Error(f"the program needs {name}, a {spec.kind.name}, which only PyTorch has.")
        if isinstance(example, torch.SymFloat | torch.SymBool):
            raise Error(f"input {name} is a symbolic float or bool. Pass it as a 0-d tensor.")
        if not isinstance(example, torch.Tensor | torch.SymInt):
            return Fixed(example)
        sizes = [self._ours(size) for _, size in _labelled_sizes(name, example)]
        exprs = [expr_of(size) for size in sizes]
        extents = [self._extent(size) for size in sizes]
        if isinstance(example, torch.SymInt):
            return Input(name, sizes[0], exprs, extents, [])
        if not nodes.can_cross(example) or internals.wrapped_tensors(example) is not None:
            kind = f"{example.layout} tensor of {example.dtype} on {example.device}"
            raise Error(f"input {name} is a {kind}. A file takes plain tensors of real numbers.")
        order = first_order(example)  # The program's views may depend on this order.
        with self.mode:
            fake = torch.empty_permuted(sizes, order, dtype=example.dtype, device="cpu")
        return Input(name, fake, exprs, extents, order)


def _check_distinct(program: torch.export.ExportedProgram, inputs: list[fx.Node]) -> None:
    """Given one tensor for two inputs, PyTorch traces a program that reads only one of them."""
    examples = internals.tree_leaves(program.example_inputs)
    pairs = zip(inputs, examples, strict=True) if len(examples) == len(inputs) else ()
    for (a, x), (b, y) in itertools.combinations(pairs, 2):
        if x is y and isinstance(x, torch.Tensor) and not (a.users and b.users):
            raise Error(
                f"inputs {a.name} and {b.name} were traced with the same tensor, so the program "
                "ignores one of them. Trace it with a tensor for each."
            )


def expr_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, nodes.SYMBOLIC) else sympy.sympify(number)


def _labelled_sizes(name: str, example: Any) -> list[tuple[str, Any]]:
    if isinstance(example, torch.Tensor):
        return [(f"{name}.shape[{dim}]", size) for dim, size in enumerate(example.shape)]
    return [(name, example)]
