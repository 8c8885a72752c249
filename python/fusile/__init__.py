"""Fusile turns tensor programs into a few fused kernels, for the CPU or an NVIDIA GPU."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from fusile import _core
from fusile._core import Error, State
from fusile._model import Model

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from fusile import pytorch_utils
    from fusile._definition.cache import (
        FusionCache,
        LRUCache,
        disable_automatic_serialization,
        enable_automatic_serialization,
    )
    from fusile._definition.cache_decorator import LruFusionCache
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
    "Model",
    "ParallelType",
    "Scalar",
    "SchedulerType",
    "State",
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
    "export",
    "load",
    "multidevice",
    "pytorch_utils",
    "stats",
    "version",
]

__version__: str = _core.VERSION

# These are imported at first use, since a process that only loads a file needs none of them.
_IN_DEFINITION = {
    "cache": "FusionCache LRUCache disable_automatic_serialization enable_automatic_serialization",
    "cache_decorator": "LruFusionCache",
    "datatype": "DataType",
    "definition": "FusionDefinition",
    "later": "DeviceMesh MemoryType ParallelType SchedulerType execute_with_dtensors multidevice",
    "layout": "compute_contiguity compute_tensor_descriptor",
    "values": "Scalar Tensor TensorView Val Vector",
    "version": "version",
}

if not TYPE_CHECKING:  # A type checker would accept any attribute if it saw `__getattr__`.

    def __getattr__(name: str) -> Any:
        if name in ("onnx", "pytorch_utils"):
            return importlib.import_module(f"fusile.{name}")
        for module, names in _IN_DEFINITION.items():
            if name in names.split():
                found = getattr(importlib.import_module(f"fusile._definition.{module}"), name)
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'fusile' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def export(
    source: "ExportedProgram | FusionDefinition | str | os.PathLike[str]",
    path: str | os.PathLike[str],
    *,
    cpu: str | Iterable[str] | None = None,
    cuda: str | int | Iterable[str | int] | None = None,
) -> None:
    """Compiles a program, or the ONNX file at a path, into one file that needs no compiler.

    The file serves every size in the declared ranges. Weights are frozen, and buffers that the
    program updates become state. An op that Fusile has no kernel for is an error.

    `cpu` names instruction sets. By default they are this machine's and one that any processor of
    its architecture runs; `cpu=[]` leaves them out. `cuda` names architectures, as "sm_90" or 90,
    and needs no GPU.
    """
    from fusile._export.writing import write

    write(source, path, cpu, cuda)


def load(
    path: str | os.PathLike[str], *, device: str | None = None, threads: int | None = None
) -> Model:
    """An exported file as a callable: arrays by position or name in, a list of arrays out.

    `device` is "cpu", "cuda" or such as "cuda:1". `threads` limits the threads that a call on the
    CPU uses. A file holds machine code, so load only one that you would trust as a shared library.

    A path that ends in ".onnx" is read as an ONNX file, and compiled for the CPU at its first call.
    """
    if os.fsdecode(path).lower().endswith(".onnx"):
        from fusile._onnx.loaded import Loaded

        return Model(Loaded(path, device, threads))
    place = None if device is None else str(device)
    return Model(_core.Model(os.fsdecode(path), place, threads))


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
    follows. `dynamic` and `options` go to `torch.compile`. So does a `mode` of "max-autotune" or
    "reduce-overhead", unless the function has a parameter of that name. Other keywords go to the
    function. The result can `draw` the graph.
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
    - `frozen_bytes`: memory that holds values precomputed from frozen weights right now
    """
    return _core.stats()
