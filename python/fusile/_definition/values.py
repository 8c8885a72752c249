"""The handles that a definition's calls take and return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from fusile._core import Builder, DType, Size, Value
from fusile._definition import later
from fusile._definition.datatype import PARTS, DataType, Standing, complex_of, from_core

Real: TypeAlias = bool | int | float
Number: TypeAlias = Real | complex


class Owner(Protocol):
    """The definition that a value belongs to."""

    builder: Builder
    ops: Any  # its `fd.ops`


class Val:
    """A Tensor or a Scalar. Its operators record `fd.ops`: `/` is `div`, `%` is `mod`."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the reflected operator
    _standing: Standing
    _size: Size | None = None  # of an integer that is known when a call starts
    _constant: Real | None = None
    _is_symbolic = True
    # Set for a complex value, whose `_node` and `_dtype` are those of its real part.
    _imaginary: Value | None = None

    def __init__(self, recording: Owner, node: Value) -> None:
        self._recording = recording
        self._node = node
        self._dtype: DType = recording.builder.dtype(node)
        self.index = -1
        """Its number in the definition, as `repr(fd)` shows it."""

    def _call(self, op: str, *operands: object) -> Val:
        result: Val = getattr(self._recording.ops, op)(*operands)
        return result

    @property
    def _shape(self) -> list[Size]:
        return self._recording.builder.shape(self._node)

    @property
    def _name(self) -> str:
        return f"{type(self).__name__[0]}{self.index}"

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._recording.builder.rank(self._node)

    def dtype(self) -> DataType:
        """The type of its elements."""
        return from_core(self._dtype) if self._imaginary is None else complex_of(self._dtype)

    def is_tensor(self) -> bool:
        """Whether it is a Tensor, of any rank, and not a Scalar."""
        return isinstance(self, Tensor)

    def is_symbolic(self) -> bool:
        """Whether it has no fixed value: true of all but constant Scalars."""
        return self._is_symbolic

    def size(self, dim: int) -> Scalar:
        """The extent of an axis."""
        result: Scalar = self._recording.ops.size(self, dim)
        return result

    def shape(self) -> Vector:
        """The extents of all axes."""
        result: Vector = self._recording.ops.shape(self)
        return result

    def __repr__(self) -> str:
        return f"{type(self).__name__}(index={self.index}, ndim={self.ndim}, dtype={self.dtype()})"

    def __neg__(self) -> Val:
        return self._call("neg", self)

    def __abs__(self) -> Val:
        return self._call("abs", self)

    def __invert__(self) -> Val:
        return self._call("bitwise_not", self)

    def __add__(self, other: Operand) -> Val:
        return self._call("add", self, other)

    def __radd__(self, other: Number) -> Val:
        return self._call("add", other, self)

    def __sub__(self, other: Operand) -> Val:
        return self._call("sub", self, other)

    def __rsub__(self, other: Number) -> Val:
        return self._call("sub", other, self)

    def __mul__(self, other: Operand) -> Val:
        return self._call("mul", self, other)

    def __rmul__(self, other: Number) -> Val:
        return self._call("mul", other, self)

    def __truediv__(self, other: Operand) -> Val:
        return self._call("div", self, other)

    def __rtruediv__(self, other: Number) -> Val:
        return self._call("div", other, self)

    def __floordiv__(self, other: Operand) -> Val:
        return self._call("floordiv", self, other)

    def __rfloordiv__(self, other: Number) -> Val:
        return self._call("floordiv", other, self)

    def __mod__(self, other: Operand) -> Val:
        return self._call("mod", self, other)

    def __rmod__(self, other: Number) -> Val:
        return self._call("mod", other, self)

    def __pow__(self, other: Operand) -> Val:
        return self._call("pow", self, other)

    def __rpow__(self, other: Number) -> Val:
        return self._call("pow", other, self)

    def __matmul__(self, other: Val) -> Tensor:
        result: Tensor = self._recording.ops.matmul(self, other)
        return result

    def __and__(self, other: Operand) -> Val:
        return self._call("bitwise_and", self, other)

    def __rand__(self, other: Number) -> Val:
        return self._call("bitwise_and", other, self)

    def __or__(self, other: Operand) -> Val:
        return self._call("bitwise_or", self, other)

    def __ror__(self, other: Number) -> Val:
        return self._call("bitwise_or", other, self)

    def __xor__(self, other: Operand) -> Val:
        return self._call("bitwise_xor", self, other)

    def __rxor__(self, other: Number) -> Val:
        return self._call("bitwise_xor", other, self)

    def __lshift__(self, other: Operand) -> Val:
        return self._call("bitwise_left_shift", self, other)

    def __rlshift__(self, other: Number) -> Val:
        return self._call("bitwise_left_shift", other, self)

    def __rshift__(self, other: Operand) -> Val:
        return self._call("bitwise_right_shift", self, other)

    def __rrshift__(self, other: Number) -> Val:
        return self._call("bitwise_right_shift", other, self)

    def __lt__(self, other: Operand) -> Val:
        return self._call("lt", self, other)

    def __le__(self, other: Operand) -> Val:
        return self._call("le", self, other)

    def __gt__(self, other: Operand) -> Val:
        return self._call("gt", self, other)

    def __ge__(self, other: Operand) -> Val:
        return self._call("ge", self, other)

    def _compares_elements(self, other: object) -> bool:
        """True only for a Tensor and a scalar. Otherwise `==` compares handles, as in nvFuser."""
        if isinstance(self, Tensor):
            return isinstance(other, Scalar | Number)
        return isinstance(other, Tensor)

    def __eq__(self, other: Any) -> Any:
        return self._call("eq", self, other) if self._compares_elements(other) else self is other

    def __ne__(self, other: Any) -> Any:
        return (
            self._call("ne", self, other) if self._compares_elements(other) else self is not other
        )

    __hash__ = object.__hash__


class Tensor(Val):
    """A tensor of a definition. It holds no data: `execute` supplies that."""

    split = later.Later("Tensor.split", later.SCHEDULING)
    merge = later.Later("Tensor.merge", later.SCHEDULING)
    reorder = later.Later("Tensor.reorder", later.SCHEDULING)
    axis = later.Later("Tensor.axis", later.SCHEDULING)
    set_device_mesh = later.Later("Tensor.set_device_mesh", later.MULTI_DEVICE)

    def __init__(self, recording: Owner, node: Value, order: Sequence[int] = ()) -> None:
        super().__init__(recording, node)
        self._standing = Standing.TENSOR if self.ndim else Standing.ZERO_D
        self._order = list(order)  # its axes as an output, slowest first; empty for row-major
        self._cast_from: Val | None = None


class Scalar(Val):
    """A number of a definition: a constant, an input, an extent, or arithmetic on those."""

    _standing = Standing.SCALAR

    def __init__(
        self,
        recording: Owner,
        node: Value,
        size: Size | None = None,
        constant: Real | None = None,
    ) -> None:
        super().__init__(recording, node)
        self._size = size
        self._constant = constant


class Vector(list[Scalar]):
    """Integer Scalars, such as a shape. It is a list, with the older dialect's two members too."""

    @property
    def size(self) -> int:
        """Its length."""
        return len(self)

    def at(self, index: int) -> Scalar:
        """The same as `vector[index]`."""
        return self[index]


def is_complex(argument: object) -> bool:
    """Whether it is a complex value, number or type, or a list that holds one."""
    if isinstance(argument, Val):
        return argument._imaginary is not None
    if isinstance(argument, list):
        return any(map(is_complex, argument))
    return isinstance(argument, complex) or (isinstance(argument, DataType) and argument in PARTS)


TensorView = Tensor  # its name in the newer dialect

Operand: TypeAlias = Val | Number
Extent: TypeAlias = Val | int
Extents: TypeAlias = Sequence[Extent]
