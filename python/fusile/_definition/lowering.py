"""What all recorded calls share: checking their arguments, and turning them into graph nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fusile._core import Builder, Cond, DType, Error, Op, Size, Value, axis
from fusile._definition import datatype, pairs
from fusile._definition.computed_size import computed_size
from fusile._definition.datatype import DataType
from fusile._definition.recording import Recording, Step, spell
from fusile._definition.values import (
    Extent,
    Extents,
    Number,
    Operand,
    Real,
    Scalar,
    Tensor,
    Val,
    is_complex,
)

_Val = TypeVar("_Val", bound=Val)


def _unless_one(extent: Size) -> Size:
    """0 where the extent is 1, and 1 elsewhere."""
    return Size.min(Size.max(extent - 1, 1 - extent), 1)


class Lowering:
    _path = "fd.ops"  # where a script finds the methods of this class

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @property
    def _builder(self) -> Builder:
        return self._recording.builder

    def _error(self, message: str) -> Error:
        return Error(f"{self._recording.context}: {message}")

    def _wrong_type(self, argument: object, wanted: str) -> TypeError:
        return TypeError(f"{self._recording.context}: expected {wanted}, not {spell(argument)}.")

    # Arguments.

    def _type(self, dtype: DataType) -> DType:
        return datatype.to_core(dtype, self._recording.context)

    def _val(self, operand: Operand) -> Val:
        if isinstance(operand, Val):
            return operand
        if not isinstance(operand, Number):
            raise self._wrong_type(operand, "a Tensor, a Scalar or a number")
        if isinstance(operand, complex):
            return self._complex_constant(operand, DType.F64)
        return self._constant(operand, self._type(datatype.of_number(operand)))

    def _single(self, operand: Operand) -> Val:
        val = self._val(operand)
        if val.ndim:
            raise self._error(f"{val._name} has {val.ndim} axes, where one number is needed.")
        return val

    def _node(self, operand: Operand, dtype: DType | None = None) -> Value:
        val = self._val(operand)
        return val._node if dtype in (None, val._dtype) else self._builder.cast(val._node, dtype)

    def _list(self, items: Sequence[object], wanted: str) -> None:
        if not isinstance(items, list | tuple):
            raise self._wrong_type(items, f"a list of {wanted}")

    def _extent(self, extent: Extent) -> Size:
        if isinstance(extent, int) and datatype.fits(extent, DType.I64):
            return Size(extent)
        if not isinstance(extent, Val):
            raise self._wrong_type(extent, "a 64-bit integer or an integer Scalar")
        if extent._size is not None:
            return extent._size
        if not isinstance(extent, Scalar):
            raise self._error(
                f"{extent._name} cannot serve as a size, since it is a Tensor. Make sizes from "
                "constants, scalar inputs and extents."
            )
        if not datatype.is_integer(extent._dtype):
            raise self._error(
                f"{extent._name} cannot serve as a size, since it is {extent.dtype()}. "
                "Cast it to DataType.Int."
            )
        computed = self._recording.computed_sizes
        if extent not in computed:
            computed[extent] = computed_size(self._recording, extent)
        return computed[extent].size

    def _extents(self, extents: Extents) -> list[Size]:
        self._list(extents, "integers and integer Scalars")
        return [self._extent(extent) for extent in extents]

    def _dim(self, dim: int, rank: int) -> int:
        if not isinstance(dim, int):
            raise self._wrong_type(dim, "an int for the axis")
        if not -rank <= dim < rank:
            remedy = f"Name one from {-rank} to {rank - 1}." if rank else "It has no axes."
            raise self._error(f"axis {dim} is out of range for a tensor of rank {rank}. {remedy}")
        return dim % rank

    def _dims(self, dims: Sequence[int], rank: int) -> list[int]:
        self._list(dims, "axes")
        wrapped = [self._dim(dim, rank) for dim in dims]
        if len(set(wrapped)) < len(wrapped):
            raise self._error(f"the axes {dims} hold a repeat. Name each once.")
        return wrapped

    def _one_for_each_axis(self, name: str, entries: Sequence[object], rank: int) -> None:
        self._list(entries, f"entries for {name}")
        if len(entries) != rank:
            raise self._error(
                f"{name} has {len(entries)} entries, but the tensor has {rank} axes. "
                "Give one for each axis."
            )

    def _memory_order(self, stride_order: Sequence[int], rank: int) -> list[int]:
        """The axes slowest first, from each axis's place counted from the fastest."""
        self._one_for_each_axis("stride_order", stride_order, rank)
        places = self._dims(stride_order, rank)
        return sorted(range(rank), key=places.__getitem__, reverse=True)

    # Results.

    def _tensor(self, node: Value, order: Sequence[int] = ()) -> Tensor:
        return Tensor(self._recording, node, order)

    def _constant(self, number: Real, dtype: DType) -> Scalar:
        if isinstance(number, int) and not -(2**63) <= number < 2**64:
            raise self._error(f"{number} does not fit 64 bits. Write it as a float.")
        scalar = Scalar(self._recording, self._builder.constant(dtype, number))
        scalar._is_symbolic = False
        if not datatype.is_integer(dtype):
            scalar._constant = bool(number) if dtype is DType.Bool else number
        elif number % 1 == 0 and datatype.fits(int(number), dtype) and number < 2**63:
            scalar._size, scalar._constant = Size(int(number)), int(number)
        self._recording.scalar_steps[scalar] = Step(Lowering._constant, (number, dtype), {})
        return scalar

    def _sized(self, size: Size, dtype: DType = DType.I64) -> Scalar:
        if size.constant is not None:
            return self._constant(size.constant, dtype)
        node = self._builder.cast(self._builder.index([], size), dtype)
        return Scalar(self._recording, node, size)

    def _also_sized(self, result: Val, size: Size) -> Scalar:
        """Lets shapes use `result` as `size`. As data it still wraps in its type, unlike a size."""
        if size.constant is not None:
            return self._constant(size.constant, result._dtype)
        return Scalar(self._recording, result._node, size)

    def _scalar_input(self, kind: DataType) -> Scalar:
        if is_complex(kind):
            part = datatype.from_core(datatype.PARTS[kind])
            real, imaginary = self._scalar_input(part), self._scalar_input(part)
            self._recording.complex_inputs[real] = [real._node, imaginary._node]
            return self._joined(real, imaginary)
        builder, dtype = self._builder, self._type(kind)
        if datatype.is_float(dtype):
            return Scalar(self._recording, builder.cast(builder.real_input(), dtype))
        size = builder.integer_input()
        if dtype is DType.Bool:
            return Scalar(self._recording, builder.cast(builder.index([], size), dtype))
        return self._sized(size, dtype)

    def _like(self, node: Value, *operands: Operand) -> Val:
        """Wraps an elementwise result. It is a Tensor if any operand is, with the stride order of
        the first operand that has one."""
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        if not tensors:
            return Scalar(self._recording, node)
        rank = self._builder.rank(node)
        return self._tensor(node, next((t._order for t in tensors if len(t._order) == rank), ()))

    def _update(self, target: Val, value: Val) -> None:
        """Writes `value` into the input `target` at the end of each call."""
        recording = self._recording
        if not isinstance(target, Tensor) or target not in recording.slots:
            raise self._error(f"only a tensor input can be written to, and {target._name} is none.")
        if target in recording.updates:
            raise self._error(f"{target._name} is written to already. Give an input one new value.")
        if is_complex(target):
            pairs.update(self._recording, target, value)
        elif is_complex(value):
            raise self._error(f"{target._name} is real, and cannot hold {value.dtype()}. Cast it.")
        else:
            self._builder.update(target._node, self._node(value, target._dtype))
        recording.updates[target] = value

    def _new_stream(self) -> tuple[Value, Value]:
        """A seed and an offset that no other random op has, in this call or another."""
        recording, builder = self._recording, self._builder
        if not recording.seed_and_offset:
            recording.seed_and_offset = [builder.input(DType.I64, []) for _ in range(2)]
            recording.seed_slots = slice(recording.new_slot(), recording.new_slot() + 1)
        seed, first = recording.seed_and_offset
        offset = builder.map(Op.Add, [first, builder.constant(DType.I64, recording.random_ops)])
        recording.random_ops += 1
        return seed, offset

    # Complex values.

    def _on_complex(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Makes a recorded call that has a complex argument."""
        return method(self, *args, **kwargs)

    def _parts(self, operand: Operand, dtype: DType | None = None) -> tuple[Val, Val]:
        """The real and imaginary parts, which have the operand's name and standing."""
        val = self._val(operand)
        nodes = pairs.parts(val, dtype or datatype.widened(val._dtype))
        real, imaginary = (self._like(node, val) for node in nodes)
        for part in (real, imaginary):
            part.index, part._standing = val.index, val._standing
        return real, imaginary

    def _joined(self, real: _Val, imaginary: Val) -> _Val:
        """Turns `real`, which must be a new value, into a complex one."""
        real._imaginary = imaginary._node
        return real

    def _each_part(self, function: Callable[[Val], _Val], val: Val) -> _Val:
        """`function` of a real value, or of both parts of a complex one."""
        return self._joined(*map(function, self._parts(val))) if is_complex(val) else function(val)

    def _converted(self, operand: Operand, dtype: DType) -> Val:
        """Converts to a new value of `dtype`. For a complex value, `dtype` is its parts' type."""
        return self._each_part(lambda v: self._like(self._node(v, dtype), v), self._val(operand))

    def _complex_constant(self, number: Number, dtype: DType) -> Scalar:
        parts = (self._builder.constant(dtype, float(part)) for part in (number.real, number.imag))
        scalar = self._joined(*(Scalar(self._recording, node) for node in parts))
        scalar._is_symbolic = False
        self._recording.scalar_steps[scalar] = Step(Lowering._complex_constant, (number, dtype), {})
        return scalar

    # Elementwise ops.

    def _common(self, *operands: Operand) -> DType:
        return datatype.promote((v._dtype, v._standing) for v in map(self._val, operands))

    def _map(self, op: Op, dtype: DType, *operands: Operand) -> Val:
        """`op` on the operands, each first cast to `dtype`."""
        return self._like(self._builder.map(op, self._nodes(dtype, *operands)), *operands)

    def _nodes(self, dtype: DType, *operands: Operand) -> list[Value]:
        return self._meet([self._node(operand, dtype) for operand in operands])

    # The graph broadcasts only extents that are the constant 1. nvFuser also broadcasts some that
    # turn out to be 1 in a call, such as that of `x[0:1]`. Those are called elastic here.

    def _meet(self, nodes: list[Value]) -> list[Value]:
        """Stretches elastic axes to the extents of the other operands."""
        elastic = self._recording.elastic
        if not elastic:
            return nodes
        shapes = [self._builder.shape(node) for node in nodes]
        for dim in range(-max(map(len, shapes)), 0):
            extents = [s[dim] for s in shapes if len(s) >= -dim and s[dim].constant != 1]
            if len(set(extents)) < 2:
                continue
            if firm := [extent for extent in extents if extent not in elastic]:
                target = firm[0]
            else:
                target = functools.reduce(lambda a, b: b + (a - b) * _unless_one(a), extents)
                elastic.add(target)
            nodes = [self._stretch(node, dim, target) for node in nodes]
        return nodes

    def _stretch(self, node: Value, dim: int, target: Size) -> Value:
        """Gives axis `dim`, counted from the end, the extent `target` if it is elastic."""
        shape = self._builder.shape(node)
        if len(shape) < -dim or shape[dim] == target or shape[dim] not in self._recording.elastic:
            return node
        extent, shape[dim] = shape[dim], target
        self._builder.require(
            Cond.equal((extent - 1) * (extent - target), 0),
            "cannot broadcast an extent of {} to {}. They must be equal, or the first 1.",
            [extent, target],
        )
        index = [axis(i) for i in range(len(shape))]
        index[dim] *= _unless_one(extent)
        return self._builder.view(node, shape, index)
