"""Lets a later process skip AOTAutograd's trace, and carries kernels in PyTorch's cache artifacts.

AOTAutograd's own cache finds the entry and checks its guards. The entry holds the host function and
its Programs. Their plans are kept in the kernel cache.
"""

import contextlib
import contextvars
import functools
import hashlib
import importlib
import io
import pickle
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx

from fusile import _build, _core
from fusile._torch import internals, nodes
from fusile._torch.internals import OpOverload
from fusile._torch.options import Options
from fusile._torch.shortcuts import Paths

# A smaller graph is traced in less time than PyTorch takes to compute its cache key.
_FEWEST_NODES = 400
_KERNELS = "fusile-kernels"  # the kernels' key among the artifacts

_loaded: contextvars.ContextVar[list["Compiled"]] = contextvars.ContextVar("loaded")


class Compiled(internals.output_code()):  # type: ignore[misc]
    """A compiled inference graph, and how to call it without AOTAutograd's wrapper."""

    def __init__(self, function: Callable[[list[Any]], Any], paths: Paths | None) -> None:
        self.function, self.paths = function, paths
        internals.boxed(self)

    def __call__(self, inputs: list[Any]) -> Any:
        return self.function(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        _Pickler(stream := io.BytesIO()).dump((self.function, self.paths))
        return _unpickled, (stream.getvalue(),)

    def __copy__(self) -> "Compiled":
        return self

    def prepare_for_serialization(self) -> None:
        pass

    def post_compile(self, *_: object) -> None:
        _loaded.get([]).append(self)


def _unpickled(stored: bytes) -> Compiled:
    return Compiled(*pickle.loads(stored))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, OpOverload):
            return _op_named, (str(value),)
        if value is _core.count_fallbacks:
            return getattr, (_core, "count_fallbacks")
        return NotImplemented


def _op_named(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


def pays(module: fx.GraphModule) -> bool:
    """Whether to cache the graph. A graph with subgraphs, as for control flow, cannot be stored,
    because the host function calls them."""
    return len(module.graph.nodes) >= _FEWEST_NODES and not any(module.children())


@contextlib.contextmanager
def looking_up(
    module: fx.GraphModule, options: Options, frozen: object
) -> Iterator[list[Compiled]]:
    """Turns the cache on. Yields a list, which afterwards holds the entries that were found."""
    backends: Any = torch.backends
    settings = (
        torch.cuda.is_initialized() and torch.cuda.get_device_name(),  # type: ignore[no-untyped-call]
        backends.cuda.matmul.fp32_precision,
        backends.cudnn.conv.fp32_precision,
        [internals.has_matrix_unit(dtype) for dtype in (torch.bfloat16, torch.float16)],
    )
    # Source lines are part of the key, since error messages quote them.
    lines = [nodes.source_line(node) for node in module.graph.nodes]
    tag = hashlib.sha256(
        repr((_build.digest(), _own_source(), options, frozen, settings, lines)).encode()
    ).hexdigest()
    found: list[Compiled] = []
    token = _loaded.set(found)
    try:
        with internals.autograd_cache(tag):
            yield found
    finally:
        _loaded.reset(token)


@functools.cache
def _own_source() -> str:
    """A digest of this backend's Python source."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def keep_plans(module: fx.GraphModule) -> None:
    if len(module.graph.nodes) >= _FEWEST_NODES:
        _build.keep_plans()


def exchange_kernels() -> None:
    """Imports the kernels from `load_cache_artifacts`, and adds used kernels to the artifacts."""
    _core.on_new_plan(_record_kernels)
    for path in internals.loaded_artifacts(_KERNELS):
        with contextlib.suppress(OSError):
            name, _, entry = path.read_bytes().partition(b"\n")
            _core.adopt_cache_entry(name.decode(errors="replace"), entry)
            path.unlink()


def _record_kernels() -> None:
    for name, entry in _core.take_used_cache_entries():
        internals.record_artifact(_KERNELS, name.encode() + b"\n" + entry)
