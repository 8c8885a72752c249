"""Skips the work that PyTorch does around each call, where a graph does not need it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from fusile._torch import internals

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, torch.SymInt)

# For each input of a graph, a position among Dynamo's inputs, and perhaps an attribute of that.
Paths = list[tuple[int, str | None]]


def drop_size_inputs(module: fx.GraphModule) -> list[int]:
    """Makes the graph read sizes from its tensors, and returns the positions of the inputs left.

    Dynamo passes each symbolic extent as a separate input, at a microsecond apiece. Training keeps
    those inputs, because the partitioner needs them to pass sizes to the backward graph.
    """
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    if trains(module):
        return list(range(len(inputs)))
    extents = {
        extent.node.expr: (node, dim)
        for node in inputs
        if internals.is_fake(example := node.meta.get("example_value"))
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


def paths_around_wrapper(graph: fx.GraphModule, inputs: Sequence[Any]) -> Paths | None:
    """The paths from Dynamo's inputs to the graph's, or None if AOTAutograd's wrapper is needed.

    The graph is for inference, and is being compiled now.
    """
    has_gradient = any(isinstance(x, torch.Tensor) and x.requires_grad for x in inputs)
    if (torch.is_grad_enabled() and has_gradient) or not internals.wrapper_only_forwards():
        return None
    placeholders = graph.graph.find_nodes(op="placeholder")
    if all(type(x) in _PLAIN_TYPES for x in inputs):
        return [(i, None) for i in range(len(inputs))] if len(placeholders) == len(inputs) else None
    paths: Paths = []
    for position, names in (internals.source_of(node) or (-1, ()) for node in placeholders):
        # Some subclasses that are not parameters, such as a collective's result, must be awaited.
        is_parameter = position >= 0 and isinstance(inputs[position], torch.nn.Parameter)
        is_plain = position >= 0 and type(inputs[position]) in _PLAIN_TYPES
        if not is_plain and not (is_parameter and len(names) == 1):
            return None
        paths.append((position, names[0] if names else None))
    return paths


def following(paths: Paths, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    if all(path == (i, None) for i, path in enumerate(paths)):
        return function
    return lambda given: function([getattr(given[i], n) if n else given[i] for i, n in paths])


def trains(module: fx.GraphModule) -> bool:
    """Under `no_grad` a view of a parameter still says that it requires a gradient."""
    switches = any("grad_enabled" in str(node.target) for node in module.graph.nodes)
    return (torch.is_grad_enabled() or switches) and any(map(_needs_gradient, module.graph.nodes))


def _needs_gradient(node: fx.Node) -> bool:
    results = internals.tree_leaves(node.meta.get("example_value"))
    return node.op != "placeholder" and any(getattr(x, "requires_grad", False) for x in results)
