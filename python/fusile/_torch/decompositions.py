"""The ops that PyTorch rewrites into simpler ones while it traces.

An op with a lowering of its own is kept whole: that traces far faster, and keeps eager's strides.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import torch

from fusile._torch import internals, scalars
from fusile._torch.internals import OpOverload
from fusile._torch.lowering import LOWERINGS
from fusile._torch.lowering.losses import MEAN
from fusile._torch.nodes import can_cross

aten = torch.ops.aten
Decomposition = Callable[..., Any]

_BEYOND_CORE = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _log_softmax
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    batch_norm_backward diagonal_scatter dist elu hardtanh leaky_relu
    narrow_copy permute_copy special_ndtr unbind_copy upsample_bicubic2d upsample_bilinear2d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
""".split()  # noqa: SIM905

# These are not decomposed: PyTorch's own kernels are faster than the decompositions, or round
# differently.
_LIBRARY_CALLS = {
    aten._embedding_bag,
    aten._trilinear,
    aten.isin,
    aten.linspace,
    aten.logspace,
}

# Optimisers use `_foreach_` ops. Each becomes one op per tensor, and fusion merges those again.
_FOREACH: dict[str, Decomposition] = {
    **{
        name: getattr(torch, name)
        for name in "abs add clamp_max clamp_min div exp lerp log mul neg pow reciprocal "  # noqa: SIM905
        "rsqrt sign sqrt sub".split()
    },
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}
_PACKED_SCALARS = {aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor}

_is_within_op = contextvars.ContextVar("is_within_op", default=False)


@functools.cache
def decompositions() -> dict[Any, Decomposition]:
    table = internals.decompositions([getattr(aten, name) for name in _BEYOND_CORE])
    table[aten.nll_loss_backward.default] = _nll_loss_backward
    table[aten.addcmul.default] = functools.partial(_addcmul, table[aten.addcmul.default])
    table[aten.threshold.default] = functools.partial(_threshold, table[aten.threshold.default])
    table[aten.mv.default] = functools.partial(_mv, table[aten.mv.default])
    shuffle = aten.channel_shuffle.default
    table[shuffle] = functools.partial(_as_new_tensor, table[shuffle])
    table[internals.captured_gradient_op()] = _zeros_and_scatter
    for name, function in _FOREACH.items():
        for overload in _overloads(getattr(aten, f"_foreach_{name}")) - _PACKED_SCALARS:
            table[overload] = functools.partial(_for_each, function)
    table = {op: f for op, f in table.items() if op.overloadpacket not in _LIBRARY_CALLS}
    # An op with a lowering is kept whole, and is listed only so that its scalar arguments are
    # checked.
    table |= {op: _keep for key in LOWERINGS if not isinstance(key, str) for op in _overloads(key)}
    return {
        op: functools.partial(_rewrite, op, scalars.checked_arguments(op), function)
        for op, function in table.items()
        if not internals.schema(op).is_mutable
        and (function is not _keep or scalars.checked_arguments(op))
    }


def _overloads(op: Any) -> set[OpOverload]:
    return {op} if isinstance(op, OpOverload) else {getattr(op, name) for name in op.overloads()}


def _keep(*args: Any, **kwargs: Any) -> Any:
    return NotImplemented


def _rewrite(
    op: OpOverload, numbers: list[str], decomposition: Decomposition, /, *args: Any, **kwargs: Any
) -> Any:
    """Leaves an op on complex or sparse tensors whole, since PyTorch will run it anyway."""
    leaves = internals.tree_leaves((args, kwargs))
    if not all(can_cross(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)):
        return NotImplemented
    if numbers and not _is_within_op.get():
        scalars.check(op, numbers, args, kwargs)
    # The ops inside a `_foreach_` op are checked too. Those inside any other decomposition are not,
    # since the outer op may accept a number that they would refuse.
    outer = _is_within_op.set(_is_within_op.get() or "_foreach_" not in str(op))
    try:
        return decomposition(*args, **kwargs)
    finally:
        _is_within_op.reset(outer)


def _truncated(number: Any, *tensors: torch.Tensor) -> Any:
    """Some ops on integers truncate a float in eager, but not in PyTorch's decompositions."""
    is_float = isinstance(number, float | torch.SymFloat)
    return (
        torch.sym_int(number)
        if is_float and not any(map(torch.is_floating_point, tensors))
        else number
    )


def _addcmul(pytorchs: Decomposition, /, *tensors: torch.Tensor, value: Any = 1) -> Any:
    return pytorchs(*tensors, value=_truncated(value, *tensors))


def _threshold(pytorchs: Decomposition, /, x: torch.Tensor, threshold: Any, value: Any) -> Any:
    return pytorchs(x, _truncated(threshold, x), _truncated(value, x))


def _mv(pytorchs: Decomposition, /, matrix: torch.Tensor, vector: torch.Tensor) -> Any:
    """Eager refuses bools, but PyTorch's decomposition accepts them."""
    return NotImplemented if matrix.dtype == torch.bool else pytorchs(matrix, vector)


def _as_new_tensor(pytorchs: Decomposition, /, *args: Any) -> Any:
    """For a decomposition that may return a view of its operand, which eager never does."""
    return pytorchs(*args).clone()


def _nll_loss_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """Compares the label with each class. Unlike a scatter into zeros, this fuses with users."""
    target = target.long()
    counted = target != ignored
    value = -grad / total_weight if reduction == MEAN else -grad
    if weight is not None:
        value = value * weight.gather(0, target.where(counted, 0).flatten()).view(target.shape)
    classes = torch.arange(x.shape[-1], dtype=torch.int32, device=x.device)
    chosen = target.where(counted, -1).int().unsqueeze(-1)
    return value.expand(target.shape).unsqueeze(-1).where(chosen == classes, 0)


def _zeros_and_scatter(shape: list[int], indices: list[Any], values: torch.Tensor) -> torch.Tensor:
    return (
        values.new_zeros(shape).index_put(tuple(indices), values, True) if indices else values.sum()
    )


def _for_each(function: Decomposition, /, *args: Any, **kwargs: Any) -> list[Any]:
    count = max(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]
