"""Tells a wrong result from one that is only rounded in another way."""

import math

import torch

# The tolerance, as a fraction of an element's magnitude plus the mean magnitude.
_TOLERANCES = {1: 0.25, 2: 0.05, 4: 1e-3, 8: 1e-6}  # by the bytes of the narrowest float used
# An error of up to this many times PyTorch's own is accepted.
_LIKE_EAGER = 8
# Integers that follow from floats, such as an argmax, may differ at near ties.
_SHARE_OF_INTEGERS = 0.01


def difference(
    got: torch.Tensor, want: torch.Tensor, float_bytes: int | None, exact: torch.Tensor | None
) -> str | None:
    """Describes the difference, or returns None if it is tolerable. `exact` is a float64 result."""
    if got.numel() == 0:
        return None
    if not want.is_floating_point():
        wrong = got != want if exact is None else (got != want) & (want == exact)
        allowed = _SHARE_OF_INTEGERS * got.numel() if float_bytes else 0
    else:
        ours, theirs = got.double(), want.double()
        sizes = theirs.abs().nan_to_num(0, 0, 0)
        slack = _TOLERANCES[float_bytes or want.itemsize] * (sizes + sizes.mean())
        if exact is not None:
            slack += _LIKE_EAGER * (theirs - exact).abs().nan_to_num(0, 0, 0).max()
        wrong, allowed = ~_are_within(ours, theirs, slack), 0
        if exact is not None:
            wrong &= ~_are_within(ours, exact.double(), slack)
    if (count := int(wrong.sum())) <= math.floor(allowed):
        return None
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{count} of {got.numel()} elements differ. The first, at {list(first)}, is "
        f"{got[first].item()!r} where PyTorch has {want[first].item()!r}"
    )


def _are_within(a: torch.Tensor, b: torch.Tensor, slack: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan()) | ((a - b).abs() <= slack)


def holds_the_same(got: torch.Tensor, want: torch.Tensor, float_bytes: int | None) -> bool:
    """Compares sorted elements, since a kernel's buffer may have split or reordered axes."""

    def in_order(x: torch.Tensor) -> torch.Tensor:
        return (x.double() if x.is_floating_point() else x.long()).flatten().sort().values

    return difference(in_order(got), in_order(want), float_bytes, None) is None
