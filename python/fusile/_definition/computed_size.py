"""Sizes that symbolic integers cannot express, such as those computed through floats.

Such a size is a hidden argument. Before each call, a small separate program computes it on the
host, with the same ops and the same compiler as for tensor data.
"""

from collections.abc import Sequence
from typing import Any

from fusile._core import DType, Program, evaluate_sizes
from fusile._definition import arrays
from fusile._definition.recording import ComputedSize, Recording
from fusile._definition.values import Scalar, Val


def _dependencies(recording: Recording, scalar: Val) -> list[Val]:
    """`scalar` and all the values that it depends on, in topological order."""
    needed, pending = set(), [scalar]
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            if step := recording.scalar_steps.get(value):
                pending += [a for a in (*step.args, *step.kwargs.values()) if isinstance(a, Val)]
    return sorted(needed, key=lambda value: value.index)


def computed_size(recording: Recording, scalar: Scalar) -> ComputedSize:
    sources: list[Val] = []  # the sizes and scalar inputs that it depends on
    own = Recording()
    own.ops = type(recording.ops)(own)
    copies: dict[Val, Val] = {}

    def copy_of(argument: Any) -> Any:
        return copies[argument] if isinstance(argument, Val) else argument

    with own.statement(recording.context):
        for value in _dependencies(recording, scalar):
            if step := recording.scalar_steps.get(value):
                keywords = {key: copy_of(argument) for key, argument in step.kwargs.items()}
                copies[value] = step.method(own.ops, *map(copy_of, step.args), **keywords)
            elif value._size is not None and value._size.constant is not None:
                copies[value] = own.ops._constant(value._size.constant, value._dtype)
            else:
                copies[value] = own.ops._scalar_input(value.dtype())
                sources.append(value)
        own.builder.output(own.ops._node(copies[scalar], DType.I64))
    program = Program(own.builder)

    def compute(arguments: Sequence[Any], numbers: Sequence[Sequence[int]]) -> int:
        operands: list[Any] = []
        for source in sources:
            if source._size is None:
                operands += arguments[recording.slots_of(source)]
            else:
                operands += evaluate_sizes(recording.builder, numbers, [source._size])
        return int(program(operands, "cpu")[0])

    return ComputedSize(recording.builder.integer_input(), recording.new_slot(), compute)


def fill_in(recording: Recording, arguments: list[Any]) -> None:
    """Puts each computed size in its slot. The other arguments must have been checked."""
    numbers: list[Sequence[int]] = [[]] * len(arguments)
    for value, slot in recording.slots.items():
        if value.is_tensor():
            numbers[slot] = arrays.known(arguments[slot]).shape
        elif value._size is not None:
            numbers[slot] = [int(arguments[slot])]
    for size in recording.computed_sizes.values():  # each may depend on those before it
        arguments[size.slot] = size.value(arguments, numbers)
        numbers[size.slot] = [arguments[size.slot]]
