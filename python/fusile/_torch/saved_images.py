"""Makes a forward graph save the images around its convolutions channels last, as computed.

Users cannot see this layout, since only the backward graph reads the saved images.
"""

import operator
from typing import Any

import torch
from torch import fx

from fusile._torch import nodes
from fusile._torch.lowering import find_lowering
from fusile._torch.lowering.products import why_not_ours
from fusile._torch.options import Options
from fusile._torch.tensor import memory_order

aten = torch.ops.aten

_SAME_IMAGE = (aten.alias.default, aten.detach.default, operator.getitem)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def keep_channels_last(
    forward: fx.Graph, backward: fx.Graph, forward_outputs: int, options: Options
) -> None:
    output = forward.output_node()
    results: Any = output.args[0]
    visible, saved = list(results[:forward_outputs]), list(results[forward_outputs:])
    images = _images(forward, options)
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder")}
    body = next(node for node in backward.nodes if node.op != "placeholder")
    for position, node in enumerate(saved):
        if node not in images or node in visible or node.name not in inputs:
            continue
        traced = nodes.example(node)
        if not isinstance(traced, torch.Tensor):
            continue
        with traced.fake_mode:  # type: ignore[attr-defined]
            held = torch.empty_like(traced, memory_format=_FORMATS[traced.dim()])
        if memory_order(traced) == memory_order(held):
            continue
        saved[position] = _copy(node, held, before=output)
        # This copy is free, unless something needs the strides that were traced.
        taken = inputs[node.name]
        users = list(taken.users)
        restored = _copy(taken, traced, before=body)
        for user in users:
            user.replace_input_with(taken, restored)
        taken.meta["val"] = held
    output.args = ((*visible, *saved),)


def _images(forward: fx.Graph, options: Options) -> set[fx.Node]:
    """The results of our convolutions, and of the fused ops after them that still give images."""
    images: set[fx.Node] = set()
    for node in forward.nodes:
        if node.op != "call_function" or not nodes.results(node):
            continue
        result = nodes.results(node)[0]
        op: Any = node.target
        if op is aten.convolution.default:
            is_image = why_not_ours(result.dtype, result.device, options) is None
        else:
            is_image = not images.isdisjoint(node.all_input_nodes) and (
                op in _SAME_IMAGE
                or (not nodes.why_outside_plan(node) and find_lowering(op) is not None)
            )
        if is_image and result.dim() in _FORMATS:
            images.add(node)
    return images


def _copy(node: fx.Node, example: torch.Tensor, before: fx.Node) -> fx.Node:
    with before.graph.inserting_before(before):
        copy = before.graph.call_function(aten.clone.default, (node,))
    copy.meta = node.meta | {"val": example}
    return copy
