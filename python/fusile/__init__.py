"""Fusile turns tensor programs into a few fused kernels, for the CPU or an NVIDIA GPU."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fusile import _core, pytorch_utils
from fusile._core import Error
from fusile._definition.cache import (
    FusionCache,
    LRUCache,
    LruFusionCache,
    disable_automatic_serialization,
    enable_automatic_serialization,
)
from fusile._definition.datatype import DataType
from fusile._definition.definition import FusionDefinition
from fusile._definition.later import (
    DeviceMesh,
    MemoryType,
    ParallelType,
    SchedulerType,
    execute_with_dtensors,
    multidevice,
)
from fusile._definition.layout import compute_contiguity, compute_tensor_descriptor
from fusile._definition.values import Scalar, Tensor, TensorView, Val, Vector
from fusile._definition.version import version

if TYPE_CHECKING:
    from fusile._torch.explain import Explanation

__all__ = [
    "DataType",
    "DeviceMesh",
    "Error",
    "FusionCache",
    "FusionDefinition",
    "LRUCache",
    "LruFusionCache",
    "MemoryType",
    "ParallelType",
    "Scalar",
    "SchedulerType",
    "Tensor",
    "TensorView",
    "Val",
    "Vector",
    "compute_contiguity",
    "compute_tensor_descriptor",
    "disable_automatic_serialization",
    "enable_automatic_serialization",
    "execute_with_dtensors",
    "explain",
    "multidevice",
    "pytorch_utils",
    "stats",
    "version",
]

__version__: str = _core.VERSION


def explain(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    source: bool = True,
    dynamic: bool | None = None,
    options: Mapping[str, object] | None = None,
    **keywords: Any,
) -> "Explanation":
    """Calls a PyTorch function or module through Fusile, and prints what ran and why.

    A summary comes first: time by kernel, fallbacks by op, and graph breaks. Then each step is
    listed, with repeated layers folded, and the guards. If `source` is set, the generated code
    follows. `dynamic` and `options` are those of `torch.compile`, and so is a `mode` of
    "max-autotune" or "reduce-overhead", unless the function has a parameter of that name. Other
    keywords go to the function. The result can `draw` the graph.
    """
    from fusile._torch.explain import record, take_mode

    settings = {"dynamic": dynamic, "options": options, "mode": take_mode(function, keywords)}
    explanation = record(function, arguments, keywords, **settings)
    print(explanation if source else explanation.table())
    return explanation


def stats() -> dict[str, int]:
    """Running totals for this process.

    - `compiles`: kernels built by a compiler
    - `cache_hits`: kernels found in the disk cache instead
    - `plans`: plans made, one for each program and class of sizes
    - `launches`: kernels run
    - `replays`: CUDA graphs launched, each with several of those kernels
    - `fallbacks`: ops handed to PyTorch
    - `temporary_bytes`: bytes of the buffers that were neither inputs nor outputs
    - `pooled_bytes`: memory that is kept for reuse right now
    - `frozen_bytes`: memory that holds what has been made of frozen weights right now
    """
    return _core.stats()
