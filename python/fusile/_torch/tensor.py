"""A value of a Builder's graph with operators, so that lowerings read like the formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile._core import Builder, DType, Op, Size

SizeLike: TypeAlias = Size | int
Sizes: TypeAlias = Sequence[SizeLike]
Value: TypeAlias = int

CORE_DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.spelling): dtype for dtype in DType}
_TORCH_DTYPES = {core: dtype for dtype, core in CORE_DTYPES.items()}

_P = ParamSpec("_P")


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which eager PyTorch does the arithmetic of one op."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def first_size(extent: int | torch.SymInt) -> int:
    """The extent in the first call, for choices that affect only speed. It adds no guard."""
    return extent if isinstance(extent, int) else int(extent.node.hint or 1)


def memory_order(example: torch.Tensor) -> list[int] | None:
    """The axes, slowest first, of a tensor that is known to have neither gaps nor overlaps."""
    order = [dim for dim, extent in enumerate(example.shape) if statically_known_true(extent == 1)]
    left = [dim for dim in range(example.dim()) if dim not in order]
    step = 1
    while left:
        fits = [dim for dim in left if statically_known_true(example.stride(dim) == step)]
        if not fits:
            return None
        order.insert(0, fits[0])
        left.remove(fits[0])
        step *= example.shape[fits[0]]
    return order


def first_order(example: torch.Tensor) -> list[int]:
    """The axes, slowest first, in the first call. Axes of extent 1 or stride 0 stay in place."""
    sizes, strides = ([first_size(n) for n in each] for each in (example.shape, example.stride()))
    is_moving = [size != 1 and stride != 0 for size, stride in zip(sizes, strides, strict=True)]
    moving = sorted((d for d in range(len(sizes)) if is_moving[d]), key=lambda d: -strides[d])
    return [moving.pop(0) if is_moving[dim] else dim for dim in range(len(sizes))]


class Tensor:
    """The other operand of an operator is converted to this one's type."""

    def __init__(self, b: Builder, value: Value) -> None:
        self.b = b
        self.value = value
        self.dtype = _TORCH_DTYPES[b.dtype(value)]

    @property
    def shape(self) -> list[Size]:
        return self.b.shape(self.value)

    @property
    def rank(self) -> int:
        return self.b.rank(self.value)

    def apply(
        self,
        method: Callable[Concatenate[Builder, Value, _P], Value],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> Tensor:
        return Tensor(self.b, method(self.b, self.value, *args, **kwargs))

    def to(self, dtype: torch.dtype) -> Tensor:
        if dtype == self.dtype:
            return self
        if widened(dtype) not in (dtype, self.dtype):  # eager goes through float32
            return self.to(torch.float32).to(dtype)
        return self.apply(Builder.cast, CORE_DTYPES[dtype])

    def wide(self) -> Tensor:
        return self.to(widened(self.dtype))

    def expand(self, shape: Sizes) -> Tensor:
        return self if self.shape == list(shape) else self.apply(Builder.expand, shape)

    def reshape(self, shape: Sizes) -> Tensor:
        return self if self.shape == list(shape) else self.apply(Builder.reshape, shape)

    def view(self, shape: Sizes, index: Sizes) -> Tensor:
        return self.apply(Builder.view, shape, index)

    def at_least_1d(self) -> Tensor:
        """PyTorch lets dim 0 or -1 name an axis of a 0-d tensor."""
        return self if self.rank else self.reshape([1])

    def fit(self, dtype: torch.dtype, shape: Sizes) -> Tensor:
        """Rounds an op's result to its type, and gives it the shape that was traced."""
        rounded = self.to(dtype)
        if type(rounded) is Number:
            rounded = Tensor(self.b, rounded.value)
        return rounded.expand(shape) if self.rank in (0, len(shape)) else rounded.reshape(shape)

    def map(self, op: Op, *others: Operand) -> Tensor:
        operands = [lift(self.b, other, self.dtype).value for other in others]
        return Tensor(self.b, self.b.map(op, [self.value, *operands]))

    def reduce(self, combiner: Op, dims: Sequence[int], keepdim: bool = False) -> Tensor:
        return Tensor(self.b, self.b.reduce(combiner, self.value, dims, keepdim))

    def sum(self, dims: Sequence[int], keepdim: bool = False) -> Tensor:
        return self.reduce(Op.Add, dims, keepdim)

    def mean(self, dims: Sequence[int], keepdim: bool = False) -> Tensor:
        return self.apply(Builder.mean, dims, keepdim)

    def checked(self, holds: Tensor, message: str) -> Tensor:
        return self.apply(Builder.checked, holds.value, message)

    def like(self, other: Operand) -> Tensor:
        return lift(self.b, other, self.dtype)

    def eq(self, other: Operand) -> Tensor:
        return self.map(Op.Eq, other)

    def ne(self, other: Operand) -> Tensor:
        return self.map(Op.Ne, other)

    def __add__(self, other: Operand) -> Tensor:
        return self.map(Op.Add, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.map(Op.Sub, other)

    def __rsub__(self, other: float) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Tensor:
        return self.map(Op.Mul, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.map(Op.Div, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.like(other) / self

    def __neg__(self) -> Tensor:
        return self.map(Op.Neg)

    def __and__(self, other: Operand) -> Tensor:
        return self.map(Op.BitAnd, other)

    def __or__(self, other: Operand) -> Tensor:
        return self.map(Op.BitOr, other)

    def __invert__(self) -> Tensor:
        return self.map(Op.BitNot)

    def __lt__(self, other: Operand) -> Tensor:
        return self.map(Op.Lt, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.map(Op.Le, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.like(other).map(Op.Lt, self)

    def __ge__(self, other: Operand) -> Tensor:
        return self.like(other).map(Op.Le, self)

    __radd__ = __add__
    __rmul__ = __mul__


class Number(Tensor):
    """A Python float whose value comes with each call."""


Operand: TypeAlias = Tensor | Size | float


def lift(b: Builder, operand: Operand, dtype: torch.dtype) -> Tensor:
    if isinstance(operand, Tensor):
        return operand.to(dtype)
    if isinstance(operand, Size):
        return positions(b, [], operand).to(dtype)
    return Tensor(b, b.constant(CORE_DTYPES[dtype], operand))


def positions(b: Builder, shape: Sizes, value: SizeLike) -> Tensor:
    """An int64 tensor of `value`, which may use `axis(i)`."""
    return Tensor(b, b.index(shape, value))


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """One of `a` and `b` must be a Tensor; the first that is gives the type."""
    model = a if isinstance(a, Tensor) else b
    assert isinstance(model, Tensor)
    values = [condition.to(torch.bool).value, model.like(a).value, model.like(b).value]
    return Tensor(model.b, model.b.map(Op.Where, values))
