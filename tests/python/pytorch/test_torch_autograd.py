"""Forward-mode AD, batched gradients, recomputed random ops and deterministic mode."""

import pytest
import torch
import torch.nn.functional as F
from torch._functorch import config as partitioner
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.utils.checkpoint import checkpoint
from torch_checks import assert_same, compiled, counting

import fusile


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tangent_survives_a_trace_that_saw_none(requires_grad):
    ours = compiled(lambda x: x * x, fallback=True, fullgraph=False)
    x = torch.arange(3.0, requires_grad=requires_grad)
    ours(x)
    with forward_ad.dual_level():
        result = forward_ad.unpack_dual(ours(forward_ad.make_dual(x, torch.ones(3))))
        assert result.tangent.tolist() == [0, 2, 4]
        with counting() as gained:
            ours(x)
        assert (gained["launches"], gained["fallbacks"]) == (1, 0)


def test_a_gradient_may_have_a_tangent():
    x = torch.arange(3.0, requires_grad=True)
    y = compiled(lambda x: x * x, fallback=True)(x)
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(torch.zeros(3), torch.ones(3)))
        assert forward_ad.unpack_dual(gradient).tangent.tolist() == [0, 2, 4]


def layer(x):
    hidden = F.layer_norm(F.gelu(x @ x.T)[1:], (3,)).softmax(-1)
    return torch.cat([hidden.sum(0), x.flatten()[::2].sin()])


def test_a_vectorised_jacobian(target):
    x = torch.randn(3, 4, device=target.device)
    ours = compiled(layer, fallback=True)
    assert_same(jacobian(ours, x, vectorize=True), jacobian(layer, x), strides=False)


# Random ops that the backward pass repeats. Each function is noise * x * x.

NOISES = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "randn": lambda x: torch.randn_like(x) * x,
    "bernoulli": lambda x: torch.bernoulli(x.detach() / 2) * x * torch.rand(x.shape).to(x),
    "randint": lambda x: torch.randint_like(x, 5) * x,
}


def assert_gradient_follows_the_noise(function):
    x = torch.ones(300, requires_grad=True)
    first, second = function(x), function(x)
    assert not torch.equal(first, second)
    for result in (first, second):
        assert_same(torch.autograd.grad(result.sum(), x)[0], 2 * result.detach())


@pytest.mark.parametrize("noise", NOISES)
def test_a_checkpoint_repeats_its_random_numbers(noise):
    def function(x):
        return checkpoint(lambda x: NOISES[noise](x) * x, x, use_reentrant=False)

    assert_gradient_follows_the_noise(compiled(function, fallback=noise == "randint"))


def test_a_checkpoint_around_a_compiled_function_repeats_them_too():
    inner = compiled(lambda x: F.dropout(x) * x)
    assert_gradient_follows_the_noise(lambda x: checkpoint(inner, x, use_reentrant=False))


@pytest.mark.parametrize(("noise", "budget"), [*((n, 0) for n in NOISES), ("dropout", 0.3)])
def test_a_memory_budget_repeats_them_too(noise, budget):
    with partitioner.patch(activation_memory_budget=budget):
        function = compiled(lambda x: NOISES[noise](x) * x, fallback=noise == "randint")
        assert_gradient_follows_the_noise(function)


def test_a_batched_gradient_repeats_them_too():
    def function(x):
        return checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False)

    x = torch.ones(30, requires_grad=True)
    y = compiled(function, fallback=True)(x)
    (rows,) = torch.autograd.grad(y, x, torch.eye(30), is_grads_batched=True)
    assert_same(rows, torch.diag(2 * y.detach()), strides=False)


# Deterministic mode


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_deterministic_scatters_take_their_updates_in_order(target, deterministic):
    def function(table, index, rows):
        sums = table[:, 0].scatter_add(0, index, rows[:, 0])
        return table.index_add(0, index, rows), sums, table.index_put((index,), rows)

    torch.manual_seed(0)
    table, index = torch.randn(5, 70), torch.randint(5, (300,))
    rows = torch.randn(300, 70) * 10.0 ** torch.randint(8, (300, 1))
    arguments = [x.to(target.device) for x in (table, index, rows)]
    sums, last = table.clone(), table.clone()
    for at, row in zip(index, rows, strict=True):
        sums[at] += row
        last[at] = row
    ours = [result.cpu() for result in compiled(function)(*arguments)]
    torch.testing.assert_close(ours, [sums, sums[:, 0], last], rtol=0, atol=0)
    explanation = fusile.explain(function, *arguments, options={"fallback": False}, source=False)
    assert not any("atomic" in kernel.source for kernel in explanation.kernels)


def test_deterministic_mode_fills_empty_tensors(deterministic):
    def function(x):
        return torch.empty_like(x), torch.empty(3, dtype=torch.int32)

    assert_same(compiled(function)(torch.ones(3)), function(torch.ones(3)))
