"""Replaces PyTorch's attention with an op of Fusile's own, before the graph is traced.

PyTorch would choose among several ops by device and by options, one of which saves all the scores
for the backward pass. This one saves only the output and the log-sum-exp, whatever the options.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from fusile._core import Error
from fusile._torch import flex, internals
from fusile._torch.lowering.products import why_not_ours
from fusile._torch.options import Options
from fusile._torch.tensor import first_order, memory_order, widened


def take_over(node: fx.Node, options: Options) -> bool:
    is_flex = node.target is flex.OP
    if not is_flex and node.target is not F.scaled_dot_product_attention:
        return False
    result = internals.tree_leaves(node.meta["example_value"])[0]
    is_timed = options.may_time_libraries and not result.requires_grad
    if why_not_ours(result.dtype, result.device, options) and not (is_flex or is_timed):
        return False
    order = memory_order(result) or list(range(result.dim()))
    node.target = flex.written_out if is_flex else _attend
    node.kwargs = {**node.kwargs, "dtype": result.dtype, "order": order}
    internals.mark_cacheable(node)
    return True


def substitute(node: fx.Node) -> Callable[..., Any] | None:
    """What to call for a node of an exported program, if that is attention."""
    if node.target not in (flex.OP, torch.ops.aten.scaled_dot_product_attention.default):
        return None
    result = internals.tree_leaves(node.meta["val"])[0]
    ours: Callable[..., Any] = flex.written_out if node.target is flex.OP else _attend
    return functools.partial(ours, dtype=result.dtype, order=first_order(result))


def _named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
    return dict(zip(names, args, strict=False)) | kwargs


def _attend(*args: Any, dtype: torch.dtype, order: list[int], **kwargs: Any) -> Tensor:
    """`dtype` is the result's type, which autocast may have chosen. `order` is its stride order."""
    given = _named(args, kwargs)
    query, key, value = given["query"], given["key"], given["value"]
    bias, dropout_p = given.get("attn_mask"), given.get("dropout_p", 0.0)
    if not _is_plain(query, key, value, bias, dropout_p):
        return F.scaled_dot_product_attention(*args, **kwargs)
    if bias is not None and bias.dtype == torch.bool:
        bias = torch.where(bias, 0.0, -math.inf)
    elif bias is not None and torch.is_autocast_enabled(query.device.type):
        bias = bias if bias.dtype == torch.float64 else bias.to(dtype)
    seed = None
    if dropout_p:
        seed = (torch.rand((), dtype=torch.float64, device=query.device) * 2**53).long()
    settings = bias, seed, dropout_p, given.get("is_causal", False), given.get("scale")
    operands = (x.to(dtype) for x in (query, key, value))
    output: Tensor = torch.ops.fusile.attention(*operands, *settings, order)[0]
    return output


def _is_plain(query: Tensor, key: Tensor, value: Tensor, bias: Any, dropout_p: float) -> bool:
    """Anything else is left to PyTorch, with its own rules and its own errors."""
    tensors = [query, key, value, *([] if bias is None else [bias])]
    return (
        not any(map(internals.is_transformed, tensors))
        and 0 <= dropout_p < 1
        and query.dim() == key.dim() == value.dim()
        and query.shape[:-3] == key.shape[:-3]
        and key.shape[:-1] == value.shape[:-1]
        and (query.dim() < 3 or query.shape[-3] >= key.shape[-3])
    )


@torch.library.register_fake("fusile::attention")  # type: ignore[untyped-decorator]
def _shapes(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    shape = *query.shape[:-1], value.shape[-1]
    output = torch.empty_permuted(shape, rest[-1], dtype=query.dtype, device=query.device)
    return output, *(query.new_empty(shape[:-1], dtype=widened(query.dtype)) for _ in range(2))


@torch.library.register_fake("fusile::attention_backward")  # type: ignore[untyped-decorator]
def _gradient_shapes(grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Any:
    scores = query.new_empty(*query.shape[:-1], key.shape[-2], dtype=widened(query.dtype))
    return *map(torch.empty_like, (query, key, value)), scores


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.numbers = inputs[5:8]


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    *operands, of_scores = torch.ops.fusile.attention_backward(grad, *saved, *ctx.numbers)
    bias = saved[-2]
    of_bias = of_scores.sum_to_size(bias.shape).to(bias.dtype) if ctx.needs_input_grad[3] else None
    return *operands, of_bias, *[None] * 5


torch.library.register_autograd("fusile::attention", _backward, setup_context=_save)


def by_library(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor]:
    """Computes our op's output, without dropout, by PyTorch's own attention."""
    bias, _, _, is_causal, scale, _ = rest
    shares_keys = query.shape[:-2] != key.shape[:-2]
    mask = None if bias is None else bias.to(query.dtype)
    settings = {"is_causal": is_causal, "scale": scale, "enable_gqa": shares_keys}
    return (F.scaled_dot_product_attention(query, key, value, mask, **settings),)


@functools.partial(torch.library.impl, "fusile::attention", "default")
def _written_out(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """A reference for verifying our op. It leaves out dropout, which is never compared."""
    bias, _, _, is_causal, scale, order = rest
    q, k = (x.to(widened(query.dtype)) for x in (query, key))
    if q.dim() > 2:
        k = k.repeat_interleave(q.shape[-3] // k.shape[-3], -3)
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), -math.inf)
    (output,) = by_library(query, key, value, *rest)
    laid_out = torch.empty_permuted(output.shape, order, dtype=output.dtype, device=output.device)
    scores = scores if bias is None else scores + bias
    maximum = F.pad(scores, (0, 1), value=-math.inf).amax(-1)  # there may be no keys
    log_sum = (scores - maximum[..., None]).logsumexp(-1).masked_fill(maximum == -math.inf, 0)
    return laid_out.copy_(output), maximum, log_sum


@functools.partial(torch.library.impl, "fusile::attention_backward", "default")
def _in_pytorch(grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Any:
    """The backward pass in PyTorch's ops. Used for batched gradients, which only PyTorch supports,
    and as a reference for verifying our op."""
    output, maximum, log_sum, bias, seed, _, is_causal, scale = rest
    if seed is not None:
        raise Error("attention with dropout has no batched gradients. Compute them one at a time.")
    wide, shared = maximum.dtype, key.shape[:-2]
    grad, q, k, v, output = (x.to(wide) for x in (grad, query, key, value, output))
    if q.dim() > 2:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    shift = maximum.masked_fill(maximum == -math.inf, 0)[..., None]
    weights = (q @ k.mT * scale + (0 if bias is None else bias) - shift - log_sum[..., None]).exp()
    weights = weights.tril() if is_causal else weights
    of_scores = weights * (grad @ v.mT - (grad * output).sum(-1, keepdim=True))
    of_key, of_value = (
        x.reshape(*shared, -1, *x.shape[-2:]).sum(-3)
        for x in (of_scores.mT @ q * scale, weights.mT @ grad)
    )
    gradients = zip((query, key, value), (of_scores @ k * scale, of_key, of_value), strict=True)
    return *(torch.empty_like(x).copy_(of_x) for x, of_x in gradients), of_scores
