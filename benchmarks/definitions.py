"""The headline workloads as FusionDefinitions. This module needs NumPy and ml_dtypes, not PyTorch.

Each entry of PROGRAMS takes a row count `n`, as in `workloads`, and returns a Program.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fusile import DataType, FusionDefinition, Val

Array = NDArray[Any]
Extent = int | Val

NUMPY_TYPES: dict[DataType, Any] = {
    DataType.BFloat16: ml_dtypes.bfloat16,
    DataType.Half: np.float16,
    DataType.Float: np.float32,
}


@dataclass(frozen=True)
class Input:
    """A dense tensor of normal random numbers."""

    shape: tuple[int, ...]
    dtype: DataType
    mean: float = 0.0
    deviation: float = 1.0


@dataclass(frozen=True)
class Program:
    inputs: Sequence[Input]
    body: Callable[..., Sequence[Val]]  # takes the definition, then a tensor for each input
    reference: Callable[..., Sequence[Array]]  # the same on NumPy arrays, for checking

    def define(self, *, fixed: bool = False) -> FusionDefinition:
        """With every extent -1, or with every extent that of this program's inputs."""
        with FusionDefinition() as fd:
            tensors = [
                fd.define_tensor(i.shape if fixed else [-1] * len(i.shape), True, i.dtype)
                for i in self.inputs
            ]
            for output in self.body(fd, *tensors):
                fd.add_output(output)
        return fd

    def arrays(self) -> list[Array]:
        random = np.random.default_rng(0)
        return [
            np.asarray(
                random.standard_normal(i.shape, np.float32) * i.deviation + i.mean,
                NUMPY_TYPES[i.dtype],
            )
            for i in self.inputs
        ]


def columns(
    fd: FusionDefinition, x: Val, start: Extent, end: Extent, leading: Sequence[Extent] = ()
) -> Val:
    """`x[..., start:end]`. The slices of the other axes end at `leading`, or at their extents."""
    ends = [*(leading or x.shape()[:-1]), end]
    return fd.ops.slice(x, [*[0] * (x.ndim - 1), start], ends)


def rope_inputs(n: int, batch: int, head: int) -> list[Input]:
    shapes = [(batch, 16, n, head), (n, head // 4), (n, head // 4)]
    return [Input(shape, DataType.BFloat16) for shape in shapes]


def rope_reference(q: Array, cos: Array, sin: Array) -> list[Array]:
    width = cos.shape[-1]
    head = q[..., :width].astype(np.float32)
    turned = np.concatenate([-head[..., width // 2 :], head[..., : width // 2]], -1)
    rotated = head * cos.astype(np.float32) + turned * sin.astype(np.float32)
    return [np.concatenate([rotated.astype(q.dtype), q[..., width:]], -1)]


def rope(n: int = 1024, *, batch: int = 2, head: int = 32) -> Program:
    """Rotary embedding over the first quarter of each head, by slices and joins."""

    def body(fd: FusionDefinition, q: Val, cos: Val, sin: Val) -> list[Val]:
        width = cos.size(1)
        half = width / 2
        low, high = columns(fd, q, 0, half), columns(fd, q, half, width)
        turned = fd.ops.cat([-high, fd.ops.cast(low, DataType.Float)], -1)
        rotated = fd.ops.cast(columns(fd, q, 0, width) * cos + turned * sin, q.dtype())
        return [fd.ops.cat([rotated, columns(fd, q, width, q.size(3))], -1)]

    return Program(rope_inputs(n, batch, head), body, rope_reference)


def rope_padded(n: int = 1024, *, batch: int = 2, head: int = 32, literal: bool = False) -> Program:
    """The same with no join: nine slices, each padded back to the head size, multiplied and added.

    The slices end at this program's own sizes if `literal`, and at symbolic ones if not.
    """
    inputs = rope_inputs(n, batch, head)

    def body(fd: FusionDefinition, q: Val, cos: Val, sin: Val) -> list[Val]:
        *leading, size = inputs[0].shape if literal else q.shape()
        width = inputs[1].shape[1] if literal else cos.size(1)
        half = width // 2

        def piece(x: Val, start: Extent, end: Extent, at: Extent) -> Val:
            """`x[..., start:end]`, placed at column `at` of a head of zeros."""
            part = columns(fd, x, start, end, leading if x.ndim == 4 else leading[-1:])
            padded = fd.ops.pad(part, [at, size - at - (end - start)])
            if x.ndim == 4:
                return padded
            return fd.ops.broadcast_in_dim(padded, [1, 1, -1, -1], [2, 3])

        front = columns(fd, q, 0, width, leading)
        low = piece(front, 0, half, 0) * piece(cos, 0, half, 0)
        low = low + -piece(front, half, width, 0) * piece(sin, 0, half, 0)
        high = piece(front, half, width, half) * piece(cos, half, width, half)
        high = high + piece(front, 0, half, half) * piece(sin, half, width, half)
        return [fd.ops.cast(low + high + piece(q, width, size, width), q.dtype())]

    return Program(inputs, body, rope_reference)


def split_qkv(n: int = 2048) -> Program:
    """One packed projection into three dense tensors."""

    def body(fd: FusionDefinition, x: Val) -> list[Val]:
        heads = fd.ops.reshape(x, [1, -1, 32, 240])
        return [columns(fd, heads, start, start + 80) for start in (0, 80, 160)]

    def reference(x: Array) -> list[Array]:
        return [part.copy() for part in np.split(x.reshape(1, -1, 32, 240), 3, -1)]

    return Program([Input((1, n, 7680), DataType.Half)], body, reference)


def softmax(n: int = 1025) -> Program:
    """Attention scores in bfloat16, computed in float32."""

    def body(fd: FusionDefinition, x: Val) -> list[Val]:
        wide = fd.ops.cast(x, DataType.Float)
        powers = fd.ops.exp(wide - fd.ops.max(wide, -1, keepdim=True))
        scale = fd.ops.reciprocal(fd.ops.sum(powers, -1, keepdim=True))
        return [fd.ops.cast(powers * scale, x.dtype())]

    def reference(x: Array) -> list[Array]:
        wide = x.astype(np.float32)
        powers = np.exp(wide - wide.max(-1, keepdims=True))
        return [(powers / powers.sum(-1, keepdims=True)).astype(x.dtype)]

    return Program([Input((4, 12, n, 1024), DataType.BFloat16)], body, reference)


def cast_transpose(n: int = 2048) -> Program:
    """FP8 training's scale, cast and transpose, of two tensors."""

    def body(fd: FusionDefinition, a: Val, b: Val, scale: Val) -> list[Val]:
        def narrow(x: Val) -> Val:
            clamped = fd.ops.clamp(x * scale, -448, 448)
            return fd.ops.permute(fd.ops.cast(clamped, DataType.Float8_e4m3fn), [1, 0])

        return [fd.ops.stride_order(narrow(x), [1, 0]) for x in (a, b)]

    def reference(a: Array, b: Array, scale: Array) -> list[Array]:
        clamped = [(x.astype(np.float32) * scale).clip(-448, 448) for x in (a, b)]
        return [x.astype(ml_dtypes.float8_e4m3fn).T.copy() for x in clamped]

    matrix = Input((n, 4096), DataType.BFloat16)
    return Program([matrix, matrix, Input((), DataType.Float, 37.5, 0)], body, reference)


def linear_gelu(n: int = 1024, *, dtype: DataType = DataType.Float) -> Program:
    """A matrix product with its bias and the tanh form of GELU."""
    slope = math.sqrt(2 / math.pi)

    def body(fd: FusionDefinition, x: Val, weight: Val, bias: Val) -> list[Val]:
        y = fd.ops.linear(x, weight, bias)
        gelu = 0.5 * y * (1 + fd.ops.tanh(slope * (y + 0.044715 * y * y * y)))
        return [fd.ops.cast(gelu, x.dtype())]

    def reference(x: Array, weight: Array, bias: Array) -> list[Array]:
        y = x.astype(np.float32, copy=False) @ weight.astype(np.float32, copy=False).T + bias
        return [(0.5 * y * (1 + np.tanh(slope * (y + 0.044715 * y * y * y)))).astype(x.dtype)]

    weight = Input((3072, 768), dtype, deviation=1 / 28)
    return Program([Input((n, 768), dtype), weight, Input((3072,), dtype)], body, reference)


PROGRAMS: dict[str, Callable[..., Program]] = {
    "rope": rope,
    "rope_padded": rope_padded,
    "rope_padded_literal": functools.partial(rope_padded, literal=True),
    "split_qkv": split_qkv,
    "softmax": softmax,
    "cast_transpose": cast_transpose,
    "linear_gelu": linear_gelu,
}
