"""Complex arithmetic that ends in real tensors, as pairs of reals."""

import pytest
import torch
from torch_checks import assert_same, compiled, counting, gradients


def rotated(x, turns, start=3):
    """As Llama's reference code has it."""
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    turns = turns[start : start + x.shape[1]].view(1, x.shape[1], 1, -1)
    return torch.view_as_real(pairs * turns).flatten(3).type_as(x)


def table(device):
    return torch.polar(torch.ones(20, 8), torch.randn(20, 8)).to(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_rotary_embedding_is_one_kernel(target, dtype):
    ours, turns = compiled(rotated, dynamic=True), table(target.device)
    for length in (5, 7):
        x = torch.randn(2, length, 3, 16, device=target.device).to(dtype)
        with counting() as spent:
            assert_same(ours(x, turns), rotated(x, turns))
        assert spent["launches"] == 1


def test_its_gradient(target):
    x, turns = torch.randn(2, 5, 3, 16, device=target.device), table(target.device)
    function = lambda x: rotated(x, turns)  # noqa: E731
    assert_same(gradients(compiled(function), x.requires_grad_()), gradients(function, x))


def test_numbers_that_are_made_in_the_graph(target):
    def function(a, b):
        z = torch.complex(a, b[0]) * torch.polar(a.abs(), b).conj() - torch.complex(b, a)
        return z.real, (-z).t().sum(1).imag

    a, b = torch.randn(2, 4, 6, dtype=torch.float64, device=target.device)
    assert_same(compiled(function)(a, b), function(a, b))


def test_complex_results_and_other_ops_stay_in_pytorch():
    def function(z, w):
        product = z * w
        return product, (product.exp() * w.conj()).imag * 2, (z * z.cdouble() * 1j).real + 1

    z, w = torch.randn(2, 4, 6, dtype=torch.cfloat)
    for arguments in [(z, w), (z.conj(), w)]:
        assert_same(compiled(function, fallback=True)(*arguments), function(*arguments))
