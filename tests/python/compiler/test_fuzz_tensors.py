"""The fuzzer on PyTorch tensors, which is how it reaches a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.tensors import to_numpy
from tests.fuzz.data import Arguments, Data
from tests.fuzz.generate import generate


@pytest.mark.parametrize("seed", range(4))
def test_random_program(target, seed):
    assert replace(generate(seed), device=target.device).run()["calls"] > 0


def test_tensors_have_the_arrays_values_layout_and_alignment(target):
    recipes = [
        Data("bfloat16", (3, 5), order=(1, 0), steps=(2, 1), pitch=3, offset=1),
        Data("int16", (4, 3), steps=(0, 1), at_start=True, offset=5, shared=True),
        Data("int16", (7,), seed=1, shared=True),
    ]
    arrays, tensors = Arguments(recipes).values, Arguments(recipes, target.device).values
    for array, tensor in zip(arrays, tensors, strict=True):
        assert np.array_equal(to_numpy(tensor), array)
        assert tuple(stride * tensor.itemsize for stride in tensor.stride()) == array.strides
        assert tensor.data_ptr() % 64 == array.ctypes.data % 64


@pytest.mark.parametrize("place", [-1, 1, 5])
def test_a_store_before_within_or_after_a_tensor_is_noticed(target, place):
    arguments = Arguments([Data("float32", (3,), steps=(2,))], target.device)
    [tensor] = arguments.values
    tensor += 1
    arguments.check_untouched({0})
    torch.as_strided(tensor, [1], [1], tensor.storage_offset() + place).zero_()
    with pytest.raises(AssertionError, match="4 stray bytes"):
        arguments.check_untouched({0})
