"""Makes the backward graph recompute a very wide product instead of saving it.

A language model's logits are many times as large as their operands, and the loss only reduces them.
Attention's scores are large too, and only weight a narrow product. When recomputed, these values
and their gradients exist only a tile at a time, inside the products that use them.
"""

import math
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusile._torch import nodes
from fusile._torch.internals import OpOverload
from fusile._torch.lowering.products import why_not_ours
from fusile._torch.options import Options
from fusile._torch.tensor import first_size, widened

aten = torch.ops.aten

# The compiler nests a product inside another within these bounds: see its `is_worth_nesting`.
_DEEPEST = {"cpu": 1024, "cuda": 256}
_NARROWEST, _LEAST_RATIO, _FEWEST_ELEMENTS = 4096, 8, 2**20
_WIDEST_HEAD = 256
_BATCHED = (aten.bmm.default, aten.baddbmm.default)
_SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
_KEEPS_ELEMENTS = {aten._to_copy, aten._unsafe_view, aten.clone, aten.tril, aten.triu}
_KEEPS_ELEMENTS |= {aten.full_like, aten.ones_like, aten.zeros_like}
_TAKES_ONLY_TYPE = {aten.new_full, aten.new_ones, aten.new_zeros}
_REDUCES = {aten.amax, aten.amin, aten.sum, aten.mean, aten.var, aten.var_mean, aten.gather}


def recompute(joint: fx.Graph, forward_outputs: int, options: Options) -> None:
    results = joint.output_node().args[0]
    assert isinstance(results, list | tuple)
    outputs = {node for node in results[:forward_outputs] if isinstance(node, fx.Node)}
    forward = set(outputs)
    for node in reversed(joint.nodes):
        if node in forward:
            forward.update(node.all_input_nodes)
    wide = [node for node in joint.nodes if node in forward and _is_wide_product(node, options)]
    unsaved = set().union(*(_only_reduced(node, forward, outputs) for node in wide))
    if not unsaved:
        return
    grown = _grown(joint)
    for node in reversed(joint.nodes):
        is_weighted = node.target in _BATCHED and not unsaved.isdisjoint(node.all_input_nodes)
        if node in unsaved or (node in forward and is_weighted):
            unsaved.update(grown.intersection(node.all_input_nodes))
    for node in [node for node in joint.nodes if node in unsaved]:
        node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)
        if node.target in _SOFTMAXES:
            _write_out(node)


def _write_out(softmax: fx.Node) -> None:
    """Decomposes the softmax, so that its maximum and its sum can be saved."""
    scores, dim = softmax.args[:2]
    result: Any = nodes.example(softmax)

    def call(op: OpOverload, *args: Any, **kwargs: Any) -> fx.Node:
        node = nodes.caller_before(softmax, like=softmax)(op, *args, **kwargs)
        if op.overloadpacket in _REDUCES:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        return node

    wide = call(aten._to_copy.default, scores, dtype=widened(result.dtype))
    most = call(aten.amax.default, wide, [dim], True)
    is_safe = softmax.target is aten._safe_softmax.default  # A row of minus infinity gives zeros.
    if is_safe:
        is_fully_masked = call(aten.eq.Scalar, most, -math.inf)
        most = call(aten.masked_fill.Scalar, most, is_fully_masked, 0)
    weights = call(aten.exp.default, call(aten.sub.Tensor, wide, most))
    scale = call(aten.reciprocal.default, call(aten.sum.dim_IntList, weights, [dim], True))
    if is_safe:
        scale = call(aten.masked_fill.Scalar, scale, is_fully_masked, 0)
    softmax.target = aten._to_copy.default
    softmax.args = (call(aten.mul.Tensor, weights, scale),)
    softmax.kwargs = {"dtype": result.dtype, "memory_format": torch.contiguous_format}


def _elements(node: fx.Node) -> int:
    return max((math.prod(map(first_size, t.shape)) for t in nodes.results(node)), default=0)


def _length(extent: int | torch.SymInt) -> int:
    """Counts a symbolic length as long, since the trace must also serve far longer inputs."""
    return extent if isinstance(extent, int) else max(first_size(extent), _FEWEST_ELEMENTS)


def _grown(joint: fx.Graph) -> set[fx.Node]:
    """Values expanded from smaller tensors by elementwise ops, such as masks or repeated keys."""
    grown: set[fx.Node] = set()
    for node in joint.nodes:
        op = node.target
        if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded in op.tags:
            continue
        sources = node.all_input_nodes
        if _is_elementwise(op) and all(
            s in grown or _elements(s) < _elements(node) for s in sources
        ):
            grown.add(node)
    return grown


def _is_elementwise(op: OpOverload) -> bool:
    return torch.Tag.pointwise in op.tags or op.is_view or op.overloadpacket in _KEEPS_ELEMENTS


def _is_wide_product(node: fx.Node, options: Options) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default, *_BATCHED):
        return False
    left, right = nodes.operands(node)[-2:]
    rows, depth, width = _length(left.shape[-2]), *map(first_size, right.shape[-2:])
    if node.target in _BATCHED:
        width = _length(right.shape[-1])
        is_wide = depth <= _WIDEST_HEAD and min(rows, width) >= _LEAST_RATIO // 2 * depth
    else:
        is_shallow = depth <= _DEEPEST.get(right.device.type, 0)
        is_wide = is_shallow and width > max(_NARROWEST, _LEAST_RATIO * depth - 1)
    return (
        is_wide
        and math.prod(map(first_size, left.shape[:-2])) * rows * width >= _FEWEST_ELEMENTS
        and why_not_ours(right.dtype, right.device, options) is None
    )


def _is_narrow(user: fx.Node, product: fx.Node) -> bool:
    side = min(map(first_size, nodes.example(user).shape[-2:]))
    length = min(map(_length, nodes.example(product).shape[-2:]))
    return side <= _WIDEST_HEAD and side * (_LEAST_RATIO // 2) <= length


def _is_looked_for(extreme: fx.Node) -> bool:
    """Whether elements are compared with this extreme, as in its gradient. If so, the extreme and
    the elements must come from the same computation."""
    return any(
        user.target is aten.eq.Tensor
        or (isinstance(user.target, OpOverload) and user.target.is_view and _is_looked_for(user))
        for user in extreme.users
    )


def _only_reduced(product: fx.Node, forward: set[fx.Node], outputs: set[fx.Node]) -> set[fx.Node]:
    """The product and the same-sized values computed from it, or nothing if any must be stored."""
    found, pending = {product}, [product]
    while pending:
        node = pending.pop()
        if node in outputs:
            return set()
        for user in forward.intersection(node.users) - found:
            op = user.target
            if op is aten.native_dropout.default:  # Its mask can be drawn again.
                found.update([user, *user.users])
                pending.extend(user.users)
                continue
            if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded in op.tags:
                return set()
            if op.overloadpacket in (aten.amax, aten.amin) and _is_looked_for(user):
                found.add(user)
            if op.overloadpacket in _REDUCES | _TAKES_ONLY_TYPE or not nodes.results(user):
                continue
            if op in _BATCHED and _is_narrow(user, product):
                continue
            if not _is_elementwise(op) and op not in _SOFTMAXES:
                return set()
            found.add(user)
            pending.append(user)
    return found
