"""Leaves out the work that PyTorch does around each call, where a graph has no need of it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, torch.SymInt)


def drop_size_inputs(module: fx.GraphModule) -> list[int]:
    """Has the graph read sizes from its tensors, and returns the positions of the inputs left.

    Dynamo passes each symbolic extent as an input of its own, at a microsecond apiece.
    """
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    extents = {
        extent.node.expr: (node, dim)
        for node in inputs
        if type(example := node.meta.get("example_value")) is torch._subclasses.FakeTensor
        for dim, extent in enumerate(tuple[Any, ...](example.shape))
        if isinstance(extent, torch.SymInt)
    }
    first_op = next(node for node in graph.nodes if node.op != "placeholder")
    kept = []
    for position, node in enumerate(inputs):
        size = node.meta.get("example_value")
        if not isinstance(size, torch.SymInt) or size.node.expr not in extents:
            kept.append(position)
            continue
        if node.users:
            with graph.inserting_before(first_op):
                read = graph.call_method("size", extents[size.node.expr])
            read.meta["example_value"] = size
            node.replace_all_uses_with(read)
        graph.erase_node(node)
    if len(kept) < len(inputs):
        module.recompile()
    return kept


def taking(kept: Sequence[int], boxed: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """Dynamo passes the inputs that the graph has now; its wrappers may pass those it had."""
    count = len(kept)

    def call(*inputs: Any) -> Any:
        return boxed(list(inputs) if len(inputs) == count else [inputs[i] for i in kept])

    return call


def needs_no_wrapper(graph: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd's wrapper would only pass on the inputs and results of this graph.

    The graph is for inference, and is being compiled now.
    """
    context = TracingContext.try_get()
    traced = context.fw_metadata if context else None
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    return (
        traced is not None
        and all(type(x) in _PLAIN_TYPES for x in inputs)
        and len(graph.graph.find_nodes(op="placeholder")) == len(inputs)
        and not any(x.mutates_data or x.mutates_metadata for x in traced.input_info)
        and all(x.output_type == OutputType.non_alias for x in traced.output_info)
        and traced.grad_enabled_mutation is None
        and not traced.tokens
        and not TracingContext.get().fakify_first_call  # as under DistributedDataParallel
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
        and not torch._C._is_any_autocast_enabled()
    )
