"""How complex inputs and outputs are passed to and from the graph, which has only real types.

A tensor is passed in place, with an extra last axis for the two parts. An input without axes is
passed as two arguments instead, since only numbers and 0-d host tensors can be mixed with tensors
on any device.
"""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._core import DType, Error, Size, Value, dense_strides
from fusile._definition import arrays, layout
from fusile._definition.recording import Recording
from fusile._definition.values import Scalar, Tensor, Val


def parts(value: Val, dtype: DType) -> list[Value]:
    """The real and imaginary parts in `dtype`. A real value's imaginary part is 0."""
    builder, imaginary = value._recording.builder, value._imaginary
    if imaginary is None:
        imaginary = builder.full(value._shape, builder.constant(dtype, 0))
    return [builder.cast(node, dtype) for node in (value._node, imaginary)]


def _interleaved(value: Val, dtype: DType) -> Value:
    builder = value._recording.builder
    return builder.concat([builder.unsqueeze(node, -1) for node in parts(value, dtype)], -1)


def input(
    recording: Recording,
    dtype: DType,
    shape: Sequence[Size | None],
    order: Sequence[int],
    flags: layout.Contiguity,
) -> Tensor:
    builder = recording.builder
    if shape:
        held = [builder.input(dtype, [*shape, 2])]
        layout.require_layout(builder, held[0], [*order, len(shape)], [*flags, True], width=2)
        real, imaginary = (builder.select(held[0], -1, i) for i in range(2))
    else:
        held = real, imaginary = [builder.input(dtype, []) for _ in range(2)]
    tensor = Tensor(recording, real)
    tensor._imaginary = imaginary
    recording.complex_inputs[tensor] = held
    return tensor


def output(value: Val, dtype: DType, order: Sequence[int]) -> None:
    strides = dense_strides([*value._shape, 2], [*(order or range(value.ndim)), value.ndim])
    value._recording.builder.output(_interleaved(value, dtype), strides)


def update(recording: Recording, target: Val, value: Val) -> None:
    dtype = target._dtype
    nodes = [_interleaved(value, dtype)] if target.ndim else parts(value, dtype)
    for held, node in zip(recording.complex_inputs[target], nodes, strict=True):
        recording.builder.update(held, node)


def arguments(recording: Recording, declared: Val, given: Any, number: int) -> list[Any]:
    """The program's arguments for a complex input. The input is checked here, because the program's
    own errors would describe the real parts."""
    kind = type(given).__name__
    if isinstance(declared, Scalar):
        if not isinstance(given, numbers.Complex):
            raise Error(f"input {number} must be a number, but is a {kind}. Pass a Python complex.")
        return [complex(given).real, complex(given).imag]

    wanted = f"a tensor of dtype {declared.dtype().value} and rank {declared.ndim}"
    given = np.asarray(given) if isinstance(given, np.generic) else given
    if not arrays.is_array(given):
        raise Error(f"input {number} must be {wanted}, but is a {kind}. Pass an array.")
    array = arrays.known(given)
    dtype = str(array.dtype).removeprefix("torch.")
    if (dtype, array.ndim) != (declared.dtype().value, declared.ndim):
        raise Error(
            f"input {number} must be {wanted}, but has dtype {dtype} and shape "
            f"{list(array.shape)}. Convert it, or change its declaration."
        )
    if declared in recording.updates and arrays.is_torch(array) and array.is_conj():
        raise Error(
            f"input {number} is written to, but it is a lazy conjugate. Pass its `resolve_conj()`."
        )
    pairs = arrays.as_pairs(array)
    return [pairs] if declared.ndim else [pairs[..., 0], pairs[..., 1]]
