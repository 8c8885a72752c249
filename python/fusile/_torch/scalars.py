"""Raises where eager would for a Python number, as for `fill_(256)` on uint8.

Which numbers an op refuses varies from op to op and between releases, so PyTorch is asked: given
a number that its tensor's type cannot hold, the op is tried on tiny tensors. This happens while
tracing, before an op is decomposed. A symbolic number gets a guard that keeps it in the range.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_free_unbacked_symbols

from fusile._torch import internals
from fusile._torch.internals import OpOverload
from fusile._torch.tensor import first_size

aten = torch.ops.aten

_EXTREME_INTS = (-(2**62), 2**62, 2**63)
_EXTREME_FLOATS = (-(2**62), 2**62, -1e300, 1e300)


def checked_arguments(op: OpOverload) -> list[str]:
    if op.overloadpacket is aten.arange:  # its numbers are also the size of its result
        return []
    return [
        argument.name
        for argument in internals.schema(op).arguments
        if "number" in str(argument.type)
    ]


def check(op: OpOverload, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    positional = (argument.name for argument in internals.schema(op).arguments)
    given = dict(zip(positional, args, strict=False)) | kwargs
    tensors = (value.dtype for value in given.values() if isinstance(value, torch.Tensor))
    dtype = given.get("dtype") or next((t for t in tensors if t != torch.bool), None)
    if dtype is None or dtype == torch.bool or dtype.is_complex:
        return
    for name in names:
        number: Any = given.get(name)
        is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat)
        if not is_symbolic and not isinstance(number, int | float):
            continue
        low, high = _range_of(dtype)
        if op.overloadpacket is aten.pow and not dtype.is_floating_point:
            low = 0
        extremes = _EXTREME_INTS if isinstance(number, torch.SymInt) else _EXTREME_FLOATS
        if is_symbolic and (
            has_free_unbacked_symbols(number)
            or (isinstance(number, torch.SymInt) and high > 2**64)
            or not any(_refusal(op, given, name, extreme) for extreme in extremes)
        ):
            continue
        if not low <= number <= high and (error := _refusal(op, given, name, guard_scalar(number))):
            raise error


def _range_of(dtype: torch.dtype) -> tuple[float, float]:
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min, limits.max


def _refusal(
    op: OpOverload, given: Mapping[str, Any], name: str, number: object
) -> Exception | None:
    """The error that eager raises because of this number, if any. The number is to blame if the
    error goes away when it is replaced by 1, or when every number is, since another may be out of
    range too."""
    with internals.untraced(), torch.random.fork_rng([]):
        small = {key: _miniature(value) for key, value in given.items()}
        error = _error_of(op, small | {name: number})
        numbers = [key for key in checked_arguments(op) if isinstance(small.get(key), int | float)]
        harmless = {name: 1}, {key: type(small[key])(1) for key in numbers}
        return (
            error if error and not all(_error_of(op, small | ones) for ones in harmless) else None
        )


def _miniature(value: Any) -> Any:
    """Shrinks extents only to 2, since PyTorch may take another path for 0 or 1 elements."""
    if isinstance(value, torch.Tensor):
        return torch.zeros(_miniature(value.shape), dtype=value.dtype, device="cpu")
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, list | tuple):
        return [
            min(first_size(x), 2) if isinstance(x, int | torch.SymInt) else _miniature(x)
            for x in value
        ]
    # Keep each number's kind, which can decide the type that another number must fit.
    return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(value), value)


def _error_of(op: OpOverload, arguments: Mapping[str, Any]) -> Exception | None:
    try:
        op(**arguments)
    except (RuntimeError, ValueError, OverflowError) as error:
        return error
    return None
