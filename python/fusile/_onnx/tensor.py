"""A value of the graph with operators, so that ops read like their formulas."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from fusile._core import Builder, DType, Op, Size, Value

Operand: TypeAlias = "Tensor | float"
Sizes: TypeAlias = Sequence[Size | int]


class Graph(Protocol):
    """What a tensor needs of the context that it was made in."""

    b: Builder

    def constant(self, dtype: DType, number: float) -> "Tensor": ...
    def index(self, shape: Sizes, value: Size | int) -> "Tensor": ...
    def concat(self, pieces: Sequence["Tensor"], dim: int) -> "Tensor": ...
    def map(self, op: Op, operands: Sequence["Tensor"]) -> "Tensor": ...


class Tensor:
    __slots__ = ("c", "dtype", "shape", "value")

    def __init__(self, c: Graph, value: Value) -> None:
        self.c, self.value = c, value
        self.shape, self.dtype = c.b.shape(value), c.b.dtype(value)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.category == "float"

    def axis(self, dim: int, added: int = 0) -> int:
        """Makes `dim` non-negative, for this tensor's rank plus `added`."""
        rank = self.rank + added
        if not -rank <= dim < rank:
            raise IndexError(f"there is no axis {dim} at rank {rank}")
        return dim % rank

    def apply(self, method: Callable[..., Value], *arguments: Any) -> "Tensor":
        """Calls a method of the Builder on this tensor."""
        plain = [each.value if isinstance(each, Tensor) else each for each in arguments]
        return Tensor(self.c, method(self.c.b, self.value, *plain))

    def to(self, dtype: DType) -> "Tensor":
        return self if dtype is self.dtype else self.apply(Builder.cast, dtype)

    def wide(self) -> "Tensor":
        """In float32, if it is a narrower float."""
        return self.to(DType.F32) if self.is_float and self.dtype.bytes < 4 else self

    def like(self, number: Operand) -> "Tensor":
        return number if isinstance(number, Tensor) else self.c.constant(self.dtype, number)

    def reshape(self, shape: Sizes) -> "Tensor":
        return self.apply(Builder.reshape, shape)

    def permute(self, *order: int) -> "Tensor":
        return self.apply(Builder.permute, order)

    def swap_last_axes(self) -> "Tensor":
        return self.permute(*range(self.rank - 2), self.rank - 1, self.rank - 2)

    def unsqueeze(self, dim: int) -> "Tensor":
        return self.apply(Builder.unsqueeze, dim)

    def select(self, dim: int, position: Size | int) -> "Tensor":
        return self.apply(Builder.select, dim, position)

    def narrow(self, dim: int, start: Size | int, length: Size | int) -> "Tensor":
        return self.apply(Builder.narrow, dim, start, length)

    def along(self, dim: int, rank: int) -> "Tensor":
        """A vector as axis `dim` of a tensor of that rank, for broadcasting."""
        return self.reshape([-1 if i == dim % rank else 1 for i in range(rank)])

    def reduce(self, op: Op, dims: Sequence[int], keepdim: bool = False) -> "Tensor":
        return Tensor(self.c, self.c.b.reduce(op, self.value, dims, keepdim))

    def map(self, op: Op, *others: Operand) -> "Tensor":
        return self.c.map(op, [self, *map(self.like, others)])

    def where(self, chosen: Operand, otherwise: Operand) -> "Tensor":
        model = chosen if isinstance(chosen, Tensor) else otherwise
        assert isinstance(model, Tensor)
        return self.c.map(Op.Where, [self, model.like(chosen), model.like(otherwise)])

    def clamp(self, least: Operand, most: Operand) -> "Tensor":
        return self.map(Op.Max, least).map(Op.Min, most)

    def eq(self, other: Operand) -> "Tensor":
        return self.map(Op.Eq, other)

    def __neg__(self) -> "Tensor":
        return self.map(Op.Neg)

    def __abs__(self) -> "Tensor":
        return self.map(Op.Abs)

    def __invert__(self) -> "Tensor":
        return self.map(Op.BitNot)

    def __add__(self, other: Operand) -> "Tensor":
        return self.map(Op.Add, other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.map(Op.Sub, other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Tensor":
        return self.map(Op.Mul, other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.map(Op.Div, other)

    def __and__(self, other: Operand) -> "Tensor":
        return self.map(Op.BitAnd, other)

    def __or__(self, other: Operand) -> "Tensor":
        return self.map(Op.BitOr, other)

    def __lt__(self, other: Operand) -> "Tensor":
        return self.map(Op.Lt, other)

    def __le__(self, other: Operand) -> "Tensor":
        return self.map(Op.Le, other)

    def __gt__(self, other: Operand) -> "Tensor":
        return self.like(other) < self

    def __ge__(self, other: Operand) -> "Tensor":
        return self.like(other) <= self
