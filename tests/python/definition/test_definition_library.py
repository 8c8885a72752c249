"""The ops that are library calls inside a plan."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fusile
from fusile import DataType, Error, FusionDefinition


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_grouped_products(target, dtype):
    a, b = (torch.randint(-2, 3, (9, 9), device=target.device).to(dtype) for _ in range(2))
    stack = torch.randint(-2, 3, (3, 9, 9), device=target.device).to(dtype)
    ends = torch.tensor([2, 2, 9], dtype=torch.int32, device=target.device)
    with FusionDefinition() as fd:
        x, y, many, offsets = map(fd.from_pytorch, (a, b, stack, ends))
        for pair in [(x, many), (many, y), (x, y)]:
            fd.add_output(fd.ops.grouped_mm(*pair, offsets))
    groups = list(enumerate([slice(0, 2), slice(2, 2), slice(2, 9)]))
    expected = [
        torch.cat([a[group] @ stack[i] for i, group in groups]),
        torch.cat([stack[i] @ b[:, group] for i, group in groups], 1),
        torch.stack([a[:, group] @ b[group] for _, group in groups]),
    ]
    fallbacks = fusile.stats()["fallbacks"]
    assert_close(fd.execute([a, b, stack, ends]), expected)
    assert fusile.stats()["fallbacks"] == fallbacks + 3
    with pytest.raises(Error, match=r"offsets \[9, 2, 2\] must rise"):
        fd.execute([a, b, stack, ends.flip(0)])


def attention_inputs(device):
    shapes = [(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4), (2, 3, 5, 4)]
    return [torch.randn(shape, device=device) for shape in shapes]


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_forward_and_backward(target, is_causal):
    inputs = attention_inputs(target.device)
    with FusionDefinition() as fd:
        q, k, v, grad = map(fd.from_pytorch, inputs)
        causal = fd.define_scalar(DataType.Bool)
        output, logsumexp, *philox = fd.ops.sdpfa_fwd(q, k, v, None, causal, 0.3)
        grads = fd.ops.sdpfa_bwd(grad, q, k, v, output, logsumexp, None, causal, *philox, 0.3)
        for result in (output, logsumexp, *grads):
            fd.add_output(result)

    q, k, v = leaves = [tensor.clone().requires_grad_() for tensor in inputs[:3]]
    scores = q @ k.mT * 0.3
    if is_causal:
        scores = scores + scores.new_full((5, 7), -math.inf).triu(1)
    output = scores.softmax(-1) @ v
    expected = [output, scores.logsumexp(-1), *torch.autograd.grad(output, leaves, inputs[3])]
    assert_close(fd.execute([*inputs, is_causal]), expected)


def test_attention_with_a_bias_and_a_mask(target):
    q, k, v, _ = attention_inputs(target.device)
    bias = torch.randn(2, 1, 5, 7, device=target.device)
    mask = torch.arange(35, device=target.device).view(5, 7) % 3 > 0
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.sdpfa_fwd(*map(fd.from_pytorch, (q, k, v, bias, mask)))[0])
    expected = F.scaled_dot_product_attention(q, k, v, bias.masked_fill(~mask, -math.inf))
    assert_close(fd.execute([q, k, v, bias, mask]), [expected])


def test_attention_drops_the_same_weights_in_both_directions(target):
    inputs = attention_inputs(target.device)
    with FusionDefinition() as fd:
        q, k, v, grad = map(fd.from_pytorch, inputs)
        output, logsumexp, *philox = fd.ops.sdpfa_fwd(q, k, v, dropout_p=0.5)
        fd.add_output(output)
        fd.add_output(fd.ops.sdpfa_bwd(grad, q, k, v, output, logsumexp, 0.5, None, *philox)[2])
    output, of_value = fd.execute(inputs)
    # The output is linear in the values, so these are one number if the weights are the same.
    assert_close((output * inputs[3]).sum(), (of_value * inputs[2]).sum(), atol=1e-4, rtol=0)
    assert not output.equal(fd.execute(inputs)[0])


def test_attention_takes_numpy_arrays():
    q, k, v, _ = attention_inputs("cpu")
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.sdpfa_fwd(*map(fd.from_pytorch, (q, k, v)))[0])
    (output,) = fd.execute([q.numpy(), k.numpy(), v.numpy()])
    np.testing.assert_allclose(output, F.scaled_dot_product_attention(q, k, v), atol=1e-6)


WITHOUT_PYTORCH = """
import sys
sys.modules["torch"] = None
import numpy as np
from fusile import FusionDefinition

x = np.array([[2, 7, 1], [5, 5, 6]], np.float32)
with FusionDefinition() as fd:
    fd.add_output(fd.ops.topk(fd.from_pytorch(x), 2)[1])
assert fd.execute([x])[0].tolist() == [[1, 0], [2, 0]]
with FusionDefinition() as fd:
    fd.add_output(fd.ops.sdpfa_fwd(*[fd.from_pytorch(x)] * 3)[0])
weights = np.exp(x.astype(float) @ x.T / 3**0.5)
np.testing.assert_allclose(fd.execute([x])[0], weights / weights.sum(1)[:, None] @ x, 1e-5)
with FusionDefinition() as fd:
    matrix, offsets = fd.from_pytorch(x), np.array([3], np.int32)
    ends = fd.from_pytorch(offsets)
    fd.add_output(fd.ops.grouped_mm(matrix, fd.ops.permute(matrix, [1, 0]), ends))
fd.execute([x, offsets])
"""


def test_without_pytorch_only_grouped_products_say_that_they_need_it():
    result = subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH], capture_output=True, text=True)
    assert "fusile.Error: grouped_mm(T0, T2, T1) needs PyTorch, which is not" in result.stderr
