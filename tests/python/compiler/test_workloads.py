"""What the benchmark's workloads compile to: few kernels, few compiles and no large temporary."""

import contextlib
import random
import re

import numpy as np
import pytest
import torch

import fusile
from benchmarks.contenders import own_copy
from benchmarks.definitions import PROGRAMS
from benchmarks.tensors import check, to_torch
from benchmarks.workloads import WORKLOADS
from fusile import FusionCache

HEADLINE = ["rope", "split_qkv", "softmax", "cast_transpose"]
ROPES = ["rope", "rope_padded", "rope_padded_literal"]


@contextlib.contextmanager
def counting():
    """Yields a dict that is filled, at the end, with how much each of the totals has grown."""
    before, grown = fusile.stats(), {}
    yield grown
    grown.update({name: total - before[name] for name, total in fusile.stats().items()})


def compiled(function):
    options = {"fallback": False, "matmul": "fusile"}
    return torch.compile(own_copy(function), backend="fusile", dynamic=True, options=options)


def tensors_of(program, device):
    return [to_torch(array, device) for array in program.arrays()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_definition_is_one_kernel_with_no_temporary(target, name):
    program = PROGRAMS[name](3)
    with counting() as grown:
        outputs = program.define().execute(tensors_of(program, target.device))
    check(name, outputs, program.reference(*program.arrays()))
    assert (grown["launches"], grown["temporary_bytes"]) == (1, 0)
    assert all(output.is_contiguous() for output in outputs)


def loops_around_accesses(source):
    """The body of the nearest loop around each load and store, found by indentation."""
    lines = source.splitlines()
    depths = [len(line) - len(line.lstrip()) for line in lines]
    bodies = {}
    for start, line in enumerate(lines):
        if line.lstrip().startswith("for ("):
            end = next(i for i in range(start + 1, len(lines)) if depths[i] <= depths[start])
            accesses = [i for i in range(start, end) if re.search("load|store", lines[i])]
            bodies |= dict.fromkeys(accesses, "\n".join(lines[start + 1 : end]))
    return set(bodies.values())


@pytest.mark.parametrize("head", [32, 256])
@pytest.mark.parametrize("name", ROPES)
def test_ropes_inner_loop_has_no_division_modulo_or_clamp(name, head):
    FusionCache.reset()
    program = PROGRAMS[name](7, head=head)
    loops = loops_around_accesses(program.define().cuda_code_for(program.arrays()))
    assert loops
    assert re.findall(r"[/%]|div|mod\b|min\b|max\b|clamp", "".join(loops)) == []


# The most kernels, for those that may take more than one. Each has a step that combines partial
# sums, which the small temporaries are for.
SEVERAL = {"layer_norm_backward": 2, "cross_entropy": 2, "column_sum": 2, "group_norm_silu": 3}


@pytest.mark.parametrize("target", ["cpu"], indirect=True)  # see test_cuda_counts.py
@pytest.mark.parametrize("name", WORKLOADS)
def test_kernel_counts_through_torch_compile(target, name):
    n = {"layer_norm_backward": 256, "column_sum": 256, "group_norm_silu": 2}.get(name, 5)
    torch.manual_seed(0)
    function, arguments = WORKLOADS[name](n, target.device)
    with counting() as grown:
        outputs = compiled(function)(*arguments)
    check(name, outputs, function(*arguments))
    assert 1 <= grown["launches"] <= SEVERAL.get(name, 1)
    assert grown["temporary_bytes"] <= (arguments[0].nbytes // 4 if name in SEVERAL else 0)


def row_counts(order):
    counts = list(range(1, 201))
    return counts if order == "rising" else random.Random(0).sample(counts, len(counts))


@pytest.mark.parametrize("order", ["rising", "shuffled"])
@pytest.mark.parametrize("name", [*HEADLINE, "rope_padded"])
def test_200_sizes_cost_at_most_four_compiles(name, order):
    FusionCache.reset()
    fd = PROGRAMS[name]().define()
    with counting() as grown:
        for n in row_counts(order):
            fd.execute([np.zeros(i.shape, i.dtype.value) for i in PROGRAMS[name](n).inputs])
    # Each plan is one kernel. Unlike compiles, plans do not depend on what is in the cache.
    assert grown["launches"] == 200
    assert grown["plans"] <= 4


@pytest.mark.slow
@pytest.mark.parametrize("order", ["rising", "shuffled"])
@pytest.mark.parametrize("name", HEADLINE)
def test_200_sizes_cost_at_most_four_compiles_through_torch_compile(name, order):
    run = compiled(WORKLOADS[name](1)[0])
    with counting() as grown:
        for n in row_counts(order):
            _, templates = WORKLOADS[name](n, "meta")
            run(*(torch.zeros_like(template, device="cpu") for template in templates))
    assert grown["plans"] <= 4
    assert grown["launches"] == 200
