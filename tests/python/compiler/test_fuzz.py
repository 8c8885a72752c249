"""A short run of the fuzzer, and the programs that it has caught faults with."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.fuzz import planted, variant
from tests.fuzz.data import Arguments, Data
from tests.fuzz.generate import generate
from tests.fuzz.shrink import shrink

pytestmark = pytest.mark.host_arrays
FOUND = sorted((Path(__file__).parents[2] / "fuzz" / "found").glob("*.py"))


@pytest.mark.parametrize("seed", range(10))
def test_random_program(target, seed):
    assert generate(seed).run()["calls"] > 0


@pytest.mark.parametrize("seed", range(11, 35, 4))
def test_random_product_in_miniature(target, seed, monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", "1")
    assert generate(seed).run()["calls"] > 0


@pytest.mark.parametrize("seed", range(40, 44))
def test_a_plan_is_right_at_sizes_that_it_does_not_prefer(target, seed, monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", "1")
    monkeypatch.setenv("FUSILE_TEST_NO_PREFERENCES", "1")
    assert generate(seed).run()["calls"] > 0


@pytest.mark.parametrize("script", FOUND, ids=lambda path: path.stem)
@pytest.mark.parametrize("miniature", ["", "1"], ids=["usual", "miniature"])
def test_program_that_once_failed(target, script, miniature, monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", miniature)
    runpy.run_path(str(script))


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
@pytest.mark.parametrize("script", FOUND, ids=lambda path: path.stem)
def test_program_that_once_failed_with_clang(monkeypatch, script):
    monkeypatch.setenv("CXX", "clang++")
    runpy.run_path(str(script))


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(case):
        return "b.concat" in case.script()

    large = next(case for case in map(generate, range(100)) if fails(case) and len(case.steps) > 15)
    small = shrink(large, fails)
    assert small.call_count == 1
    assert all(step.arguments for step in small.steps[:-2])
    assert fails(small)


def test_a_store_into_a_gap_is_noticed():
    arguments = Arguments([Data("float32", (3,), steps=(2,))])
    tensor = arguments.values[0]
    tensor += 1
    arguments.check_untouched({0})
    np.lib.stride_tricks.as_strided(tensor, [2], [4])[1] = 0
    with pytest.raises(AssertionError, match="4 stray bytes"):
        arguments.check_untouched({0})


@pytest.mark.parametrize("edit", planted.FAULTS.values())
def test_each_edit_of_the_compiler_has_its_place(edit):
    assert (variant.ROOT / edit.file).read_text().count(edit.old) == 1
