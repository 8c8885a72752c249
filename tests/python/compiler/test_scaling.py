"""Large graphs. How long they take is measured by benchmarks/scaling.py."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks import scaling
from fusile._core import Builder, DType, Error, Op, Program
from fusile._reference import validate

pytestmark = pytest.mark.host_arrays


def on_a_small_stack(function):
    before = threading.stack_size(2**21)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function).result()
    finally:
        threading.stack_size(before)


@pytest.mark.parametrize("ops", [120, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", scaling.SHAPES)
def test_kernels_and_recursion_stay_bounded(target, shape, ops):
    def longest_kernel():
        program, arguments = scaling.define(shape, ops)
        return max(step.source.count("\n") for step in program.report(arguments).steps)

    assert on_a_small_stack(longest_kernel) < 2500


def test_extents_that_are_long_formulas(target):
    b = Builder()
    x = b.input(DType.I32, [None])
    for _ in range(40):
        x = b.slice(x, 0, -50, -1)
    b.output(b.map(Op.Add, [x, b.input(DType.I32, [None])]))
    program = Program(b)
    for length, left in [(100, 10), (45, 5), (7, 0)]:
        arguments = [np.arange(n, dtype=np.int32) for n in (length, left)]
        validate(b, arguments, lambda: program(arguments))  # noqa: B023
    with pytest.raises(Error, match=r"shapes \[10\] and \[3\] do not match"):
        program([np.arange(n, dtype=np.int32) for n in (100, 3)])


def test_a_join_of_many_unrelated_lengths(target):
    b = Builder()
    b.output(b.concat([b.input(DType.I32, [None]) for _ in range(45)], 0))
    program = Program(b)
    for period in (3, 5):
        pieces = [np.full(1 + i % period, i, np.int32) for i in range(45)]
        np.testing.assert_array_equal(program(pieces)[0], np.concatenate(pieces))


def test_each_extent_equal_to_the_one_before():
    b = Builder()
    inputs = [b.input(DType.I32, [None]) for _ in range(60)]
    total = inputs.pop()
    while inputs:
        total = b.map(Op.Add, [total, inputs.pop()])
    b.output(total)
    assert Program(b)([np.arange(3, dtype=np.int32)] * 60)[0].tolist() == [0, 60, 120]


def test_the_highest_rank_runs_and_the_next_is_refused(target):
    b = Builder()
    x = b.input(DType.I32, [None])
    tall = b.reshape(x, [2] * 6 + [1] * 58)
    b.output(b.reshape(b.permute(tall, list(reversed(range(64)))), [-1]))
    values = np.arange(64, dtype=np.int32)
    assert Program(b)([values])[0].tolist() == values.reshape([2] * 6).T.ravel().tolist()
    with pytest.raises(Error, match="rank 65 is above the limit of 64"):
        b.unsqueeze(tall, 0)


@pytest.mark.slow
def test_a_graph_beyond_the_limit_is_refused_while_it_is_built():
    b = Builder()
    for _ in range(2_000_000):
        b.constant(DType.I32, 0)
    with pytest.raises(Error, match="limit of 2000000 nodes"):
        b.constant(DType.I32, 0)
