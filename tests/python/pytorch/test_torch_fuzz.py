"""A short run of the fuzzer of PyTorch programs, and the programs that once showed faults."""

import runpy
from pathlib import Path

import pytest
import torch

from fusile._torch.lowering import LOWERINGS
from tests.torch_fuzz.check import Data, check
from tests.torch_fuzz.generate import generate
from tests.torch_fuzz.shrink import shrink

FOUND = sorted((Path(__file__).parents[2] / "torch_fuzz" / "found").glob("*.py"))
SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(6, 40))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    assert generate(seed).run()


@pytest.mark.parametrize("script", FOUND, ids=lambda path: path.stem)
def test_program_that_once_failed(script):
    runpy.run_path(str(script))


def test_a_planted_fault_in_a_gradient_is_noticed(monkeypatch):
    monkeypatch.setitem(LOWERINGS, torch.ops.aten.cos, LOWERINGS[torch.ops.aten.sin])
    with pytest.raises(AssertionError, match="gradient 0"):
        check(lambda x: [x.sin()], (Data(torch.float32, (5,), requires_grad=True),))


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(case):
        return "F.pad" in case.source()

    large = next(case for case in map(generate, range(100)) if fails(case) and len(case.steps) > 5)
    small = shrink(large, fails)
    assert fails(small)
    assert len(small.calls) == 1
    assert "F.pad" in small.steps[-1].code
    assert len(small.steps) < len(large.steps)
