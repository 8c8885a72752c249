"""PyTorch's symbolic integers as Sizes. Nothing here adds a guard to Dynamo's.

Python's integers are unbounded, and Sizes wrap at 64 bits. That is harmless in a sum or product
whose result fits. Any other operation stays in Python unless its operands are sure to fit.
"""

import abc
import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile._core import Builder, Cond, Size
from fusile._torch import internals
from fusile._torch.host import Argument, Host
from fusile._torch.tensor import CORE_DTYPES, SizeLike, Value

functions = internals.size_functions()

_FOLDS: dict[type, Callable[[Size, Size], Size]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Min: Size.min,
    sympy.Max: Size.max,
    sympy.Mod: operator.mod,
    functions.Min: Size.min,
    functions.Max: Size.max,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
}

# PyTorch represents "no bound" by values near 2**63, which would overflow in proofs.
_LARGEST_USEFUL_BOUND = 2**31
_MOST_ELEMENTS = 2**44  # in a tensor

# For each shape in a graph, how often each symbol is one of its extents.
Shapes = list[Counter[sympy.Expr]]


def _symbolic(extents: Iterable[object]) -> list[torch.SymInt]:
    return [extent for extent in extents if isinstance(extent, torch.SymInt)]


def shapes_of(tensors: Iterable[torch.Tensor]) -> Shapes:
    shapes: set[tuple[Any, ...]] = {
        tuple(extent.node.expr for extent in _symbolic(tensor.shape))
        for tensor in tensors
        if not tensor.is_nested
    }
    return [Counter(shape) for shape in shapes]


class Symbols(abc.ABC):
    """Knows which Size each of PyTorch's symbols has in one Builder."""

    def __init__(self, builder: Builder, shapes: Callable[[], Shapes]) -> None:
        self._b = builder
        self._shapes = shapes
        self._known: dict[sympy.Expr, Size] = {}

    def size(self, number: int | torch.SymInt) -> SizeLike:
        if isinstance(number, int):
            return number
        size = self._convert(number.node.expr, number.node.shape_env)
        return size if size.constant is None else size.constant

    def shape(self, extents: Iterable[int | torch.SymInt]) -> list[SizeLike]:
        return [1 if _is_one(extent) else self.size(extent) for extent in extents]

    @abc.abstractmethod
    def _make(self, expr: sympy.Expr, env: Any) -> Size:
        """The Size of an expression that has none yet. `env` is PyTorch's ShapeEnv, or None."""

    def _convert(self, expr: sympy.Expr, env: Any) -> Size:
        if expr.is_Integer:
            return Size(int(expr))
        if expr not in self._known:
            self._known[expr] = self._make(expr, env)
        return self._known[expr]

    def _from_parts(self, expr: sympy.Expr, env: Any) -> Size:
        parts = [expr.base] * int(expr.exp) if expr.is_Pow else expr.args
        fold = operator.mul if expr.is_Pow else _FOLDS[type(expr)]
        return functools.reduce(fold, [self._convert(part, env) for part in parts])

    def _is_exact(self, expr: sympy.Expr) -> bool:
        """Whether wrapping at 64 bits is harmless in the outermost operation."""
        if expr.is_Pow:
            return True
        if expr.is_Add or expr.is_Mul:
            return all(abs(part) < _MOST_ELEMENTS for part in expr.args if part.is_Integer)
        return all(self._largest(part) < 2**63 for part in expr.args)

    def _largest(self, expr: sympy.Expr) -> float:
        """A bound on its magnitude."""
        coefficient, rest = expr.as_coeff_Mul()
        factors = Counter(rest.as_powers_dict())
        if rest == 1:
            return abs(int(coefficient))
        if any(factors <= shape for shape in self._shapes()):
            return min(abs(int(coefficient)) * _MOST_ELEMENTS, self._declared_bound(expr))
        if type(expr) not in _FOLDS:
            return self._declared_bound(expr)
        by_parts = (math.prod if expr.is_Mul else sum)(map(self._largest, expr.args))
        return min(by_parts, self._declared_bound(expr))

    def _declared_bound(self, expr: sympy.Expr) -> float:
        """A Python int that is not an extent has no bound, unless a subclass knows its range."""
        return math.inf


def is_folded(expr: sympy.Expr) -> bool:
    """Whether Size supports the expression's outermost operation."""
    if expr.is_Pow:
        return bool(expr.exp.is_Integer and expr.exp > 0 and expr.base.is_integer)
    return type(expr) in _FOLDS and all(part.is_integer for part in expr.args)


class HostSymbols(Symbols):
    """Makes a region's arguments. The host function computes what Sizes cannot express."""

    def __init__(self, builder: Builder, host: Host, shapes: Callable[[], Shapes]) -> None:
        super().__init__(builder, shapes)
        self.arguments: list[Argument] = []
        self._host = host

    def tensor_input(self, argument: Argument, example: torch.Tensor) -> Value:
        """A symbol that has no Size yet is bound to the first extent that equals it."""
        extents: list[Any] = list(example.shape)
        new = {
            dim: extent
            for dim, extent in enumerate(extents)
            if isinstance(extent, torch.SymInt)
            and extent.node.expr.is_Symbol
            and extent.node.expr not in self._known
            and not _is_one(extent)
        }
        shape = [None if d in new else self.shape([e])[0] for d, e in enumerate(example.shape)]
        value = self._b.input(CORE_DTYPES[example.dtype], shape)
        self.arguments.append(argument)
        for dim, extent in new.items():
            self._bind(extent.node.expr, self._b.shape(value)[dim], extent.node.shape_env)
        return value

    def integer_input(self, argument: Argument) -> Size:
        self.arguments.append(argument)
        return self._b.integer_input()

    def real_input(self, argument: Argument) -> Value:
        self.arguments.append(argument)
        return self._b.real_input()

    def _make(self, expr: sympy.Expr, env: Any) -> Size:
        if self._follows_from_parts(expr):
            return self._from_parts(expr, env)
        self._bind(expr, self.integer_input(self._host.evaluate(expr)), env)
        return self._known[expr]

    def _follows_from_parts(self, expr: sympy.Expr) -> bool:
        if self._host.can_read(expr) and not all(map(self._host.can_read, expr.free_symbols)):
            return False  # a backward graph may be passed a product but not its factors
        return is_folded(expr) and self._is_exact(expr)

    def _bind(self, expr: sympy.Expr, size: Size, env: Any) -> None:
        """Turns Dynamo's guards into requirements, so that the compiler can rely on them."""
        known = self._known.setdefault(expr, size)
        if known != size:
            self._b.require(
                Cond.equal(size, known), "{} and {} were traced as equal.", [size, known]
            )
        elif env and (bounds := env.var_to_range.get(expr)):
            message = "{} is outside the range that was traced."
            if abs(bounds.lower) < _LARGEST_USEFUL_BOUND:
                self._b.require(Cond.at_most(int(bounds.lower), size), message, [size])
            if abs(bounds.upper) < _LARGEST_USEFUL_BOUND:
                self._b.require(Cond.at_most(size, int(bounds.upper)), message, [size])


def _is_one(extent: int | torch.SymInt) -> bool:
    """An extent such as `n // 2` broadcasts if a guard fixes it at 1."""
    if isinstance(extent, int):
        return extent == 1
    return bool(extent.node.hint == 1) and statically_known_true(extent == 1)
