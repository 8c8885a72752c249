"""A tour of Fusile on NumPy arrays: six programs, each beside the NumPy code for the same job.

Every extent is declared as -1, so a definition serves any size. At the end, one is exported to a
file and run from there. PyTorch is not needed.
"""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusile
from fusile import FusionDefinition, Val

Array = NDArray[Any]
Body = Callable[..., list[Val]]
Baseline = Callable[..., list[Array]]

# As a share of the largest value: some hundred roundings of a float32.
TOLERANCE = 1e-5


def columns(fd: FusionDefinition, x: Val, start: Val | int, end: Val | int) -> Val:
    """`x[..., start:end]`."""
    return fd.ops.slice(x, [0] * (x.ndim - 1) + [start], [*x.shape()[:-1], end])


# Three passes over each row, which stays in cache between them.
def softmax(fd: FusionDefinition, x: Val) -> list[Val]:
    powers = fd.ops.exp(x - fd.ops.max(x, -1, keepdim=True))
    return [powers / fd.ops.sum(powers, -1, keepdim=True)]


def numpy_softmax(x: Array) -> list[Array]:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return [powers / powers.sum(-1, keepdims=True)]


def layer_norm(fd: FusionDefinition, x: Val, weight: Val, bias: Val) -> list[Val]:
    variance, mean = fd.ops.var_mean(x, [-1], correction=0, keepdim=True)
    return [(x - mean) * fd.ops.rsqrt(variance + 1e-5) * weight + bias]


def numpy_layer_norm(x: Array, weight: Array, bias: Array) -> list[Array]:
    mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return [(x - mean) / np.sqrt(variance + 1e-5) * weight + bias]


# Slices and joins need no kernel of their own, even at extents that only a call will tell.
def rope(fd: FusionDefinition, q: Val, cos: Val, sin: Val) -> list[Val]:
    width = cos.size(1)
    low, high = columns(fd, q, 0, width // 2), columns(fd, q, width // 2, width)
    rotated = columns(fd, q, 0, width) * cos + fd.ops.cat([-high, low], -1) * sin
    return [fd.ops.cat([rotated, columns(fd, q, width, q.size(-1))], -1)]


def numpy_rope(q: Array, cos: Array, sin: Array) -> list[Array]:
    width = cos.shape[1]
    low, high = q[..., : width // 2], q[..., width // 2 : width]
    rotated = q[..., :width] * cos + np.concatenate([-high, low], -1) * sin
    return [np.concatenate([rotated, q[..., width:]], -1)]


# Several outputs share a kernel, through a reshape.
def split_qkv(fd: FusionDefinition, x: Val) -> list[Val]:
    heads = fd.ops.reshape(x, [-1, 32, 240])
    return [columns(fd, heads, start, start + 80) for start in (0, 80, 160)]


def numpy_split_qkv(x: Array) -> list[Array]:
    return [part.copy() for part in np.split(x.reshape(-1, 32, 240), 3, -1)]


# Operands whose fastest axes differ are read in tiles.
def symmetrise(fd: FusionDefinition, x: Val) -> list[Val]:
    return [(x + fd.ops.permute(x, [1, 0])) * 0.5]


def numpy_symmetrise(x: Array) -> list[Array]:
    return [(x + x.T) * 0.5]


# The bias and the activation are applied to the product before it is stored.
def linear_gelu(fd: FusionDefinition, x: Val, weight: Val, bias: Val) -> list[Val]:
    y = fd.ops.linear(x, weight, bias)
    return [0.5 * y * (1 + fd.ops.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))]


def numpy_linear_gelu(x: Array, weight: Array, bias: Array) -> list[Array]:
    y = x @ weight.T + bias
    return [0.5 * y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))]


TOUR: list[tuple[Body, Baseline, list[tuple[int, ...]]]] = [
    (softmax, numpy_softmax, [(12, 513, 1024)]),
    (layer_norm, numpy_layer_norm, [(8192, 768), (768,), (768,)]),
    (rope, numpy_rope, [(2, 16, 1024, 32), (1024, 8), (1024, 8)]),
    (split_qkv, numpy_split_qkv, [(512, 7680)]),
    (symmetrise, numpy_symmetrise, [(2000, 2000)]),
    (linear_gelu, numpy_linear_gelu, [(512, 768), (3072, 768), (3072,)]),
]


def define(body: Body, ranks: Sequence[int]) -> FusionDefinition:
    with FusionDefinition() as fd:
        inputs = [fd.define_tensor([-1] * rank, contiguity=True) for rank in ranks]
        for output in body(fd, *inputs):
            fd.add_output(output)
    return fd


def milliseconds(call: Callable[[], object], repeats: int) -> float:
    """The median, allocation included."""
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def visit(body: Body, baseline: Baseline, shapes: Sequence[tuple[int, ...]]) -> None:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    fd = define(body, [array.ndim for array in arrays])
    first = milliseconds(lambda: fd.execute(arrays), repeats=1)
    ours = milliseconds(lambda: fd.execute(arrays), repeats=9)

    launches = fusile.stats()["launches"]
    outputs = fd.execute(arrays)
    kernels = fusile.stats()["launches"] - launches

    theirs = milliseconds(lambda: baseline(*arrays), repeats=9)
    exact = baseline(*(array.astype(np.float64) for array in arrays))
    pairs = zip(outputs, exact, strict=True)
    error = np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in pairs])
    print(
        f"{body.__name__:12}{kernels:8}{error:10.1e}{first:10.0f} ms"
        f"{ours:8.2f} ms{theirs:8.2f} ms{theirs / ours:9.1f}x",
        flush=True,
    )
    if not error <= TOLERANCE:
        raise SystemExit(f"{body.__name__} is wrong: its error is above {TOLERANCE}.")


def ship() -> None:
    """An exported file holds kernels for every size, so running it compiles nothing."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "softmax.fusile"
        fusile.export(define(softmax, [2]), path)
        x = np.random.default_rng(0).standard_normal((7, 333), np.float32)
        start = time.perf_counter()
        (y,) = fusile.load(path)(x)
        elapsed = 1e3 * (time.perf_counter() - start)
        np.testing.assert_allclose(y, numpy_softmax(x)[0], rtol=TOLERANCE)
        print(f"\nExported, softmax is a file of {path.stat().st_size // 1024} KB.")
        print(f"Loading that and getting a first result took {elapsed:.1f} ms, with no compiler.")


if __name__ == "__main__":
    print("Errors are against NumPy in float64, as a share of the largest value.")
    print("A first call compiles, unless an earlier run left its kernel in the cache.\n")
    print("program      kernels     error   first call     Fusile      NumPy  speed-up")
    for stop in TOUR:
        visit(*stop)
    ship()
