"""From Dynamo's graph to forward and backward ATen graphs, by AOTAutograd."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch._aot_autograd import graph_compile
from torch._functorch.aot_autograd import aot_module_simplified

from fusile._core import Error
from fusile._torch import shortcuts
from fusile._torch.decompositions import decompositions
from fusile._torch.layouts import partition
from fusile._torch.options import Options
from fusile._torch.split import Watcher, compile_graph


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="fusile")` calls with each graph that it captures."""
    if mode is not None:
        raise Error(f"mode={mode!r} is a setting of Inductor, and Fusile has none. Leave it out.")
    return compile_module(module, inputs, Options.parse(options))


def compile_module(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, watcher: Watcher | None = None
) -> Callable[..., Any]:
    if any(isinstance(value, list | tuple | dict) for value in inputs):
        again = partial(compile_module, options=options, watcher=watcher)
        return flatten_graph_inputs(module, inputs, again)

    count = len(inputs)
    is_flat = isinstance(module, fx.GraphModule)  # and not the wrapper made above
    kept = shortcuts.drop_size_inputs(module) if is_flat else list(range(count))
    inputs = [inputs[position] for position in kept]
    unwrapped = []

    def inference_compiler(gm: fx.GraphModule, example_inputs: object) -> Any:
        function = compile_graph(gm, options, True, watcher)
        if is_flat and shortcuts.needs_no_wrapper(gm, inputs):
            unwrapped.append(function)
        return function

    def forward_compiler(gm: fx.GraphModule, example_inputs: object) -> Any:
        return compile_graph(gm, options, False, watcher)

    def backward_compiler(gm: fx.GraphModule, example_inputs: object) -> Any:
        return _untraced(compile_graph(gm, options, False, watcher))

    counters["aot_autograd"]["total"] += 1  # how Dynamo's DDPOptimizer learns that it is in use
    with _floats_stay_scalars():
        wrapped = aot_module_simplified(
            module,
            inputs,
            fw_compiler=forward_compiler,
            bw_compiler=_untraced(backward_compiler),
            inference_compiler=inference_compiler,
            partition_fn=partial(partition, options),
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
    if unwrapped:
        return shortcuts.taking(kept, unwrapped[0])
    return wrapped if len(kept) == count else shortcuts.taking(kept, lambda given: wrapped(*given))


def _untraced(function: Callable[..., Any]) -> Any:
    """A backward pass may start inside a compiled function, where Dynamo would trace it."""
    return torch.compiler.disable(function)  # type: ignore[no-untyped-call]


def _floats_stay_scalars() -> AbstractContextManager[object]:
    """Turns off the pass that rewrites symbolic floats as tensors.

    Programs take floats as run-time arguments anyway, and the pass has Dynamo trace the whole
    model again if a single float, such as a norm's `eps`, does not suit it.
    """
    return mock.patch.object(graph_compile, "tensorify_python_scalars", lambda *_: None)
