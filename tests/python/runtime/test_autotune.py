"""mode="max-autotune". Which candidate wins depends on time, so no test says which."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_checks import assert_same, compiled, counting, gradients

import fusile

TUNING = {"mode": "max-autotune-no-cudagraphs", "options": None}


@pytest.fixture(autouse=True)
def nothing_timed_yet(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()


def names(step):
    return [candidate.name for candidate in step.candidates]


def test_candidates_are_timed_shown_and_remembered(target, capsys):
    def function(x, w):
        return F.gelu(x @ w).sum(0)

    x, w = (torch.randn(size, device=target.device) for size in [(70, 32), (32, 80)])
    explained = fusile.explain(function, x, w, mode="max-autotune", source=False)
    printed = capsys.readouterr()
    assert "Fusile is timing kernels" in printed.err
    product = next(step for step in explained.steps if "PyTorch" in names(step))
    assert names(product)[:2] == ["Fusile", "PyTorch"]
    assert [c.is_chosen for c in product.candidates[:2]].count(True) == 1
    assert all(c.seconds > 0 for step in explained.steps for c in step.candidates)
    assert "PyTorch: " in printed.out and ", chosen" in printed.out

    torch.compiler.reset()
    again = fusile.explain(function, x, w, mode="max-autotune")
    assert not capsys.readouterr().err
    assert [s.candidates for s in again.steps] == [s.candidates for s in explained.steps]
    assert_same(compiled(function, **TUNING)(x, w), function(x, w))


def test_arguments_and_random_state_are_left_alone(target):
    def step(cache, position, x):
        cache[position] += x.softmax(-1)
        position += 1
        return torch.rand_like(x), torch.poisson(x.abs() * 9)

    results = []
    for settings in (TUNING, {"fallback": True}):
        torch.manual_seed(0)
        cache, x = torch.zeros(2, 300, device=target.device), torch.randn(1, 300).to(target.device)
        position = torch.tensor([1], device=target.device)
        drawn = compiled(step, **settings)(cache, position, x)
        results.append([*drawn, cache, position, torch.rand(3, device=target.device)])
    assert_same(*results)


def masked_sum(x):
    return (x * (torch.arange(len(x)) > 3)[:, None]).sum(-1)


@pytest.mark.parametrize("function", [lambda x: x.exp().sum(-1), masked_sum], ids=["plain", "mask"])
def test_each_class_of_sizes_is_timed_once(function, capsys):
    ours = compiled(function, dynamic=True, **TUNING)
    for rows, plans in [(16, 1), (63, 0), (64, 1), (20, 0)]:
        x = torch.randn(rows, 33)
        with counting() as spent:
            assert_same(ours(x), function(x))
        assert spent["plans"] == plans
        assert bool(capsys.readouterr().err) == bool(plans)


def test_a_candidate_that_disagrees_is_never_chosen(monkeypatch):
    monkeypatch.setattr("fusile._torch.attention.by_library", lambda q, *_: (torch.ones_like(q),))
    q = torch.randn(1, 2, 40, 16)
    (step,) = fusile.explain(F.scaled_dot_product_attention, q, q, q, mode="max-autotune").steps
    assert step.source and step.candidates[1].name == "PyTorch" and step.candidates[1].seconds < 0


@pytest.mark.thorough
def test_frozen_weights_and_gradients():
    layers = nn.Conv2d(8, 20, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(49, 30)
    model, x = nn.Sequential(*layers), torch.randn(2, 8, 9, 9, requires_grad=True)
    assert_same(gradients(compiled(model, **TUNING), x), gradients(model, x), strides=False)
    with torch.no_grad():
        ours = compiled(model, options={"freezing": True, "max_autotune": True})
        assert_same(ours(x), model(x))
        model[3].weight.neg_()
        assert_same(ours(x), model(x))
