"""Every private name of PyTorch that Fusile uses, so that a new release is checked in one place.

Dynamo, AOTAutograd and SymPy are imported at first use: the bindings import this module too, and a
FusionDefinition should not wait for them.
"""

import contextlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["OpOverload", "tree_leaves", "tree_map_only"]

# Required names: Fusile cannot work without these.


def schema(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def promoted(*operands: Any) -> torch.dtype:
    """The type that an elementwise op brings these tensors and numbers to."""
    from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def decompositions(beyond_core: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
    """The decompositions into Core ATen, plus those of the ops in `beyond_core`."""
    from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

    return {**_core_aten_decompositions_post_autograd(), **get_decompositions(beyond_core)}


def aot_autograd(module: Any, inputs: Sequence[Any], **settings: Any) -> Any:
    from torch._dynamo.utils import counters
    from torch._functorch.aot_autograd import aot_module_simplified

    counters["aot_autograd"]["total"] += 1  # how Dynamo's DDPOptimizer learns that it is in use
    return aot_module_simplified(module, inputs, **settings)


def output_code() -> Any:
    """The base class of what AOTAutograd's cache stores."""
    from torch._inductor.output_code import OutputCode

    return OutputCode


def cached_compiler(kind: Any, compiler: Callable[..., Any]) -> Any:
    """AOTAutograd looks in its cache only if its forward compiler is one of these."""
    from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler

    return SerializableAOTDispatchCompiler(kind, compiler)


@contextlib.contextmanager
def autograd_cache(tag: str) -> Iterator[None]:
    """Makes cache entries hold the compiled function itself, and adds `tag` to their keys."""
    from torch._functorch import config
    from torch.compiler import config as general

    settings: Any = config, general
    with contextlib.ExitStack() as stack:
        stack.enter_context(settings[0].patch(bundled_autograd_cache=True))
        stack.enter_context(settings[1].patch(cache_key_tag=settings[1].cache_key_tag + tag))
        # This would hash all of Triton's files, which do not bear on our graphs.
        if hasattr(base := optional("torch._inductor.codecache:CacheBase"), "get_system"):
            stack.enter_context(mock.patch.object(base, "get_system", dict))
        yield


def mark_cacheable(node: fx.Node) -> None:
    """Marks a call of one of our functions as cacheable, or AOTAutograd would skip its cache."""
    node.meta |= {"is_wrapped": True, "user_cache_hash": "fusile"}


def is_compiling_ahead() -> bool:
    """Whether this is `aot_compile`, which stores what the backend returns."""
    return bool(optional("torch._functorch.config:force_autograd_cache", False))


def flatten_inputs(module: fx.GraphModule, inputs: Sequence[Any], then: Callable[..., Any]) -> Any:
    from torch._dynamo.utils import flatten_graph_inputs

    return flatten_graph_inputs(module, inputs, then)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether a tensor is of a subclass such as DTensor, or under `vmap`, `grad` or forward AD."""
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return is_wrapped or is_traceable_wrapper_subclass(tensor) or is_in_forward_ad()


def flex_attention_op() -> Any:
    from torch._higher_order_ops.flex_attention import flex_attention

    return flex_attention


def captured_gradient_op() -> Any:
    """The op that computes the gradient of a tensor that a `score_mod` indexes."""
    from torch._dynamo._trace_wrapped_higher_order_op import zeros_and_scatter

    return zeros_and_scatter._opoverload


def indexing_by_batched_scalars() -> contextlib.AbstractContextManager[object]:
    """Lets `table[i]` take an `i` that `vmap` has made 0-d."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    return TransformGetItemToIndex()


def min_cut(*args: Any, **kwargs: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return min_cut_rematerialization_partition(*args, **kwargs)


def boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd that the function takes its arguments as one list."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def is_tangent(placeholder: fx.Node) -> bool:
    """Whether an input of a backward graph is the gradient of a result."""
    return "tangents" in str(placeholder.target)


def is_fake(value: object) -> bool:
    return type(value) is torch._subclasses.FakeTensor


def untraced() -> contextlib.AbstractContextManager[object]:
    """Lets ops run on real tensors in the middle of a trace."""
    from torch.utils._python_dispatch import _disable_current_modes

    return _disable_current_modes()


def size_functions() -> Any:
    """The module of the SymPy functions that symbolic sizes are written in."""
    from torch.utils._sympy import functions

    return functions


def python_printer() -> Any:
    from torch.utils._sympy.printers import PythonPrinter

    return PythonPrinter()


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_wrapped(tensor: torch.Tensor) -> bool:
    """Whether `vmap` or another transform has wrapped it, so that it has no memory of its own."""
    functorch = torch._C._functorch
    return functorch.is_legacy_batchedtensor(tensor) or functorch.is_functorch_wrapped_tensor(
        tensor
    )


VERSION: Any = torch._C.TensorBase._version  # the descriptor, for the bindings


def probe_tensor(offset: int, version: int) -> tuple[torch.Tensor, int, int, int]:
    """Returns a tensor and the addresses of its TensorImpl, its StorageImpl and its memory. The
    bindings search its C++ objects for these numbers, to learn their layout."""
    with torch.inference_mode(False), untraced(), torch._C.DisableTorchFunction():
        tensor = torch.empty(offset + 1, dtype=torch.uint8, device="cpu")[offset:]
        while tensor._version < version:
            torch.autograd.graph.increment_version(tensor)
        storage = tensor.untyped_storage()
    return tensor, tensor._cdata, storage._cdata, storage.data_ptr()


def version_of(tensor: torch.Tensor) -> int:
    """Returns -1 for an inference tensor, which has no version."""
    return -1 if tensor.is_inference() else tensor._version


def versions_of(tensors: list[torch.Tensor]) -> list[int]:
    """As `version_of` for each tensor, but bypasses any override in a subclass."""
    with torch._C.DisableTorchFunction():
        try:
            return [tensor._version for tensor in tensors]
        except RuntimeError:
            return [version_of(tensor) for tensor in tensors]


def wrapped_tensors(tensor: Any) -> list[torch.Tensor] | None:
    """What a subclass such as a quantised tensor holds, or None for a plain tensor."""
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    if not is_traceable_wrapper_subclass(tensor):
        return None
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [part for part in parts if isinstance(part, torch.Tensor)]


def is_lazy_zero(tensor: torch.Tensor) -> bool:
    return tensor._is_zerotensor()


# Names needed to export a program.


def new_fake_mode() -> Any:
    """A fake mode with its own ShapeEnv, in which a symbolic extent may be 1."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    env = ShapeEnv(specialize_zero_one=False, duck_shape=False)
    return torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True, shape_env=env)


def new_symbol(env: Any, name: str, example: int, least: int, most: int) -> torch.SymInt:
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    source = ConstantSource(name)
    symbol = env.create_unspecified_symbol(example, source, DimDynamic.DYNAMIC)
    env.constrain_symbol_range(symbol, compiler_min=least, compiler_max=most)
    made: torch.SymInt = env.create_symintnode(symbol, hint=example, source=source)
    return made


@contextlib.contextmanager
def oblivious_of_sizes() -> Iterator[None]:
    """Makes a second trace take the general path wherever an extent might be 0 or 1."""
    from torch.fx.experimental import _config

    settings: Any = _config
    # Skip the overlap check on copies, which would rule out an extent of 1. The first trace has
    # already made it.
    no_overlap = mock.patch.object(torch, "_debug_has_internal_overlap", lambda _: 0)
    with settings.patch(backed_size_oblivious=True), no_overlap:
        yield


def guards_as_source(program: torch.export.ExportedProgram) -> list[str]:
    """Python expressions of the inputs, `L`. In a saved program the guards have no other form."""
    return list(program._guards_code)


def leaf_paths(spec: Any) -> list[tuple[str, ...]]:
    """For each leaf of a TreeSpec, the keys, fields and positions that lead to it."""
    if spec.is_leaf():
        return [()]
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass's
        keys = keys[0]
    if not isinstance(keys, list | tuple) or len(keys) != spec.num_children:
        keys = range(spec.num_children)
    return [(str(key), *rest) for i, key in enumerate(keys) for rest in leaf_paths(spec.child(i))]


def mode_wrappers() -> tuple[Any, Any]:
    """The ops that call a subgraph under a gradient mode, and under autocast."""
    from torch._higher_order_ops.wrap import wrap_with_autocast, wrap_with_set_grad_enabled

    return wrap_with_set_grad_enabled, wrap_with_autocast


# Optional names, used only for speed or reports. Fusile works without any that a release lacks.


def optional(path: str, otherwise: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return otherwise


def _empty_strided_cpu(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def _reinterpret(base: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
    start = base.storage_offset() + offset
    return base.new_empty(0).set_(base.untyped_storage(), start, shape, strides)


# For the bindings. The first two are Inductor's, and skip argument parsing and the dispatcher.
empty_strided_cpu = optional("torch._C:_dynamo.guards._empty_strided_cpu", _empty_strided_cpu)
reinterpret = optional("torch._C:_dynamo.guards._reinterpret_tensor", _reinterpret)
increment_versions = optional("torch._C:_increment_version", torch.autograd.graph.increment_version)
profiler_record = optional("torch._C:_profiler._RecordFunctionFast", torch.profiler.record_function)
PROFILER_STATE, IS_PROFILING = vars(torch.autograd.profiler), "_is_profiler_enabled"


def fma_ops() -> list[OpOverload]:
    """Inductor's `prims.fma`, which Dynamo writes for `add_(x, alpha=tensor)` and the like."""
    op = optional("torch._inductor.inductor_prims:fma")
    return [op] if op else []


def has_matrix_unit(dtype: torch.dtype) -> bool:
    """Whether PyTorch multiplies this type with AMX on this CPU."""
    features = dict.fromkeys((torch.bfloat16, torch.int8, torch.uint8), "amx_tile")
    feature = (features | {torch.float16: "amx_fp16"}).get(dtype)
    return bool(feature and optional(f"torch.cpu:_is_{feature}_supported", bool)())


def floats_stay_scalars() -> contextlib.AbstractContextManager[object]:
    """Turns off the pass that rewrites symbolic floats as tensors.

    Programs take floats as run-time arguments anyway, and the pass has Dynamo trace the whole
    model again if a single float, such as a norm's `eps`, does not suit it.
    """
    passes = optional("torch._functorch._aot_autograd.graph_compile")
    if not hasattr(passes, "tensorify_python_scalars"):
        return contextlib.nullcontext()
    return mock.patch.object(passes, "tensorify_python_scalars", lambda *_: None)


def wrapper_only_forwards() -> bool:
    """Whether AOTAutograd's wrapper for the graph being compiled would only forward the call: it
    has no update to apply, no view to rebuild and no mode to switch."""
    try:
        from torch._functorch._aot_autograd.schemas import (
            MutationType,
            OutputType,
            SubclassCreationMeta,
        )
        from torch._guards import TracingContext

        context = TracingContext.try_get()
        if context is None or (traced := context.fw_metadata) is None:
            return False
        return (
            all(x.mutation_type != MutationType.MUTATED_OUT_GRAPH for x in traced.input_info)
            and not any(x.mutates_metadata or x.mutates_storage_metadata for x in traced.input_info)
            and not any(
                isinstance(x, SubclassCreationMeta) for x in traced.subclass_fw_graph_out_meta
            )
            and all(x.output_type == OutputType.non_alias for x in traced.output_info)
            and traced.grad_enabled_mutation is None
            and not traced.tokens
            and not context.fakify_first_call  # as under DistributedDataParallel
            and not torch._C._is_any_autocast_enabled()
        )
    except (ImportError, AttributeError):
        return False


# Stores kernels as entries of AOTAutograd's cache. A new kind of artifact would be unknown to a
# process that loads the artifacts before it first uses Fusile.
def record_artifact(key: str, content: bytes) -> None:
    if manager := optional("torch.compiler._cache:CacheArtifactManager"):
        manager.record_artifact("aot_autograd", key, content)


def loaded_artifacts(key: str) -> list[Path]:
    path = "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache._get_tmp_dir_for_key"
    folder_for = optional(path)
    return list(Path(folder_for(key)).glob("[!.]*")) if folder_for else []


def dim_name(size: torch.SymInt, symbol: Any) -> str | None:
    """The name of the `Dim` that a symbol stands for. A saved program does not keep the name."""
    env = size.node.shape_env
    given = getattr(env, "source_name_to_debug_name", {})
    for source in getattr(env, "var_to_sources", {}).get(symbol, []):
        name = source.name if type(source).__name__ == "ConstantSource" else given.get(source.name)
        if name and name.isidentifier():
            return str(name)
    return None


def uncompiled(function: Any) -> Any:
    """The module inside one that `torch.compile` has made, or else the function itself."""
    return getattr(function, "_orig_mod", function)


def source_name(placeholder: fx.Node) -> str:
    """How Dynamo reaches an input, such as `L['self']._parameters['weight']`."""
    source = getattr(placeholder, "_dynamo_source", None)
    return str(source.name) if source else placeholder.name


def is_buffer(placeholder: fx.Node) -> bool:
    """Whether an input of Dynamo's graph is a module's buffer."""
    return re.search(r"\._buffers\[[^]]*\]$", source_name(placeholder)) is not None


def source_of(placeholder: fx.Node) -> tuple[int, tuple[str, ...]] | None:
    """The input of Dynamo's graph, and the attribute path, behind an ATen graph's input."""
    described: Any = placeholder.meta.get("desc")
    names: list[str] = []
    while type(described).__name__ == "SubclassGetAttrAOTInput":
        names.insert(0, described.attr)
        described = described.base
    is_plain = type(described).__name__ == "PlainAOTInput"
    return (described.idx, tuple(names)) if is_plain else None


def graph_breaks() -> list[Any]:
    """Dynamo's record of this process's graph breaks. Each has a `reason` and a `user_stack`."""
    return list(optional("torch._dynamo.utils:graph_break_reasons", []))


def graph_break_after(module: fx.GraphModule) -> Any:
    """The graph break that ended this graph, or None."""
    reason = getattr(module, "compile_subgraph_reason", None)
    return reason if getattr(reason, "graph_break", False) else None
