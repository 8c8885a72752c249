"""`flex_attention`, decomposed into ordinary ops, which fusion streams like any other attention."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusile._torch import internals
from fusile._torch.tensor import widened

OP = internals.flex_attention_op()
_NO_BLOCKS = 2**30  # the block size that stands for no block mask


def _at_every_score(function: Callable[..., Tensor], scores: Tensor, *given: Any) -> Tensor:
    """Maps `function` over the scores. Its arguments are `given[0]` unless that is None, the four
    positions, and the rest of `given`."""
    own, *captured = given
    leading = [] if own is None else [own]
    for dim in (3, 2, 1, 0):
        positions = [0 if i == dim else None for i in range(4)]
        function = torch.vmap(function, (*[0] * len(leading), *positions, *[None] * len(captured)))
    counts = (torch.arange(n, device=scores.device) for n in scores.shape)
    with internals.indexing_by_batched_scalars():
        return function(*leading, *counts, *captured)


def _is_listed(block_mask: tuple[Any, ...], scores: Tensor) -> Tensor:
    """Whether each score lies in a block that the mask lists, as either partial or full."""
    tables, (height, width) = block_mask[2:6], block_mask[-3:-1]
    batch, head, query, key = (torch.arange(n, device=scores.device) for n in scores.shape)
    spare = -(-key.shape[0] // width)  # a block past the last, for the entries that do not count
    blocks = [
        indices.where(torch.arange(indices.shape[-1], device=key.device) < counts[..., None], spare)
        for counts, indices in (tables[:2], tables[2:])
        if counts is not None
    ]
    entries = torch.cat(blocks, -1).clamp(0, spare).long()
    listed = entries.new_zeros(*entries.shape[:-1], spare + 1, dtype=torch.bool)
    listed = listed.scatter(-1, entries, True)[..., key // width]
    if listed.shape[0] != 1:
        listed = listed[batch % listed.shape[0]]
    if listed.shape[1] != 1:
        listed = listed[:, head % listed.shape[1]]
    return listed[:, :, query // height]


def written_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: object,
    score_mod_buffers: tuple[Any, ...] = (),
    mask_mod_buffers: tuple[Any, ...] = (),
    *,
    dtype: torch.dtype,
    order: list[int],
) -> tuple[Tensor, ...]:
    """The output, and in base 2 the log-sum-exp and the maximum of each query's scores."""
    wide = widened(dtype)
    sharing = query.shape[1] // key.shape[1]
    key, value = (x[:, :, None].expand(-1, -1, sharing, -1, -1).flatten(1, 2) for x in (key, value))
    with torch.autocast(query.device.type, enabled=False):
        scores = query.to(dtype).to(wide) @ key.to(dtype).to(wide).mT * scale
        is_seen = _at_every_score(block_mask[-1], scores, None, *mask_mod_buffers)
        if block_mask[-2] != _NO_BLOCKS:
            is_seen = is_seen & _is_listed(block_mask, scores)
        modified = _at_every_score(score_mod, scores, scores, *score_mod_buffers)
        scores = modified.to(wide).where(is_seen, -math.inf)
        most = scores.detach().amax(-1, keepdim=True)
        is_fully_masked = most == -math.inf
        exponentials = (scores - most.masked_fill(is_fully_masked, 0)).exp()
        total = exponentials.sum(-1, keepdim=True)
        safe_total = total.masked_fill(is_fully_masked, 1)
        output = (exponentials / safe_total).to(dtype) @ value.to(dtype)
    laid_out = output.permute(order).contiguous().permute([order.index(dim) for dim in range(4)])
    in_base_2 = (x.squeeze(-1) / math.log(2) for x in (most + safe_total.log(), most))
    return laid_out, *in_base_2
