"""Mixtures of experts: grouped products, and matrices that are picked by an index."""

import pytest
import torch
import transformers
from test_freezing import frozen, without_gradients  # noqa: F401
from torch import nn
from torch_checks import assert_same, compiled, counting

import fusile

pytestmark = pytest.mark.usefixtures("without_gradients")
COUNTS = [[0, 1, 0, 1], [3, 0, 0, 2], [9, 1, 7, 6], [0, 0, 150, 0], [70, 31, 0, 129]]


def by_loop(x, weights, counts):
    parts = x[: sum(counts)].split(counts)
    rest = x.new_zeros(len(x) - sum(counts), weights.shape[-1])
    return torch.cat([*map(torch.mm, parts, weights), rest])


@pytest.mark.parametrize("compile_", [compiled, frozen])
def test_each_run_of_rows_has_its_matrix(target, compile_):
    weights = torch.randn(4, 72, 64, dtype=torch.bfloat16, device=target.device)
    weights = nn.Parameter(weights / 8, False)
    ours = compile_(lambda x, ends: torch._grouped_mm(x, weights.mT, ends), dynamic=True)
    for counts in COUNTS:
        x = torch.randn(sum(counts) + counts[0] % 2, 64).to(weights)
        ends = torch.tensor(counts, device=target.device).cumsum(0).int()
        assert_same(ours(x, ends), by_loop(x, weights.mT, counts))


@pytest.mark.parametrize("ends", [[3, 2, 5], [1, 2, 9], [-1, 2, 3]], ids=str)
def test_bad_offsets_are_refused(ends):
    x, weights = torch.randn(8, 16).bfloat16(), torch.randn(3, 16, 16).bfloat16()
    with pytest.raises(fusile.Error, match="offsets must not decrease"):
        compiled(torch._grouped_mm)(x, weights, torch.tensor(ends).int())


@pytest.mark.parametrize("compile_", [compiled, frozen])
def test_picked_matrices_are_read_where_they_lie(compile_):
    weights = nn.Parameter(torch.randn(5, 80, 96), False)
    ours = compile_(lambda x, picks: x @ weights[picks].mT)
    x, picks = torch.randn(3, 20, 96), torch.tensor([4, -5, 4])
    with counting() as spent:
        assert_same(ours(x, picks), x @ weights[picks].mT)
    assert spent["temporary_bytes"] == 0
    with pytest.raises(IndexError, match="5 is out of bounds"):
        ours(x, picks + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_mixtral_has_no_fallback(dtype):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 99}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)
    block = transformers.MixtralModel(config).eval().to(dtype).layers[0].mlp
    block.gate.weight.normal_()
    x = torch.randn(1, 24, 64).to(dtype)
    got, want = frozen(block)(x).float(), block(x).float()
    assert (got - want).norm() <= (1e-5 if dtype == torch.float32 else 2e-2) * want.norm()
