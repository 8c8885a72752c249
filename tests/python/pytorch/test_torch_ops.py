"""PyTorch's own OpInfo samples, for every op in docs/pytorch-ops.md.

The quick run takes a few samples of a few ops, and `-m thorough` a few samples of every op, with
gradients and errors. A seed chooses them. `-m slow` takes every sample.
"""

import functools
import random
import re

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torch_checks import compiled, copy_to, tolerance
from torch_op_list import CLAIMED, PAGE, page

DTYPES = [torch.float32, torch.bfloat16, torch.int64]
SAMPLES_PER_PROGRAM = 32
OVERLAPS = "single memory location|must not overlap|unsupported operation"
QUICK_OPS = random.Random(0).sample(CLAIMED, 8)


def has_mask(index):
    return any(getattr(part, "dtype", None) == torch.bool for part in tree_leaves(index))


# Whether a sample uses a form of the op that is a fallback, as the page says.
FALLS_BACK = {
    "__getitem__": lambda x, index: has_mask(index),
    "index_put": lambda x, index, values, **_: has_mask(index),
    "nn.functional.embedding": lambda *_, max_norm=None, **__: max_norm is not None,
    "nn.functional.one_hot": lambda x, num_classes: num_classes == -1,
}


@functools.cache
def op_infos():
    pytest.importorskip("expecttest")  # which stock GPU images lack
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    return {info.full_name: info for info in op_db}


def samples_of(name, dtype, device, requires_grad=False):
    """The arguments of each sample, as (args, kwargs)."""
    info = op_infos().get(name)
    if info is None or not info.supports_dtype(dtype, device):
        return []
    if requires_grad and not info.supports_autograd:
        return []
    torch.manual_seed(0)
    samples = info.sample_inputs(device, dtype, requires_grad=requires_grad)
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
    falls_back = FALLS_BACK.get(name, lambda *args, **kwargs: False)
    return [(args, kwargs) for args, kwargs in calls if not falls_back(*args, **kwargs)]


def results_of(function, tensors):
    """Each sample's results, followed by their gradients if its tensors require any."""
    tensors = [copy_to(tensor.device, tensor) for tensor in tensors]
    results = function(*tensors)
    ends = [r for r in tree_leaves(results) if getattr(r, "requires_grad", False)]
    if not ends:
        return results
    weights = [torch.arange(r.numel()).cos().reshape(r.shape).to(r) for r in ends]
    starts = [tensor for tensor in tensors if tensor.requires_grad]
    return [*results, torch.autograd.grad(ends, starts, weights, materialize_grads=True)]


def check_samples(name, samples, **settings):
    """Runs the samples as one program. Each element must be near eager's, or else near the
    float64 result, since eager rounds between the steps of some ops."""
    op = op_infos()[name].op
    leaves, structure = tree_flatten(samples)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    @torch.compiler.allow_in_graph  # Dynamo need not understand OpInfo's wrappers
    def run(*given):
        rest = iter(given)
        filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        calls = tree_unflatten(filled, structure)
        return [tree_leaves(op(*args, **kwargs)) for args, kwargs in calls]

    @functools.cache
    def in_float64():
        wide = tree_map_only(
            torch.Tensor, lambda t: t.double() if tolerance(t.dtype) else t, tensors
        )
        return results_of(run, wide)

    expected = results_of(run, tensors)
    actual = results_of(compiled(lambda *given: run(*given), **settings), tensors)
    for i, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
        for j, (got, want) in enumerate(zip(ours, eagers, strict=True)):
            limit = tolerance(want.dtype)
            near = {"rtol": limit, "atol": limit, "equal_nan": True}
            if limit and got.shape == want.shape and not got.allclose(want, **near):
                want = want.where(got.isclose(want, **near), in_float64()[i][j].to(want.dtype))
            about = samples[i] if i < len(samples) else f"the gradient of tensor {j}"
            torch.testing.assert_close(
                got, want, **near, msg=lambda m, a=about: f"{m}\n{name}: {a}"
            )


def check_all(name, samples, **settings):
    if not samples:
        pytest.skip("PyTorch has no such samples")
    for start in range(0, len(samples), SAMPLES_PER_PROGRAM):
        check_samples(name, samples[start : start + SAMPLES_PER_PROGRAM], **settings)


@pytest.mark.parametrize("name", QUICK_OPS)
def test_some_samples(name, target):
    each = [samples_of(name, dtype, target.device) for dtype in DTYPES]
    check_all(name, [random.Random(name).choice(samples) for samples in each if samples])


@pytest.mark.thorough
@pytest.mark.parametrize("name", CLAIMED)
def test_some_samples_of_every_op(name):
    """One program for each op, since tracing and compiling take most of the time."""
    each = [samples_of(name, dtype, "cpu") for dtype in DTYPES]
    each.append(samples_of(name, torch.float32, "cpu", requires_grad=True))
    chosen = [random.Random(f"{name}{i}").choice(some) for i, some in enumerate(each) if some]
    check_samples(name, chosen, fallback=True)


def error_of(function, args, kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    return None


@pytest.mark.thorough
@pytest.mark.parametrize("name", CLAIMED)
def test_inputs_that_must_raise(name):
    info = op_infos().get(name)
    if info is None or info.error_inputs_func is None:
        pytest.skip("PyTorch has no such samples")
    ours = compiled(info.op, fallback=True)
    for bad in info.error_inputs("cpu"):
        args, kwargs = (bad.sample_input.input, *bad.sample_input.args), bad.sample_input.kwargs
        # A traced graph has values and no memory, so it cannot tell that an `out` overlaps.
        is_of_memory = "out" in kwargs and re.search(OVERLAPS, bad.error_regex)
        if is_of_memory or not error_of(info.op, args, kwargs):
            continue
        torch.compiler.reset()
        error = error_of(ours, args, kwargs)
        assert error, bad.error_regex
        assert "InternalError" not in repr(error)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", CLAIMED)
def test_every_sample(name, dtype, target):
    check_all(name, samples_of(name, dtype, target.device))


@pytest.mark.slow
@pytest.mark.parametrize("name", CLAIMED)
def test_gradients_with_symbolic_sizes(name, target):
    samples = samples_of(name, torch.float32, target.device, requires_grad=True)
    some = random.Random(name).sample(samples, min(len(samples), 4))
    check_all(name, some, dynamic=True, fallback=True)


def test_the_page_lists_what_is_tested():
    assert PAGE.read_text() == page(), "run python tests/python/support/torch_op_list.py"
