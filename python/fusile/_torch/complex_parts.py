"""Rewrites complex arithmetic as arithmetic on real and imaginary parts, so that it can fuse.

Only computations that end in real tensors are rewritten, such as a rotary embedding. PyTorch still
computes a complex tensor that leaves the graph or that any other op uses.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusile._torch import nodes

aten = torch.ops.aten

Parts = tuple[fx.Node, fx.Node]
Call = Callable[..., fx.Node]

_RESHAPES = {aten.view.default, aten._unsafe_view.default}
_MOVES = {
    aten.alias.default,
    aten.detach.default,
    aten.expand.default,
    aten.permute.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.t.default,
    aten.transpose.int,
    aten.unsqueeze.default,
}
# These ops apply to the real and imaginary parts separately.
_LINEAR = {
    aten.clone.default,
    aten.index.Tensor,
    aten.index_select.default,
    aten.neg.default,
    aten.sum.dim_IntList,
}
_SUMS = {aten.add.Tensor, aten.sub.Tensor}


def rewrite(module: fx.GraphModule) -> None:
    graph = module.graph
    exits = graph.find_nodes(op="call_function", target=aten.view_as_real.default)
    if not exits:
        return
    parts: dict[fx.Node, Parts] = {}
    computed: set[fx.Node] = set()
    for node in list(graph.nodes):
        call = nodes.caller_before(node, like=node)
        if node in exits and nodes.first_operand(node) in computed:
            pair = [call(aten.unsqueeze.default, p, -1) for p in parts[nodes.first_operand(node)]]
            joined = call(aten.cat.default, pair, -1)
            joined.meta["val"] = nodes.example(node)
            node.replace_all_uses_with(joined)
        elif _is_complex(node):
            if found := _parts_of(node, parts, call):
                parts[node] = found
                is_view = node.target in {*_RESHAPES, *_MOVES, aten.view_as_complex.default}
                if not is_view or nodes.first_operand(node) in computed:
                    computed.add(node)
            else:
                parts[node] = _read(node)
    graph.eliminate_dead_code()


def _is_complex(node: fx.Node) -> bool:
    example = nodes.example(node)
    return isinstance(example, torch.Tensor) and example.dtype in (torch.cfloat, torch.cdouble)


def _halves(pair: fx.Node, call: Call) -> Parts:
    return call(aten.select.int, pair, -1, 0), call(aten.select.int, pair, -1, 1)


def _read(node: fx.Node) -> Parts:
    """Reads the parts from the memory of an input, or of a tensor that PyTorch has computed."""
    after = node.next
    while after.op == "placeholder":
        after = after.next
    call = nodes.caller_before(after, like=node)
    if not nodes.example(node).is_conj():
        return _halves(call(aten.view_as_real.default, node), call)
    real, imaginary = _halves(call(aten.view_as_real.default, call(aten._conj.default, node)), call)
    return real, call(aten.neg.default, imaginary)


def _parts_of(node: fx.Node, parts: dict[fx.Node, Parts], call: Call) -> Parts | None:
    op: Any = node.target
    args: Any = node.args
    if op is aten.view_as_complex.default:
        return _halves(args[0], call)
    if op is aten.complex.default:
        # Each is broadcast to the shape of both.
        real, imaginary = (
            call(aten.mul.Tensor, x, call(aten.ones_like.default, y)) for x, y in (args, args[::-1])
        )
        return real, imaginary
    if op is aten.polar.default:
        cosine, sine = (
            call(function, args[1]) for function in (aten.cos.default, aten.sin.default)
        )
        return call(aten.mul.Tensor, args[0], cosine), call(aten.mul.Tensor, args[0], sine)

    given = [parts.get(x) if isinstance(x, fx.Node) else None for x in args[:2]]
    dtype = nodes.example(node).dtype
    if not given or not given[0] or node.kwargs.keys() - {"memory_format"}:
        return None
    if any(x.is_complex() and x.dtype != dtype for x in nodes.operands(node)):
        return None
    (a, b), other = given[0], given[1] if len(given) > 1 else None

    def for_both(function: Callable[[fx.Node], fx.Node]) -> Parts:
        return function(a), function(b)

    if op in _RESHAPES:
        dense = {"memory_format": torch.contiguous_format}
        return for_both(lambda x: call(op, call(aten.clone.default, x, **dense), *args[1:]))
    if op in _MOVES or op in _LINEAR:
        return for_both(lambda x: call(op, x, *args[1:]))
    if op is aten._conj.default:
        return a, call(aten.neg.default, b)
    if op in _SUMS and other:
        return call(op, a, other[0]), call(op, b, other[1])
    if op is aten.mul.Tensor and other:
        ac, ad, bc, bd = (call(op, x, y) for x in (a, b) for y in other)
        return call(aten.sub.Tensor, ac, bd), call(aten.add.Tensor, ad, bc)
    return None
