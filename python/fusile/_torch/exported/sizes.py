"""The sizes of an exported program, and conditions on them, computed without Python."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy

from fusile._core import Builder, Cond, Size
from fusile._torch.exported.tracing import Traced
from fusile._torch.lowering import Unsupported
from fusile._torch.symbols import Shapes, Symbols, functions, is_folded

# The product of a float and a size is exact if the float's numerator is below this.
_LARGEST_EXACT_FACTOR = 2**21
_RELATIONS = {sympy.Eq: "==", sympy.Ne: "!="}


class DependsOnData(Unsupported):
    def __init__(self, symbol: sympy.Symbol) -> None:
        super().__init__("it has a size that depends on data")
        self.symbol = symbol


class MayOverflow(Unsupported):
    """The arithmetic might exceed 64 bits. A file's integers would overflow, unlike Python's."""


class DeclaredSymbols(Symbols):
    """Every symbol is an input's extent or an integer input, and so has at most 31 bits."""

    def __init__(self, builder: Builder, shapes: Callable[[], Shapes], traced: Traced) -> None:
        super().__init__(builder, shapes)
        self._names = traced.names
        self._env = traced.env

    def known(self, expr: sympy.Expr) -> Size | None:
        return self.of(expr) if expr.free_symbols <= self._known.keys() else None

    def of(self, expr: sympy.Expr) -> Size:
        return self._convert(expr, None)

    def check_fit(self, *exprs: sympy.Expr) -> None:
        for expr in exprs:
            if expr.free_symbols <= self._names.keys() and self._largest(expr) >= 2**63:
                raise MayOverflow(f"{self._spelled(expr)} may not fit 64 bits. Bound its sizes")

    def define(self, expr: sympy.Expr, size: Size, label: str) -> None:
        """Declares that the extent `label` equals `expr`: a symbol, or `step * symbol + offset`."""
        (symbol,) = expr.free_symbols
        if symbol in self._known:
            wanted, values = f"{self._spelled(expr)}, which is {{}}", [size, self.of(expr)]
        else:
            step, offset = (int(expr.coeff(symbol, power)) for power in (1, 0))
            self._known[symbol] = (size - offset) // step
            wanted, values = f"of the form {self._spelled(expr, 'n')}", [size]
        if self.of(expr) != size:
            message = f"{_literal(label)} is {{}}, but must be {wanted}."
            self._b.require(Cond.equal(size, self.of(expr)), message, values)

    def require(self, guard: Any) -> None:
        if isinstance(guard, sympy.And):
            for part in guard.args:
                self.require(part)
            return
        cond = self._condition(guard)
        symbols = sorted(guard.free_symbols, key=self._names.__getitem__)
        values = " and ".join(f"{_literal(self._names[symbol])} is {{}}" for symbol in symbols)
        message = f"the model was exported for {self._spelled(guard)}, but {values}."
        self._b.require(cond, message, [self.of(symbol) for symbol in symbols])

    def require_unsqueezed(self, extent: sympy.Expr) -> None:
        message = (
            f"{self._spelled(extent)} is 1, so `squeeze` would drop an axis that the model was "
            "exported with. Have the model squeeze only its fixed axes."
        )
        self._b.require(~Cond.equal(self.of(extent), 1), message)

    def truth(self, guard: Any) -> Size:
        """1 where the guard holds, and 0 elsewhere."""
        if guard in (sympy.true, sympy.false):
            return Size(int(bool(guard)))
        if isinstance(guard, sympy.And | sympy.Or):
            fold = Size.min if isinstance(guard, sympy.And) else Size.max
            return functools.reduce(fold, map(self.truth, guard.args))
        if isinstance(guard, sympy.Not):
            return 1 - self.truth(guard.args[0])
        a, b = self._sides(guard)
        if isinstance(guard, sympy.Eq | sympy.Ne):
            differs = Size.min(Size.max(a - b, b - a), 1)
            return differs if isinstance(guard, sympy.Ne) else 1 - differs
        return Size.min(Size.max(b - a + 1, 0), 1)

    def _condition(self, guard: Any) -> Cond:
        if not isinstance(guard, sympy.Rel):
            return Cond.equal(self.truth(guard), 1)
        if isinstance(guard, sympy.Eq | sympy.Ne):
            equal = Cond.equal(*self._sides(guard))
            return equal if isinstance(guard, sympy.Eq) else ~equal
        return Cond.at_most(*self._sides(guard))

    def _sides(self, relation: Any) -> tuple[Size, Size]:
        """The two sides of an equation, or of an inequality once it is written as `a <= b`."""
        if not isinstance(relation, sympy.Rel):
            raise self._refusal(relation)
        is_equation = isinstance(relation, sympy.Eq | sympy.Ne)
        sides = relation.args if is_equation else (relation.lts, relation.gts)
        (a, a_over), (b, b_over) = map(self._fraction, sides)
        return a * b_over + int(isinstance(relation, sympy.Lt | sympy.Gt)), b * a_over

    def _make(self, expr: sympy.Expr, env: Any) -> Size:
        if expr.is_Symbol:
            raise DependsOnData(expr)
        if is_folded(expr):
            if not self._is_exact(expr):
                self.check_fit(*expr.args, expr)
            return self._from_parts(expr, env)
        if isinstance(expr, sympy.Abs):
            return Size.max(self.of(expr.args[0]), -self.of(expr.args[0]))
        if isinstance(expr, functions.PowByNatural) and expr.args[1].is_Integer:
            return math.prod([self.of(expr.args[0])] * int(expr.args[1]), start=Size(1))
        if isinstance(expr, functions.FloorToInt | sympy.floor):
            number, over = self._fraction(expr.args[0])
            return number // over
        if isinstance(expr, functions.CeilToInt | sympy.ceiling):
            number, over = self._fraction(expr.args[0])
            return -(-number // over)
        if isinstance(expr, functions.TruncToInt):
            number, over = self._fraction(expr.args[0])
            return Size.max(number, 0) // over - Size.max(-number, 0) // over
        raise self._refusal(expr)

    def _fraction(self, expr: sympy.Expr) -> tuple[Size, int]:
        """`expr` as a numerator and a positive denominator, provided that float arithmetic would
        round to the same integer."""
        if expr.is_Number and not expr.is_Integer:
            exact = Fraction(str(sympy.Rational(expr))) if expr.is_finite else None
            if (
                exact is None
                or max(abs(exact.numerator), exact.denominator) > _LARGEST_EXACT_FACTOR
            ):
                raise self._refusal(expr)
            return Size(exact.numerator), exact.denominator
        if isinstance(expr, functions.ToFloat):
            return self._fraction(expr.args[0])
        if expr.is_integer:
            self.check_fit(expr)
            return self.of(expr), 1
        is_quotient = isinstance(expr, functions.IntTrueDiv | functions.FloatTrueDiv)
        if not (is_quotient or expr.is_Add or expr.is_Mul):
            raise self._refusal(expr)
        parts = [*map(self._fraction, expr.args)]
        # A rounded quotient may miss an integer once it is multiplied, or added to another.
        rounded = sum(over.bit_count() > 1 for _, over in parts)
        if rounded > (0 if expr.is_Mul else 1):
            raise self._refusal(expr)
        (number, over), *rest = parts
        for other, other_over in rest:
            if not is_quotient:
                number = number * other if expr.is_Mul else number * other_over + other * over
                over *= other_over
            elif (divisor := other.constant) is not None and divisor > 0:
                number, over = number * other_over, over * divisor
            else:
                raise self._refusal(expr)
        return number, over

    def _declared_bound(self, expr: sympy.Expr) -> float:
        bounds = self._env.bound_sympy(expr)
        return float(max(abs(bounds.lower), abs(bounds.upper)))

    def _refusal(self, expr: Any) -> Unsupported:
        if unknown := expr.free_symbols - self._known.keys():
            return DependsOnData(min(unknown, key=str))
        return Unsupported(
            f"it has a size that integers cannot compute, from {self._spelled(expr)}"
        )

    def _spelled(self, expr: Any, name: str | None = None) -> str:
        names = {s: sympy.Symbol(name or self._names.get(s, str(s))) for s in expr.free_symbols}
        with sympy.evaluate(False):
            sides = [str(side.xreplace(names)) for side in expr.args]
            text = str(expr.xreplace(names))
        relation = _RELATIONS.get(type(expr))
        return _literal(f" {relation} ".join(sides) if relation else text)


def _literal(text: str) -> str:
    """Keeps braces in `text` from being read as a message's placeholders."""
    return text.replace("{", "(").replace("}", ")")
