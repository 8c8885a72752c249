"""The graph that is being built, and what an op may ask about its operands."""

import math
from collections.abc import Sequence
from typing import Any

from fusile._core import Builder, DType, Op, Size, Value, dense_strides
from fusile._onnx import stored, types
from fusile._onnx.guards import Guards
from fusile._onnx.stored import Stored
from fusile._onnx.tensor import Sizes, Tensor

# An op may take the same setting as an attribute in one opset and as an input in another.
Numbers = Tensor | Sequence[int] | Sequence[float]


class NeedsValue(Exception):
    """Raised when an op needs the elements of a tensor that is computed from data."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class Context:
    def __init__(self, is_for_export: bool) -> None:
        self.b = Builder()
        self.guards = Guards(self.b)
        self.is_for_export = is_for_export
        self.weights: list[Stored] = []
        # The values whose elements have 4 bits, though they are typed as bytes.
        self.four_bits: set[Value] = set()
        # The extents along which tensors are joined, such as the length of a cache of keys.
        self.joined: set[Size] = set()
        # These describe the node that is being lowered.
        self.opset = self.output_count = 0
        self._arrays: dict[Value, Any] = {}

    def constant(self, dtype: DType, number: float) -> Tensor:
        return Tensor(self, self.b.constant(dtype, number))

    def index(self, shape: Sizes, value: Size | int) -> Tensor:
        return Tensor(self, self.b.index(shape, value))

    def vector(self, sizes: Sizes) -> Tensor:
        pieces = [self.index([1], size) for size in sizes]
        return self.concat(pieces, 0) if pieces else self.index([0], 0)

    def concat(self, pieces: Sequence[Tensor], dim: int) -> Tensor:
        return Tensor(self, self.b.concat([piece.value for piece in pieces], dim))

    def array(self, array: Any) -> Tensor:
        return self.frozen(stored.from_array(array))

    def frozen(self, tensor: Stored) -> Tensor:
        array = tensor.array
        dtype = types.of_numpy(array.dtype)
        if array.size <= 1:
            made = self.constant(dtype, array.item() if array.size else 0)
            made = made.apply(Builder.expand, array.shape) if array.shape else made
        else:
            strides = [size.constant or 0 for size in dense_strides(array.shape)]
            made = Tensor(self, self.b.weight(dtype, array.shape, strides))
            self.weights.append(tensor)
            self._arrays[made.value] = array
        if tensor.code in types.FOUR_BITS:
            made = nibbles(made.to(types.FOUR_BITS[tensor.code]))
            made = made.narrow(0, 0, math.prod(tensor.shape)).reshape(tensor.shape)
            self.four_bits.add(made.value)
        return made

    def map(self, op: Op, operands: Sequence[Tensor]) -> Tensor:
        return Tensor(self, self.b.map(op, [each.value for each in self.aligned(operands)]))

    def aligned(self, operands: Sequence[Tensor], skipped: int = 0) -> Sequence[Tensor]:
        """Prepares operands for broadcasting, ignoring their last `skipped` axes. ONNX broadcasts a
        dynamic extent whenever it happens to be 1, so such extents are replaced by the constant
        1."""
        shapes = [operand.shape for operand in operands if operand.shape]
        if all(shape == shapes[0] for shape in shapes[1:]):
            return operands
        found = list(operands)
        for dim in range(-1 - skipped, -1 - max(map(len, shapes)), -1):
            growing = [i for i, x in enumerate(found) if x.rank >= -dim and x.shape[dim] != 1]
            extents = [found[i].shape[dim] for i in growing]
            if all(self.guards.are_equal(extents[0], other) for other in extents[1:]):
                continue
            for i in growing:
                if self.guards.are_equal(found[i].shape[dim], 1):
                    found[i] = found[i].narrow(dim, 0, 1)
        return found

    # The elements of small tensors.

    def known(self, tensor: Tensor) -> list[Size | float] | None:
        """The elements, if they depend only on sizes and constants."""
        return self.b.known_elements(tensor.value, self._arrays)

    def is_zero(self, tensor: Tensor) -> bool:
        """Whether every element is known to be zero."""
        if tensor.value in self._arrays:
            return not self._arrays[tensor.value].any()
        return self.known(tensor) == [0]

    def elements(self, given: Numbers) -> list[Size | float]:
        if not isinstance(given, Tensor):
            return [Size(number) if isinstance(number, int) else number for number in given]
        elements = self.b.known_elements(given.value, self._arrays, self.guards.pin)
        if elements is None:
            raise NeedsValue(given)
        return elements

    def sizes(self, given: Numbers) -> list[Size]:
        return [e if isinstance(e, Size) else Size(int(e)) for e in self.elements(given)]

    def integers(self, given: Numbers) -> list[int]:
        return [self.guards.pin(size) for size in self.sizes(given)]

    def reals(self, given: Numbers) -> list[float]:
        return [self.guards.pin(e) if isinstance(e, Size) else e for e in self.elements(given)]


def nibbles(packed: Tensor) -> Tensor:
    """The halves of each byte, low first, along a last axis of twice the length."""
    packed = packed.unsqueeze(-1)
    low = packed & 15 if packed.dtype is DType.U8 else packed.map(Op.Shl, 4).map(Op.Shr, 4)
    both = packed.c.concat([low, packed.map(Op.Shr, 4)], -1)
    return both.reshape([*both.shape[:-2], both.shape[-2] * 2])
