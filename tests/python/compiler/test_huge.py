"""Tensors of more than 2^31 elements, where a 32-bit position or offset would wrap."""

import numpy as np
import pytest

from fusile._core import Builder, DType, Op, Program

ROWS, COLUMNS = 32771, 65539
# A prime, so that the pattern does not repeat 2^31 or 2^32 elements later.
PERIOD = 251

on_cpu = pytest.mark.parametrize("target", ["cpu"], indirect=True)


@pytest.fixture(scope="module")
def x():
    """2.1 GB. Element i is i % PERIOD, but for the very last."""
    flat = np.tile(np.arange(PERIOD, dtype=np.uint8), ROWS * COLUMNS // PERIOD + 1)
    matrix = flat[: ROWS * COLUMNS].reshape(ROWS, COLUMNS)
    assert matrix.size > 2**31
    matrix[-1, -1] = 255
    return matrix


def program_of(function):
    b = Builder()
    for value in function(b, b.input(DType.U8, [None, None])):
        b.output(value)
    return Program(b)


MOVES = {
    "map": (lambda b, x: b.map(Op.BitNot, [x]), lambda x, rows: ~x[rows]),
    "transpose": (lambda b, x: b.permute(x, [1, 0]), lambda x, rows: x.T[rows]),
    "flip": (lambda b, x: b.flip(x, [0, 1]), lambda x, rows: x[::-1, ::-1][rows]),
    "concat": (
        lambda b, x: b.concat([b.slice(x, 1, 5), b.slice(x, 1, 0, 5)], 1),
        lambda x, rows: np.roll(x[rows], -5, 1),
    ),
    "reshape": (
        lambda b, x: b.reshape(b.flip(x, [1]), b.shape(x)[::-1]),
        lambda x, rows: _reshaped_rows(x[:, ::-1], rows),
    ),
    "scan": (
        lambda b, x: b.scan(Op.Add, x, 1),
        lambda x, rows: x[rows].cumsum(1, dtype=np.uint8),
    ),
}


def _reshaped_rows(x, rows):
    return x[np.divmod(rows[:, None] * len(x) + np.arange(len(x)), x.shape[1])]


@pytest.mark.slow
@on_cpu
@pytest.mark.parametrize("name", MOVES)
def test_every_part_of_a_huge_output_is_right(target, x, name):
    move, expected = MOVES[name]
    program = program_of(lambda b, x: [move(b, x)])
    program([x[:300, :301].copy()])  # a plan made for small tensors must not serve
    (y,) = program([x])
    rows = np.r_[0 : len(y) : 97, len(y) - 20 : len(y)]
    np.testing.assert_array_equal(y[rows], expected(x, rows))


@pytest.mark.slow
@on_cpu
def test_reductions_visit_every_element(target, x):
    def reductions(b, x):
        wide = b.cast(x, DType.I64)
        sums = [b.reduce(Op.Add, wide, dims) for dims in ([0], [1], [0, 1])]
        return [*sums, b.argmax(b.reshape(x, [-1]), 0)]

    columns, rows, total, position = program_of(reductions)([x])
    np.testing.assert_array_equal(columns, x.sum(0, dtype=np.int64))
    np.testing.assert_array_equal(rows, x.sum(1, dtype=np.int64))
    assert total == rows.sum()
    assert position == x.size - 1


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"], indirect=True)
def test_offsets_beyond_32_bits(target):
    """Few pages are ever touched, so this is quick even on the simulator."""
    flat = np.zeros(2**32 + 64, np.uint8)
    places = np.array([3, 2**31 + 5, 2**32 + 7])
    flat[places] = [1, 2, 3]
    b = Builder()
    tensor, index = b.input(DType.U8, [None]), b.input(DType.I64, [None])
    picked = b.index_select(tensor, 0, index)
    b.output(picked)
    b.output(b.slice(tensor, 0, 3, None, 2**31 + 2))
    b.update(tensor, b.scatter_along(tensor, 0, index, b.map(Op.Add, [picked, picked])))
    gathered, sliced = Program(b)([flat, places])
    assert gathered.tolist() == sliced.tolist() == [1, 2, 3]
    assert flat[places].tolist() == [2, 4, 6]
