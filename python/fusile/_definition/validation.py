"""Compares a call's outputs with references that the user gives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._definition import arrays

# The tolerance allows for the reference's own rounding, and for math functions that are off by a
# few units in the last place, in the reference as in Fusile.
_ULPS = {1: 1, 2: 2, 4: 64, 8: 4096}  # by the type's bytes
# A sum of n terms near 1 has an error of about sqrt(n) ulps of its accumulator. This is the safety
# factor on that.
_ULPS_PER_TERM = 16


def _longest_sum(inputs: Sequence[Any], output_size: int) -> int:
    """An estimate of how many terms went into one element."""
    shapes = [arrays.known(value).shape for value in inputs if arrays.is_array(value)]
    return max((max(math.prod(s) // max(output_size, 1), *s, 1) for s in shapes), default=1)


def compare(outputs: Sequence[Any], references: Sequence[Any], inputs: Sequence[Any]) -> None:
    if len(outputs) != len(references):
        raise AssertionError(f"there are {len(outputs)} outputs, but {len(references)} references")
    for position, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        got = arrays.to_numpy(output)
        want = arrays.to_numpy(reference) if arrays.is_array(reference) else np.asarray(reference)
        name = f"output {position} differs from its reference"
        if got.shape != want.shape:
            raise AssertionError(f"{name}: its shape is {got.shape}, not {want.shape}")
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, err_msg=name)
            continue
        part = got.real.dtype
        relative = _ULPS[part.itemsize] * float(np.spacing(np.ones((), part)))
        accumulator = np.finfo(np.float64 if part.itemsize == 8 else np.float32)
        drift = _ULPS_PER_TERM * float(accumulator.eps) * math.sqrt(_longest_sum(inputs, got.size))
        wide = np.complex128 if "c" in (got.dtype.kind, want.dtype.kind) else np.float64
        np.testing.assert_allclose(
            got.astype(wide), want.astype(wide), relative, relative + drift, err_msg=name
        )
