"""The CUDA side of the boundary with PyTorch, with no GPU.

A function is traced with fake CUDA tensors, so PyTorch and Fusile make the choices that they would
on a GPU. What they made is then called with host tensors, and runs on the simulator.
Autograd needs a real device, so backward ops are called by name.
"""

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch_checks import assert_same, counting

from fusile._torch import backend

EFFICIENT = torch.ops.aten._scaled_dot_product_efficient_attention
EFFICIENT_BACKWARD = torch.ops.aten._scaled_dot_product_efficient_attention_backward
FLASH = torch.ops.aten._scaled_dot_product_flash_attention
FLASH_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_backward
pytestmark = pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)


def traced_for_cuda(function, *tensors, **settings):
    """Gives a function of tensors that have the shapes of these."""
    with FakeTensorMode():
        fakes = [
            torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="cuda") for t in tensors
        ]
    passed = {}

    def on_host(module, inputs, **given):
        made = backend(module, inputs, **given)
        return lambda *inputs: made(*(passed.get(id(x), x) for x in inputs))

    torch.compiler.reset()
    compiled = torch.compile(function, backend=on_host, fullgraph=True, **settings)

    def call(*tensors):
        passed.update(zip(map(id, fakes), tensors, strict=True))
        return compiled(*fakes)

    return call


def attend(q, k, v):
    return torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v


def heads_within_positions(x):
    return x.transpose(1, 2).contiguous().transpose(1, 2)


@pytest.fixture
def cuda_attention():
    """Host versions of ops that only CUDA has.

    On a GPU, memory-efficient attention gives its seed and offset on the host, where no plan for
    the GPU can take them. Here they are complex, which no plan can take either.
    """
    state = [torch.tensor(1j), torch.tensor(2j)]

    def efficient(q, k, v, *_, **__):
        log_sums = q.new_zeros(*q.shape[:2], -(-q.shape[2] // 32) * 32)
        return heads_within_positions(attend(q, k, v)), log_sums, *state

    def efficient_backward(grad, q, k, v, bias, result, log_sums, seed, offset, *_, **__):
        assert seed is state[0] and offset is state[1]
        return *(heads_within_positions(grad * x) for x in (q, k, v)), None

    def flash(q, k, v, *_, **__):
        none, words = q.new_empty(0), torch.zeros(2, dtype=torch.uint64)
        lengths = q.shape[2], k.shape[2]
        return attend(q, k, v), q[..., 0].float(), None, None, *lengths, words, words[0], none

    def flash_backward(grad, q, k, v, result, log_sums, _, __, longest_q, longest_k, *rest, **___):
        assert (longest_q, longest_k) == (q.shape[2], k.shape[2])
        return grad * q, k * 2, v * 3

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(EFFICIENT.__name__, efficient, "CPU")
        library.impl(EFFICIENT_BACKWARD.__name__, efficient_backward, "CPU")
        library.impl(FLASH.__name__, flash, "CPU")
        library.impl(FLASH_BACKWARD.__name__, flash_backward, "CPU")
        yield


def check(function, *tensors, **settings):
    """Gives the results, and the number of fallbacks."""
    with counting() as gained:
        results = traced_for_cuda(function, *tensors, **settings)(*tensors)
    assert gained["launches"] > 0
    assert_same(results, function(*tensors), strides=False)
    return results, gained["fallbacks"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_memory_efficient_attention_gets_its_random_state_back(target, cuda_attention, dynamic):
    def forward(x):
        result, *saved = EFFICIENT(x.sin(), x.cos(), x * 2, None, True, 0.1)
        return result.tanh(), result, *saved

    def backward(x, grad, result, *saved):
        operands = x.sin(), x.cos(), x * 2, None
        wanted = [True, True, True, False]
        return sum(EFFICIENT_BACKWARD(grad + 1, *operands, result, *saved, 0.1, wanted)[:3])

    x = torch.randn(2, 3, 37, 8)
    results, _ = check(forward, x, dynamic=dynamic)
    as_traced = x, *results[:3], torch.tensor(1), torch.tensor(2)
    ours = traced_for_cuda(backward, *as_traced, dynamic=dynamic)
    assert_same(ours(x, *results), backward(x, *results), strides=False)


@pytest.mark.parametrize("dynamic", [False, True])
def test_flash_attention_passes_on_its_lengths(target, cuda_attention, dynamic):
    def both_ways(q, k):
        result, log_sums, *middle, words, unused, _ = FLASH(q * 2, k, k)
        saved = result, log_sums, *middle, 0.0, False, words, unused
        return [x + 1 for x in FLASH_BACKWARD(result.sin(), q, k, k, *saved)]

    check(both_ways, *(torch.randn(2, 3, n, 8).half() for n in (5, 9)), dynamic=dynamic)


def test_products_go_to_cublas_unless_ours_are_asked_for(target):
    def function(x, weight):
        return F.gelu(F.linear(x, weight))

    x, weight = torch.randn(5, 16), torch.randn(7, 16)
    assert check(function, x, weight)[1] == 1
    assert check(function, x, weight, options={"matmul": "fusile"})[1] == 0


def test_deterministic_sums_go_to_pytorchs_sort(target):
    def function(table, index, rows):
        return table.index_add(0, index, rows * 2)

    arguments = torch.randn(5, 8), torch.randint(5, (40,)), torch.randn(40, 8)
    assert check(function, *arguments)[1] == 0
    torch.use_deterministic_algorithms(True)
    try:
        assert check(function, *arguments)[1] == 1
        assert check(function, *arguments, options={"fallback": False})[1] == 0
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_0d_tensor_on_the_host_is_taken_as_a_number(target):
    step = torch.tensor(3.0)
    assert check(lambda x: x * 0.9**step + step, torch.randn(40))[1] == 0
