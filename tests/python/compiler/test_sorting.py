"""Sorting and top-k over short rows, in kernels."""

import math

import pytest
import torch
from torch_checks import assert_same, compiled, counting, gradients


def rows_with_ties(dtype, device):
    torch.manual_seed(0)
    x = torch.randint(-6, 7, (5, 37, 3)).to(dtype)
    if dtype.is_floating_point:
        x[0, :6, 0] = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0])
    elif dtype != torch.bool:
        x[0, :2, 0] = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max])
    return x.to(device)


@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16", "int32", "int64", "bool"])
def test_the_order_is_stable_with_nan_last(target, name):
    def function(x):
        return [x.sort(dim=d, descending=down, stable=True) for d, down in [(1, False), (0, True)]]

    x = rows_with_ties(getattr(torch, name), target.device)
    assert_same(compiled(function)(x), function(x))


@pytest.mark.parametrize("k", [0, 1, 8, 20])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_takes_the_first_of_equals(target, k, largest):
    x = rows_with_ties(torch.float32, target.device)
    want = [part[:, :k] for part in x.sort(dim=1, descending=largest, stable=True)]
    assert_same(compiled(lambda x: x.topk(k, 1, largest))(x), want, strides=False)


def test_a_router_and_its_gradient(target):
    def route(logits):
        weights, experts = logits.softmax(-1).topk(2)
        return weights / weights.sum(-1, keepdim=True) * experts

    logits = torch.randn(9, 64, device=target.device, requires_grad=True)
    assert_same(gradients(compiled(route), logits), gradients(route, logits))


@pytest.mark.parametrize("bins", [(8, 0, 7), (10, -1.5, 2.25), (1, 0, 1)])
def test_a_histogram_has_both_ends_and_no_nan(target, bins):
    x = torch.cat([rows_with_ties(torch.float32, "cpu").flatten(), torch.randn(500)])
    assert_same(compiled(torch.histc)(x.to(target.device), *bins).cpu(), x.histc(*bins))


def test_a_histogram_whose_bounds_round_to_one_is_left_to_pytorch():
    x, bins = torch.tensor([1e8, 1e8, 3.0]), (4, 1e8, 1e8 + 1)
    assert_same(compiled(torch.histc, fallback=True)(x, *bins), x.histc(*bins))


def test_long_rows_are_left_to_pytorch():
    def function(x):
        return x.sort().values, x.double().topk(2).values, x[0, 0].sort().values

    x = torch.randn(3, 129)
    with counting() as spent:
        assert_same(compiled(function, fallback=True)(x), function(x))
    assert spent["fallbacks"] == 2
