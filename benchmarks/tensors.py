"""Moves results between libraries, and checks them."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from benchmarks.definitions import Array

# The largest error allowed, as a share of the largest value. Contenders round intermediate values
# differently and add in different orders, so this is a few steps of each type, not half of one.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def to_torch(array: Any, device: str = "cpu") -> torch.Tensor:
    """A copy of a NumPy or JAX array. It crosses as bits, as PyTorch does not know ml_dtypes."""
    host = np.array(array)
    bits = torch.from_numpy(host.view(f"i{host.itemsize}"))
    return bits.view(getattr(torch, host.dtype.name)).to(device)


def to_numpy(tensor: torch.Tensor) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    bits = tensor.cpu().view(_BITS[tensor.element_size()]).numpy()
    array: Array = bits.view(getattr(ml_dtypes, name, name))
    return array


def as_tensors(results: Any) -> list[torch.Tensor]:
    results = results if isinstance(results, Sequence) else [results]
    return [r if isinstance(r, torch.Tensor) else to_torch(r) for r in results]


def check(name: str, results: Any, expected: Any) -> None:
    """Stops the benchmark unless the results agree: a wrong answer is not worth timing."""
    for got, want in zip(as_tensors(results), as_tensors(expected), strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise SystemExit(
                f"{name} gave {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
            )
        wide = want.float()
        error = float((got.to(want.device).float() - wide).abs_().max())
        allowed = TOLERANCES.get(want.dtype, 0.0) * float(wide.abs().max())
        if not error <= allowed:
            raise SystemExit(f"{name} is wrong by {error:.3g}, where {allowed:.3g} is allowed")
