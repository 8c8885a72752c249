"""The conditions on sizes that a trace assumed."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile._core import Error
from fusile._torch import internals, nodes
from fusile._torch.exported.signature import Fixed, Signature, expr_of

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ONE_EXTENT = re.compile(r"L\S+\.size\(\)\[\d+\] \S+ \d+")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "max": lambda *numbers: functools.reduce(torch.sym_max, numbers),
    "min": lambda *numbers: functools.reduce(torch.sym_min, numbers),
    "float": torch.sym_float,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.trunc": math.trunc,
}


def inherit(program: torch.export.ExportedProgram, signature: Signature) -> list[Any]:
    """Restates the program's guards on our symbols, so that the second trace assumes them too.

    Guards that only say that an extent is not 1 are left out. All others are kept, since they may
    come from a branch in the model.
    """
    graphs = [m.graph for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]
    counts = _counts(graphs, signature.replacements())
    env = signature.mode.shape_env
    from_two = {symbol: symbol + 1 for symbol in signature.may_be_one}

    def always_holds(guard: Any) -> bool:
        return statically_known_true(env.create_symboolnode(guard))

    kept = []
    for source, whole in _read(program, signature):
        # A normal trace does not record `x.shape[0] > 1`. If this trace did, it allowed for an
        # extent of 1, so the guard is real.
        is_deliberate = _ONE_EXTENT.fullmatch(source) is not None
        for guard in _conjuncts([whole]):
            is_special = _rules_out_0_or_1(guard, counts)
            is_restated = is_special and always_holds(guard.xreplace(from_two))
            if (is_deliberate or not is_restated) and not always_holds(guard):
                kept.append(guard)
    for guard in kept:
        if guard.subs(signature.examples()) is sympy.true:
            env.evaluate_expr(guard)
    return kept


def after_tracing(inherited: list[Any], signature: Signature, graph: fx.Graph) -> list[Any]:
    """The guards of both traces. The second ran only ops, and none of the model's branches.

    PyTorch's code for strides records `n != 1` and `n >= 2`, which are left out. An op's own check
    is recorded as `2 <= n`, and a decomposition chooses its formula by `n > 1`, so those are kept.
    """
    counts = _counts([graph], {})
    added = _conjuncts(guard.expr for guard in signature.mode.shape_env.guards)
    of_strides = sympy.Ne | sympy.Ge
    kept = [g for g in added if not (isinstance(g, of_strides) and _rules_out_0_or_1(g, counts))]
    return [guard for guard in dict.fromkeys(inherited + kept) if guard is not sympy.true]


def _read(program: torch.export.ExportedProgram, signature: Signature) -> Iterator[tuple[str, Any]]:
    """Reads the program's guards, except those on strides, since a file chooses its own strides."""
    arguments = signature.by_source()
    for source in internals.guards_as_source(program):
        if ".stride()" in source or ".storage_offset()" in source:
            continue
        try:
            yield source, expr_of(_evaluate(ast.parse(source, mode="eval").body, arguments))
        except (LookupError, SyntaxError):
            raise Error(
                f"the program holds only where {source}, which a file cannot check. "
                "Fix those sizes, or keep the model from testing them."
            ) from None


def _evaluate(node: ast.expr, arguments: dict[str, Any]) -> Any:
    """The text comes from a file, so it is never executed. Raises LookupError for other syntax."""

    def each(parts: Iterable[ast.expr]) -> list[Any]:
        return [_evaluate(part, arguments) for part in parts]

    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=unary, operand=operand):
            return _OPERATORS[type(unary)](*each([operand]))
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
            return _OPERATORS[type(op)](*each([a, b]))
        case ast.BoolOp(op=logic, values=values):
            return functools.reduce(_OPERATORS[type(logic)], each(values))
        case ast.Call(func=function, args=operands):
            return _FUNCTIONS[ast.unparse(function).removeprefix("torch.sym_")](*each(operands))
        case ast.Subscript(value=ast.Call(func=ast.Attribute(value=x, attr="size")), slice=dim):
            return _evaluate(x, arguments).shape[_evaluate(dim, arguments)]
    argument = arguments["_".join(_path(node))]
    return argument.value if isinstance(argument, Fixed) else argument


def _path(node: ast.expr) -> list[str]:
    match node:
        case ast.Name(id="L"):
            return []
        case ast.Subscript(value=base, slice=ast.Constant(value=key)):
            return [*_path(base), str(key)]
        case ast.Attribute(value=base, attr=name):
            return [*_path(base), name]
    raise LookupError


def _counts(graphs: Iterable[fx.Graph], symbols: dict[Any, Any]) -> set[sympy.Expr]:
    """The tensors' symbolic extents and numbers of elements, with these symbols replaced."""
    tensors = (x for graph in graphs for node in graph.nodes for x in nodes.results(node))
    shapes = {tuple(map(expr_of, tensor.shape)) for tensor in tensors}
    products = {math.prod(shape, start=sympy.Integer(1)) for shape in shapes}
    return {n.xreplace(symbols).expand() for n in products.union(*shapes) if n.free_symbols}


def _is_count(expr: sympy.Expr, counts: set[sympy.Expr]) -> bool:
    return expr.expand() in counts or (expr.is_Mul and all(f in counts for f in expr.args))


def _rules_out_0_or_1(guard: Any, counts: set[sympy.Expr]) -> bool:
    """Whether the guard only says that an extent is not 0 or 1. PyTorch tests that to choose
    strides and shortcuts, which our kernels do not need. An op that does need more elements adds
    its own requirement."""

    def is_zero_only_there(expr: sympy.Expr) -> bool:
        return any(_is_count(sign * expr + n, counts) for sign in (1, -1) for n in (0, 1))

    guard = guard.replace(_is_at_least_one, lambda most: most.args[1])
    if not isinstance(guard, sympy.Ne):
        return _asks_for_two(guard, counts)
    left = guard.lhs
    # A comparison of two strides gives a product of such terms.
    factors = sympy.Mul.make_args(sympy.factor_terms(left - guard.rhs))
    return is_zero_only_there(left - guard.rhs) or all(
        factor.is_number or is_zero_only_there(factor) for factor in factors
    )


def _asks_for_two(guard: Any, counts: set[sympy.Expr]) -> bool:
    if not isinstance(guard, sympy.Ge | sympy.Gt | sympy.Le | sympy.Lt):
        return False
    is_strict = isinstance(guard, sympy.Gt | sympy.Lt)
    return _is_count(guard.gts - guard.lts + (1 if is_strict else 2), counts)


def _is_at_least_one(expr: Any) -> bool:
    """A stride has `max(1, n)` for an extent `n`."""
    return type(expr).__name__ == "Max" and len(expr.args) == 2 and bool(expr.args[0] == 1)


def _conjuncts(guards: Iterable[Any]) -> Iterator[Any]:
    for guard in guards:
        if isinstance(guard, sympy.And):
            yield from _conjuncts(guard.args)
        elif isinstance(guard, sympy.Ne) and guard.rhs == 0 and _is_one_modulo(guard.lhs):
            yield sympy.Ne(guard.lhs.args[1], 1)
        else:
            yield guard


def _is_one_modulo(expr: Any) -> bool:
    """A view of `n` elements asks whether `1 % n` is 0."""
    return type(expr).__name__.endswith("Mod") and bool(expr.args[0] == 1)
