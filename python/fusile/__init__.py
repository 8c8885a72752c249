"""Fusile turns tensor programs into a few fused kernels, for the CPU or an NVIDIA GPU."""

from fusile import _core
from fusile._core import Error

__all__ = [
    "Error",
    "stats",
]


def stats() -> dict[str, int]:
    """Running totals for this process.

    - `compiles`: kernels built by a compiler
    - `cache_hits`: kernels found in the disk cache instead
    - `plans`: plans made, one for each program and class of sizes
    - `launches`: kernels run
    - `fallbacks`: ops handed to PyTorch
    - `temporary_bytes`: bytes of the buffers that were neither inputs nor outputs
    - `pooled_bytes`: memory that is kept for reuse right now
    """
    return _core.stats()
