"""What the tests of the torch.compile backend share."""

import collections
import contextlib

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import fusile


def compiled(function, *, fallback=False, **settings):
    """A fresh trace of the whole function. By default no op of it may run in PyTorch."""
    torch.compiler.reset()
    settings = {"fullgraph": True, "options": {"fallback": fallback}} | settings
    return torch.compile(function, backend="fusile", **settings)


def tolerance(dtype):
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0
    return {1: 0, 2: 2e-2}.get(dtype.itemsize, 1e-4)


def assert_same(got, want, *, strides=True):
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        limit = tolerance(b.dtype)
        torch.testing.assert_close(a, b, rtol=limit, atol=limit, equal_nan=True)
        if strides and b.layout == torch.strided and b.numel():
            assert _steps(a) == _steps(b)


def _steps(tensor):
    return [step for step, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent > 1]


def copy_to(device, values):
    """Copies every tensor with its strides and its offset."""

    def copy(tensor):
        storage = tensor.untyped_storage().clone().to(device=device)
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        made = torch.empty(0, dtype=tensor.dtype, device=device).set_(storage, *layout)
        return made.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, values)


def check(function, *calls, device="cpu", **settings):
    """Each call must give eager's results, and leave its arguments as eager does."""
    ours = compiled(function, **settings)
    for arguments in calls:
        mine, theirs = copy_to(device, arguments), copy_to(device, arguments)
        assert_same(ours(*mine), function(*theirs))
        assert_same(mine, theirs)


def source_of(function, *arguments):
    torch.compiler.reset()
    return str(fusile.explain(function, *arguments, dynamic=True))


def gradients(function, *inputs):
    result = function(*inputs)
    weights = torch.arange(result.numel()).cos().reshape(result.shape).to(result)
    return result, torch.autograd.grad(result, inputs, weights)


@contextlib.contextmanager
def counting():
    """Gives a Counter, which afterwards holds what `fusile.stats()` gained."""
    gained, before = collections.Counter(), fusile.stats()
    yield gained
    gained.update(fusile.stats())
    gained.subtract(before)
