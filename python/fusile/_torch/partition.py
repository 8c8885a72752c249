"""Splits a traced step of training into its forward and backward graphs.

PyTorch's partitioner may have the backward graph repeat a random op, under a checkpoint or to meet
a memory budget. Such an op must draw the same numbers both times.
"""

import functools
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusile._torch import internals, nodes, saved_images, wide_products
from fusile._torch.internals import OpOverload
from fusile._torch.lowering import SEED, can_take_seed, draw_seed
from fusile._torch.options import Options

_RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
_DRAW = "fusile_draw"  # in a random node's `meta`: a number that its copies share


def partition(
    options: Options, joint: fx.GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    for number, node in enumerate(filter(nodes.is_random, joint.graph.nodes)):
        node.meta[_DRAW] = number
    wide_products.recompute(joint.graph, num_fwd_outputs, options)
    while True:
        _give_seeds(joint.graph)
        forward, backward = internals.min_cut(
            joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs
        )
        # The partitioner keeps random numbers equal only for ops that are marked as recomputed.
        repeated = _draws(forward.graph) & _draws(backward.graph)
        unmarked = [n for n in joint.graph.nodes if n.meta.get(_DRAW) in repeated]
        unmarked = [n for n in unmarked if n.meta.get("recompute") not in _RECOMPUTED]
        if not unmarked:
            break
        for node in unmarked:
            node.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE

    _save_before_updates(forward.graph, num_fwd_outputs)
    _draw_seeds(forward.graph)
    for module in (forward, backward):
        _restore_ops(module.graph)
    _describe_replays(backward.graph)
    saved_images.keep_channels_last(forward.graph, backward.graph, num_fwd_outputs, options)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _save_before_updates(forward: fx.Graph, num_fwd_outputs: int) -> None:
    """Saves a copy of any input that the forward graph goes on to update. Eager does not save such
    an input, but a backward graph that recomputes values may need it."""
    updates = {nodes.first_operand(n): n for n in forward.nodes if nodes.is_input_update(n)}

    @functools.cache
    def unaffected(node: fx.Node) -> fx.Node:
        if node in updates:
            before = min(updates.values())
            return nodes.caller_before(before, like=node)(torch.ops.aten.clone.default, node)
        if not isinstance(node.target, OpOverload) or not node.target.is_view:
            return node
        base = unaffected(nodes.first_operand(node))
        if base is node.args[0]:
            return node
        call = nodes.caller_before(forward.output_node(), like=node)
        return call(node.target, base, *node.args[1:], **node.kwargs)

    results: Any = forward.output_node().args[0]
    saved = fx.map_arg(tuple(results[num_fwd_outputs:]), unaffected)
    forward.output_node().args = ((*results[:num_fwd_outputs], *saved),)


def _draws(graph: fx.Graph) -> set[int]:
    return {node.meta[_DRAW] for node in filter(nodes.is_random, graph.nodes)}


def _seeded(op: OpOverload, seed: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces a random op during partitioning, so that the partitioner sees a pure function."""
    return op(*args, **kwargs)


def _give_seeds(joint: fx.Graph) -> None:
    """Recomputed ops that will be fused take their seeds as inputs, since only inputs are saved
    under every budget. For the other ops PyTorch saves the state of the generator."""
    for node in list(filter(nodes.is_random, joint.nodes)):
        is_fused = can_take_seed(node) and not nodes.why_outside_plan(node)
        if not is_fused or node.meta.get("recompute") not in _RECOMPUTED:
            continue
        inputs = joint.find_nodes(op="placeholder")
        with joint.inserting_before(next(filter(internals.is_tangent, inputs), inputs[-1].next)):
            seed = joint.placeholder(f"primals_seed_{node.meta[_DRAW]}")
        result: Any = nodes.results(node)[0]
        with result.fake_mode:
            seed.meta = {"val": result.new_empty((), dtype=torch.int64), SEED: True}
        node.target, node.args = _seeded, (node.target, seed, *node.args)


def _draw_seeds(forward: fx.Graph) -> None:
    body = next(node for node in forward.nodes if node.op != "placeholder")
    for seed in forward.find_nodes(op="placeholder"):
        if seed.meta.get(SEED):
            with forward.inserting_before(body):
                drawn = forward.call_function(draw_seed, (nodes.example(seed).device,))
            drawn.meta["val"] = nodes.example(seed)
            seed.replace_all_uses_with(drawn)
            forward.erase_node(seed)


def _restore_ops(graph: fx.Graph) -> None:
    for node in [node for node in graph.nodes if node.target is _seeded]:
        op: Any
        op, seed, *args = node.args
        node.target, node.args, node.kwargs = op, tuple(args), {**node.kwargs, SEED: seed}


def _describe_replays(backward: fx.Graph) -> None:
    """Adds the missing examples for ops that PyTorch reruns from a saved generator state."""
    for node in backward.nodes:
        if node.op == "call_function" and "val" not in node.meta and len(node.args) > 1:
            examples: Any = fx.map_arg((node.args, node.kwargs), nodes.example)
            (state, op, *args), kwargs = examples
            if isinstance(op, OpOverload):
                with state.fake_mode:
                    node.meta["val"] = op(*args, **kwargs)
