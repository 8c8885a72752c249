"""Which sizes get a plan of their own."""

import numpy as np
import pytest
import torch

import fusile
from benchmarks.definitions import PROGRAMS
from benchmarks.tensors import check, to_torch
from fusile import FusionDefinition

pytestmark = pytest.mark.usefixtures("own_plans")


def count_pinned(widths, kernels=1):
    """How many of the widths, in turn, get a plan that has them compiled in."""
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        for _ in range(kernels):
            x = fd.ops.segment_set(x + 1)
        fd.add_output(x)
    for pinned, width in enumerate(widths):
        x = np.ones((3, width), np.float32)
        np.testing.assert_array_equal(fd.execute([x])[0], x + kernels)
        if fd.fec.is_compiled([np.ones((3, width + 64), np.float32)]):
            return pinned
    return len(widths)


@pytest.mark.parametrize(
    ("widths", "kernels", "pinned"),
    [
        (range(64, 104, 4), 1, 8),
        (range(64, 104, 4), 16, 2),
        (range(64, 104, 4), 32, 1),
        (range(64, 104), 1, 1),
    ],
)
def test_a_few_round_extents_are_compiled_in(widths, kernels, pinned):
    assert count_pinned(widths, kernels) == pinned


@pytest.mark.host_arrays
@pytest.mark.parametrize("name", ["rope", pytest.param("rope_padded", marks=pytest.mark.slow)])
def test_a_symbolic_plan_serves_heads_of_the_same_proportions(target, name):
    rope = PROGRAMS[name]().define()

    def plans_for(head, width):
        q, cos, sin = (torch.randn(s).bfloat16() for s in [(2, 3, 5, head), (5, width), (5, width)])
        arrays = [x.view(torch.int16).numpy().view("bfloat16") for x in (q, cos, sin)]
        before = fusile.stats()["plans"]
        check(name, rope.execute([*map(to_torch, arrays)]), PROGRAMS[name]().reference(*arrays))
        return fusile.stats()["plans"] - before

    plans_for(18, 6)
    assert [plans_for(head, head // 4) for head in (256, 384, 512)] == [1, 0, 0]
    assert [plans_for(head, head // 2) for head in (256, 384)] == [1, 0]
    assert [plans_for(head, 12) for head in (128, 160)] == [1, 0]
