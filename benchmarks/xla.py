"""The five headline workloads as a JAX user writes them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch

from benchmarks.tensors import to_numpy
from benchmarks.timing import Contender


def rope(q: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    width = cos.shape[-1]
    head, rest = q[..., :width], q[..., width:]
    turned = jnp.concatenate([-head[..., width // 2 :], head[..., : width // 2]], -1)
    return jnp.concatenate([head * cos + turned * sin, rest], -1)


def split_qkv(x: jax.Array) -> list[jax.Array]:
    return jnp.split(x.reshape(1, -1, 32, 240), 3, -1)


def softmax(x: jax.Array) -> jax.Array:
    # PyTorch widens inside its softmax; JAX leaves that to the caller.
    return jax.nn.softmax(x.astype(jnp.float32), -1).astype(x.dtype)


def cast_transpose(a: jax.Array, b: jax.Array, scale: jax.Array) -> list[jax.Array]:
    scaled = [x.astype(jnp.float32) * scale for x in (a, b)]
    return [x.clip(-448, 448).astype(jnp.float8_e4m3fn).T for x in scaled]


def linear_gelu(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    return jax.nn.gelu(x @ weight.T + bias, approximate=True)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (rope, split_qkv, softmax, cast_transpose, linear_gelu)
}


def contender(workload: str, arguments: Sequence[torch.Tensor]) -> Contender:
    """Runs on the CPU, and waits for its results as the others do."""
    compiled = jax.jit(FUNCTIONS[workload])
    arrays = [jax.device_put(to_numpy(a), jax.devices("cpu")[0]) for a in arguments]
    return Contender(lambda *arrays: jax.block_until_ready(compiled(*arrays)), arrays)
