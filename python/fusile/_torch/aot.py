"""From Dynamo's graph to forward and backward ATen graphs, by AOTAutograd."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from fusile._core import Error
from fusile._torch import attention, caching, freezing, internals, resampling, shortcuts, transforms
from fusile._torch.decompositions import decompositions
from fusile._torch.options import Options
from fusile._torch.partition import partition
from fusile._torch.split import Watcher, compile_graph

_INLINING_OPS = ("tag_activation_checkpoint", "autograd_function_apply", "wrap")


def compile_module(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, watcher: Watcher | None = None
) -> Callable[..., Any]:
    if isinstance(module, fx.GraphModule):
        _take_over(module, options)
    if any(isinstance(value, list | tuple | dict) for value in inputs):
        again = partial(compile_module, options=options, watcher=watcher)
        flattened: Callable[..., Any] = internals.flatten_inputs(module, inputs, again)
        return flattened

    caching.exchange_kernels()
    if internals.is_compiling_ahead():
        return _compile_ahead(module, inputs, options)
    is_flat = isinstance(module, fx.GraphModule)  # false for the wrapper made above
    is_plain = is_flat and not watcher and not options.verifies
    is_cached = is_plain and caching.pays(module) and not shortcuts.trains(module)
    # AOTAutograd's cache keeps only the guards on sizes that are inputs.
    keeps_sizes = is_cached or not is_flat
    kept = list(range(len(inputs))) if keeps_sizes else shortcuts.drop_size_inputs(module)
    inputs = [inputs[position] for position in kept]
    if is_flat:
        caching.keep_plans(module)
    weights = freezing.weights_among(module, inputs) if options.freezing else {}
    wrapped, inner = _trace(module, inputs, weights, options, watcher, is_cached)
    if is_flat and inner and inner.paths is not None:
        compiled = shortcuts.following(inner.paths, inner.function)
    else:
        compiled = partial(_unpacked, wrapped)
    compiled = freezing.watching_subclasses(compiled, weights)
    count = len(kept)

    def call(*inputs: Any) -> Any:
        # Dynamo passes only the kept inputs, but its wrappers may pass the original list.
        given = list(inputs) if len(inputs) == count else [inputs[i] for i in kept]
        if internals.is_in_forward_ad() and any(map(transforms.is_dual, given)):
            return transforms.run_eagerly(module, given, options)
        return compiled(given)

    return call


def _take_over(module: fx.GraphModule, options: Options) -> None:
    """Replaces the calls that PyTorch would trace into slower forms than Fusile's."""
    nodes = module.graph.nodes
    if [n for n in nodes if attention.take_over(n, options) or resampling.take_over(n)]:
        module.recompile()
    for node in nodes:
        if node.op == "get_attr" and all(map(_inlines_subgraph, node.users)):
            part = getattr(module, node.target, None)
            if isinstance(part, fx.GraphModule):
                _take_over(part, options)


def _inlines_subgraph(node: fx.Node) -> bool:
    """Any other subgraph, such as a branch of `cond`, is run by PyTorch."""
    return getattr(node.target, "__name__", "") in _INLINING_OPS


def _unpacked(function: Callable[..., Any], inputs: list[Any]) -> Any:
    return function(*inputs)


def _trace(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    weights: dict[int, torch.Tensor],
    options: Options,
    watcher: Watcher | None,
    is_cached: bool,
) -> tuple[Callable[..., Any], caching.Compiled | None]:
    """Returns AOTAutograd's function and, for inference, the compiled function that it wraps."""

    def inference_compiler(gm: fx.GraphModule, example_inputs: object) -> Any:
        frozen = freezing.frozen_inputs(gm.graph, weights)
        function = compile_graph(gm, options, watcher, inference=True, frozen=frozen)
        inner.append(caching.Compiled(function, shortcuts.paths_around_wrapper(gm, inputs)))
        return inner[-1]

    def forward_compiler(gm: fx.GraphModule, example_inputs: object) -> Any:
        return compile_graph(gm, options, watcher)

    def backward_compiler(gm: fx.GraphModule, example_inputs: object) -> Any:
        return _untraced(transforms.backward(gm, partial(compile_graph, gm, options, watcher)))

    inner: list[caching.Compiled] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(internals.floats_stay_scalars())
        if is_cached:
            inner = stack.enter_context(caching.looking_up(module, options, list(weights)))
        wrapped = internals.aot_autograd(
            module,
            inputs,
            fw_compiler=internals.cached_compiler(caching.Compiled, forward_compiler)
            if is_cached
            else forward_compiler,
            bw_compiler=_untraced(backward_compiler),
            inference_compiler=inference_compiler,
            partition_fn=partial(partition, options),
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
    # PyTorch keeps the compilers above, which must not keep the model's tensors alive.
    inputs, weights = [], {}
    return wrapped, inner[-1] if inner else None


def _compile_ahead(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options
) -> Callable[..., Any]:
    """Compiles for `aot_compile`. That stores only AOTAutograd's function, with no wrapper to watch
    tensor subclasses for changes, so those are not frozen."""
    if shortcuts.trains(module):
        raise Error("aot_compile stores only graphs for inference. Call it under torch.no_grad().")
    if options.verifies:
        raise Error('aot_compile cannot store the checks of "verify". Leave that option out.')
    weights = freezing.weights_among(module, inputs) if options.freezing else {}
    plain = {i: x for i, x in weights.items() if internals.wrapped_tensors(x) is None}
    return _trace(module, inputs, plain, options, None, is_cached=True)[0]


def _untraced(function: Callable[..., Any]) -> Any:
    """A backward pass may start inside a compiled function, where Dynamo would trace it."""
    return torch.compiler.disable(function)  # type: ignore[no-untyped-call]
