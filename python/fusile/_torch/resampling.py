"""Interpolates along one axis at a time, in place of PyTorch's decomposition.

PyTorch's version gathers every corner around each result, and its gradient scatters to every
corner. PyTorch applies it before a backend's decompositions, so ours must be substituted before
tracing. It is written in PyTorch's ops, and not with the `resize` composite, so that it has a
gradient.
"""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusile._torch import internals
from fusile._torch.tensor import memory_order, widened

_SIGNATURE = inspect.signature(F.interpolate)


def take_over(node: fx.Node) -> bool:
    if node.target is not F.interpolate:
        return False
    given = _SIGNATURE.bind(*node.args, **node.kwargs).arguments
    result = node.meta["example_value"]
    order = memory_order(result)
    is_linear = given.get("mode", "").endswith("linear") and not given.get("antialias")
    if not (is_linear or _only_repeats(given)) or not result.is_floating_point() or order is None:
        return False
    node.target, node.args, node.kwargs = _interpolate, (), {**given, "order": order}
    internals.mark_cacheable(node)
    return True


def _only_repeats(given: dict[str, Any]) -> bool:
    """Whether it takes the nearest elements, at scales for which float32 finds them exactly."""
    scales = given.get("scale_factor")
    return given.get("mode", "nearest") in ("nearest", "nearest-exact") and all(
        scale in (1, 2, 4, 8, 16)
        for scale in (scales if isinstance(scales, list | tuple) else [scales])
    )


def _interpolate(order: list[int], **given: Any) -> Tensor:
    """`order` is the result's stride order."""
    x = given.pop("input")
    like = F.interpolate(x.detach(), **given)  # for its shape and type; nothing reads it
    repeats, scales = _only_repeats(given), given.get("scale_factor")
    if given.get("recompute_scale_factor") and not repeats:
        scales = None
    y = x.to(widened(like.dtype))
    for dim in reversed(_resampled_axes(x, like)):
        scale: Any = scales[dim - 2] if isinstance(scales, list | tuple) else scales
        if repeats:
            y = y.repeat_interleave(int(scale), dim)
        else:
            y = _along(y, dim, like.shape[dim], scale, given.get("align_corners"))
    y = y.to(like.dtype).permute(order).clone(memory_format=torch.contiguous_format)
    result: Tensor = y.permute([order.index(dim) for dim in range(x.dim())])
    return result


def _resampled_axes(x: Tensor, result: Tensor) -> list[int]:
    """On the CPU, eager copies an axis that keeps its extent, whatever the scale factor. On a GPU
    it does so only if every axis keeps its extent."""
    axes = list(range(2, x.dim()))
    changed = [dim for dim in axes if not guard_or_false(result.shape[dim] == x.shape[dim])]
    return axes if changed and x.is_cuda else changed


def _along(x: Tensor, dim: int, count: int, scale: float | None, aligns: bool | None) -> Tensor:
    extent, steps = x.shape[dim], torch.arange(count, device=x.device).to(x.dtype)
    if aligns:
        at = steps.mul((extent - 1) / torch.sym_max(count - 1, 1))
    else:
        at = ((steps + 0.5) * (1 / scale if scale else extent / count) - 0.5).clamp(min=0)
    below = at.long().clamp(max=extent - 1)
    above = (below + 1).clamp(max=extent - 1)
    share = (at - below).clamp(max=1).view([-1] + [1] * (x.dim() - 1 - dim))
    return x.index_select(dim, below) * (1 - share) + x.index_select(dim, above) * share
