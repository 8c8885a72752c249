"""Calls under `vmap` or forward-mode AD, whose tensors carry batch axes or tangents.

Dynamo does not notice a tangent, and does not see a backward pass at all.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

from fusile import _core
from fusile._torch import internals
from fusile._torch.options import Options

Boxed = Callable[[list[Any]], Any]


def is_dual(value: object) -> bool:
    unpack: Any = forward_ad.unpack_dual
    return isinstance(value, torch.Tensor) and unpack(value).tangent is not None


def run_eagerly(module: fx.GraphModule, inputs: list[Any], options: Options) -> Any:
    options.allow_fallback("The whole graph", "an input has a forward-mode tangent")
    _core.count_fallbacks(1)
    return module(*inputs)


def backward(module: fx.GraphModule, compile_graph: Callable[..., Boxed]) -> Boxed:
    """Where a gradient is batched or dual, the ops that depend on it run in PyTorch.

    The other ops stay in kernels, since only kernels can repeat the forward pass's random numbers.
    """
    inputs = module.graph.find_nodes(op="placeholder")
    positions = [i for i, node in enumerate(inputs) if internals.is_tangent(node)]
    plain = compile_graph()

    @functools.cache
    def transformed() -> Boxed:
        dependent = {inputs[i] for i in positions}
        for node in module.graph.nodes:
            if node.op == "call_function" and not dependent.isdisjoint(node.all_input_nodes):
                dependent.add(node)
        return compile_graph(transformed=dependent)

    def call(arguments: list[Any]) -> Any:
        is_plain = not any(_is_transformed(arguments[i]) for i in positions)
        return (plain if is_plain else transformed())(arguments)

    return internals.boxed(call)


def _is_transformed(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (
        internals.is_wrapped(value) or (internals.is_in_forward_ad() and is_dual(value))
    )
