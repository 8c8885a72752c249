"""The builder's views and composites mean what NumPy and PyTorch mean, by the evaluator alone."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fusile import Error
from fusile._core import Builder, DType, Op, Size
from fusile._reference import Expectation, values

TYPES = {dtype.spelling: dtype for dtype in DType}
FAR = 2**63 - 1


def expect(build, *arguments):
    """What `build` makes of the arguments, each extent and integer being symbolic."""
    b = Builder()
    inputs = [
        b.integer_input() if isinstance(a, int) else b.input(TYPES[a.dtype.name], [None] * a.ndim)
        for a in arguments
    ]
    made = build(b, *inputs)
    for value in made if isinstance(made, tuple) else [made]:
        b.output(value)
    return Expectation(b, arguments)


def evaluate(build, *arguments):
    return values(expect(build, *arguments).outputs[0])


def same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def test_sizes_do_pythons_arithmetic():
    n = Builder().integer_input()
    assert (2 * n + 4) // 2 == 2 + n
    assert (7 - Size(10)) % 4 == 1
    assert hash(Size(-1)) == hash(-1)
    assert Size.min(n, n + 1) == n
    assert n.constant is None
    assert n != "n"


@pytest.mark.parametrize("step", [1, 2, -1, -3, FAR, -FAR])
def test_slices_are_pythons(step):
    bounds = [None, 0, 2, 5, 9, -1, -5, -9, FAR, -FAR - 1]
    for x, start, stop in itertools.product([np.arange(0), np.arange(5)], bounds, bounds):
        cut = (0, start, stop, step)
        same(evaluate(lambda b, x, cut=cut: b.slice(x, *cut), x), x[start:stop:step])
        if start is not None and stop is not None:
            symbolic = evaluate(lambda b, x, i, j: b.slice(x, 0, i, j, step), x, start, stop)
            same(symbolic, x[start:stop:step])


def test_pads_grow_and_crop():
    x = np.arange(1, 4)
    for before, after in itertools.product(range(-5, 4), repeat=2):
        if before + after >= -3:
            padded = evaluate(
                lambda b, x, i, j: b.pad(x, 0, i, j, b.constant(DType.I64, 9)), x, before, after
            )
            assert list(padded) == [x[i] if 0 <= i < 3 else 9 for i in range(-before, 3 + after)]


X = np.random.default_rng(0).standard_normal((3, 4, 5)).astype(np.float32)
INDEX = np.random.default_rng(1).permuted(np.tile(np.arange(4)[:, None], (3, 1, 5)), axis=1)

CASES = {
    "permute": (lambda b, x, i: b.permute(x, [2, 0, -2]), lambda x, i: x.permute(2, 0, 1)),
    "reshape": (lambda b, x, i: b.reshape(x, [-1, 6]), lambda x, i: x.reshape(-1, 6)),
    "expand": (
        lambda b, x, i: b.expand(b.unsqueeze(x, 1), [2, -1, 3, -1, -1]),
        lambda x, i: x.unsqueeze(1).expand(2, -1, 3, -1, -1),
    ),
    "select": (lambda b, x, i: b.select(x, 1, -1), lambda x, i: x[:, -1]),
    "narrow": (lambda b, x, i: b.narrow(x, 2, 1, 2, 3), lambda x, i: x[..., 1::3]),
    "flip": (lambda b, x, i: b.flip(x, [0, -1]), lambda x, i: x.flip(0, -1)),
    "windows": (lambda b, x, i: b.windows(x, 1, 2, 2), lambda x, i: x.unfold(1, 2, 2)),
    "concat": (lambda b, x, i: b.concat([x, x], -2), lambda x, i: torch.cat([x, x], -2)),
    "slice_scatter": (
        lambda b, x, i: b.slice_scatter(x, b.slice(x, 2, 3), 2, 1, None, 2),
        lambda x, i: x.slice_scatter(x[..., 3:], 2, 1, None, 2),
    ),
    "index_select": (
        lambda b, x, i: b.index_select(x, 1, b.select(i, 0, 0)),
        lambda x, i: x[:, i[0]],
    ),
    "gather": (lambda b, x, i: b.gather(x, 1, i), lambda x, i: x.gather(1, i)),
    "take_along_axis": (
        lambda b, x, i: b.take_along_axis(b.narrow(x, 0, 0, 1), 1, i),
        lambda x, i: x[:1].take_along_dim(i, 1),
    ),
    "scatter": (lambda b, x, i: b.scatter_along(x, 1, i, x), lambda x, i: x.scatter(1, i, x)),
    "scatter_add": (
        lambda b, x, i: b.scatter_along(x, 2, i, x, Op.Add),
        lambda x, i: x.scatter_add(2, i, x),
    ),
    "prod": (lambda b, x, i: b.reduce(Op.Mul, x, [1], True), lambda x, i: x.prod(1, True)),
    "cumsum": (lambda b, x, i: b.scan(Op.Add, x, 1), lambda x, i: x.cumsum(1)),
    "var_mean": (
        lambda b, x, i: b.var_mean(x, [2, 0], 1, True),
        lambda x, i: torch.var_mean(x, [2, 0], keepdim=True),
    ),
    "softmax": (lambda b, x, i: b.softmax(x, 1), lambda x, i: x.softmax(1)),
    "log_softmax": (lambda b, x, i: b.log_softmax(x, -1), lambda x, i: x.log_softmax(-1)),
    "sigmoid": (lambda b, x, i: b.sigmoid(x), lambda x, i: x.sigmoid()),
    "matmul": (lambda b, x, i: b.matmul(x, b.permute(x, [0, 2, 1])), lambda x, i: x @ x.mT),
    **{
        mode: (
            lambda b, x, i, mode=mode: b.pad_from_self(x, 2, 4, 2, mode),
            lambda x, i, mode=mode: F.pad(x, (4, 2), mode),
        )
        for mode in ["reflect", "replicate", "circular"]
    },
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_pytorch(name):
    build, reference = CASES[name]
    answer = reference(torch.from_numpy(X), torch.from_numpy(INDEX))
    expectation = expect(build, X, INDEX)
    expectation.check(answer if isinstance(answer, tuple) else [answer])
    judged, total = expectation.coverage()
    assert judged == total > 0


def test_a_small_error_is_not_admitted():
    with pytest.raises(AssertionError, match="60 of its 60 elements are wrong"):
        expect(lambda b, x: b.softmax(x, 1), X).check([torch.from_numpy(X).softmax(1) * 1.00002])
    with pytest.raises(AssertionError, match="it is 0, and should be -0"):
        expect(lambda b, x: b.map(Op.Neg, [x]), np.zeros(1)).check([np.zeros(1)])


def test_argmax_takes_the_first_nan_or_tie():
    x = np.array([[1, 3, 3, 1], [0, np.nan, 9, np.nan], [-np.inf] * 4])
    same(evaluate(lambda b, x: b.argmax(x, 1), x), [1, 1, 0])
    same(evaluate(lambda b, x: b.argmin(x, 1), x), [0, 1, 0])


@pytest.mark.parametrize("numbers", [[-7, -3, -1, 1, 2, 7], [-7, -0.1, -0.0, 0, 0.1, 1, np.inf]])
def test_division_has_pythons_signs(numbers):
    x, y = np.meshgrid(numbers, numbers)
    with np.errstate(all="ignore"):
        same(evaluate(lambda b, x, y: b.floor_divide(x, y), x, y), x // y)
        same(evaluate(lambda b, x, y: b.remainder(x, y), x, y), x % y)


def test_extremes_of_nothing_are_the_narrow_types_limits():
    for dtype, least in [(np.bool_, False), (np.int8, -128), (np.uint8, 0)]:
        assert evaluate(lambda b, x: b.reduce(Op.Max, x, [0]), np.zeros(0, dtype)) == least


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_literals_round_to_narrow_floats_at_every_boundary(name):
    narrow = np.dtype(getattr(ml_dtypes, name, name))
    every = np.arange(256**narrow.itemsize).astype(f"u{narrow.itemsize}").view(narrow)
    with np.errstate(invalid="ignore"):
        wide = every.astype(np.float32)
    same(evaluate(lambda b, x: b.cast(x, DType.F32), every), wide)
    finite = np.unique(wide[np.isfinite(wide)])
    ties = finite[:-1] / 2 + finite[1:] / 2
    x = np.concatenate([ties, np.nextafter(ties, finite[1:]), np.nextafter(ties, finite[:-1])])
    assert evaluate(lambda b, x: b.cast(x, TYPES[name]), x).tobytes() == x.astype(narrow).tobytes()


def test_nextafter_steps_in_the_narrow_type():
    x, y = np.meshgrid(*[np.array([-np.inf, -1, -0.0, 0, 6e-8, 2, 65504, np.nan], np.float16)] * 2)
    with np.errstate(all="ignore"):
        same(evaluate(lambda b, x, y: b.map(Op.Nextafter, [x, y]), x, y), np.nextafter(x, y))


@pytest.mark.parametrize("dtype", [DType.BF16, DType.F32, DType.F64])
def test_random_numbers_have_their_distributions(dtype):
    def draw(kind, offset):
        b = Builder()
        b.output(kind(b, [50, 100], dtype, b.constant(DType.I64, 7), b.index([], offset)))
        return values(Expectation(b, []).outputs[0]).astype(np.float64).ravel()

    uniform, normal = draw(Builder.uniform, 0), draw(Builder.normal, 0)
    assert 0 <= uniform.min() < uniform.max() < 1
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.015)
    assert (normal.mean(), normal.var()) == pytest.approx((0, 1), abs=0.06)
    assert abs(np.corrcoef(uniform, draw(Builder.uniform, 1))[0, 1]) < 0.05


def test_library_calls_are_evaluated():
    b = Builder()
    x = b.input(DType.F32, [None] * 3)
    b.output(b.call(0, [b.permute(x, [1, 0, 2])], [2], [(DType.F32, [4, 3, 5], [])])[0])
    Expectation(b, [X], [np.sort]).check([np.sort(X.transpose(1, 0, 2), 2)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.reshape(x, [7, -1]), r"cannot reshape \[3, 4, 5\] to \[7, -1\]"),
        (lambda b, x: b.map(Op.Add, [x, b.slice(x, 1, 2)]), r"\[3, 2, 5\] do not match at axis 1"),
        (lambda b, x: b.map(Op.Shl, [x, x]), "shl takes integers, but got float32"),
        (lambda b, x: b.permute(x, [0, 1, -2]), "axis 1 is repeated"),
        (lambda b, x: b.softmax(x, 3), "no axis 3 at rank 3"),
        (lambda b, x: b.slice(x, 0, step=0), "the step is 0"),
        (lambda b, x: b.select(x, 0, -4), "position -4 is outside an extent of 3"),
        (lambda b, x: b.matmul(x, x), r"cannot multiply \[3, 4, 5\] by \[3, 4, 5\]"),
        (lambda b, x: b.cast(99, DType.F32), "value 99 is not in this graph"),
        (lambda b, x: b.reshape(x, [-1] + [1] * 64), "above the limit of 64"),
    ],
)
def test_mistakes_are_explained(build, message):
    with pytest.raises(Error, match=message):
        evaluate(build, X)
