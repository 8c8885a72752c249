"""Python numbers mean what they mean in eager: whether constant or symbolic, and however large."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch_checks import assert_same, check, compiled, gradients

MULTIPLIER, INCREMENT = 6364136223846793005, 1442695040888963407


@pytest.mark.parametrize("width", [lambda n: 16 - n, lambda n: -n % 8, lambda n: 40 - 3 * n])
def test_a_backward_graph_knows_its_sizes(width):
    def function(x):
        return F.pad(x, (0, width(x.shape[0]))) * 2

    ours = compiled(function)
    for length in (5, 7, 11):
        x = torch.randn(length, requires_grad=True)
        assert_same(gradients(ours, x), gradients(function, x))


def test_ints_are_unbounded(target):
    def function(x, seed):
        state = seed * MULTIPLIER + INCREMENT
        return (
            x + state % 1000003,
            x + (state >> 70) % 5 + max(state, 3) % 7,
            x + x.shape[0] ** 20 % 1009,
            x + state % 2**64,
            x.double() * (state % 2**64),
            x[: state % 3 + 2] + 1,
            torch.arange(len(x), device=x.device) * (state % 2**63) < 0,
        )

    calls = [(torch.arange(n), s) for n, s in [(9, 2), (11, 3), (13, 2**62), (17, 2**70 + 1)]]
    check(function, *calls, device=target.device, dynamic=True)


def test_an_int_beyond_int64_bounds_nothing():
    x = torch.tensor([1, 5, -3])
    check(lambda x, n: (x.clamp(max=n), x + n), (x, 3), (x, 2**63 + 5), dynamic=True)


def test_a_symbolic_float_widens_the_type_that_an_int_must_fit():
    x = torch.tensor([1, 200], dtype=torch.uint8)
    check(lambda x, low, high: x.clamp(low, high), *((x, 300 + i, 400.5 + i) for i in range(3)))


def test_a_float_threshold_of_integers_is_truncated():
    check(lambda x: F.threshold(x, -0.5, 7.5), (torch.tensor([-1, 0, 1]),))


def test_a_float_factor_of_integers_is_truncated():
    x = torch.tensor([1, 5, -3])
    check(lambda x, p: x.addcmul(x, x, value=p), (x, 2.5), (x, -0.5), (x, -1.5))


def test_an_int_that_eager_cannot_take_raises():
    ours = compiled(lambda x, n: x + n * n, dynamic=True)
    assert ours(torch.arange(2), 3).tolist() == [9, 10]
    with pytest.raises(OverflowError):
        ours(torch.arange(2), 2**40)


def test_a_symbolic_int_may_leave_int64():
    ours, x = compiled(lambda x, n: x.masked_fill(x > 0, n)), torch.arange(3)
    for n in (5, 6):
        assert ours(x, n).tolist() == [0, n, n]
    with pytest.raises(RuntimeError, match="overflow"):
        ours(x, 2**63)


def test_bools_cannot_be_subtracted():
    with pytest.raises(RuntimeError, match="Subtraction"):
        compiled(lambda x: 1 - x, fallback=True)(torch.tensor([True, False]))


def test_floats_are_computed_in_the_order_written():
    def function(x, p):
        n = x.shape[0]
        padded = F.pad(x, (0, int(n * 0.7 * 10)))
        return x + int(n * 0.7 * 10), x + ((p + 1e17) - 3e16), x * (p * 0.1 * 3), padded + 1

    ours = compiled(function, dynamic=True)
    for n, p in [(3, 0.7), (6, 2.5), (10, 0.3)]:
        x = torch.ones(n, dtype=torch.float64)
        torch.testing.assert_close(ours(x, p), function(x, p), rtol=0, atol=0)
    assert ours(torch.zeros(3, dtype=torch.float64), 0.5)[0].tolist() == [20] * 3


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_comparisons_with_a_float_that_changes(dtype):
    x = torch.tensor([0.1, 0.3, 0.5, 0.7], dtype=dtype)
    check(lambda x, p: (x <= p, x < p, x >= p, x > p, x == p), (x, 0.1), (x, 0.5), (x, 0.3))


# Numbers that the tensor's type cannot hold

AT = torch.arange(3)
WITH_A_NUMBER = [
    lambda x, s: x + s,
    lambda x, s: s - x,
    lambda x, s: x * s,
    lambda x, s: x / s,
    lambda x, s: x // s,
    lambda x, s: x % s,
    lambda x, s: s % x,
    lambda x, s: x.fmod(s),
    lambda x, s: x**s,
    lambda x, s: s**x,
    lambda x, s: x & s,
    lambda x, s: torch.bitwise_left_shift(x, s),
    lambda x, s: torch.bitwise_right_shift(x, s),
    lambda x, s: x < s,
    lambda x, s: x == s,
    lambda x, s: x.clamp(s),
    lambda x, s: x.clamp(0, s),
    lambda x, s: x.clamp_min(s),
    lambda x, s: x.clamp_max(s),
    lambda x, s: x.add(x, alpha=s),
    lambda x, s: x.sub(x, alpha=s),
    lambda x, s: x.addcmul(x, x, value=s),
    lambda x, s: x.lerp(x * 2, s),
    lambda x, s: x.copysign(s),
    lambda x, s: x.nan_to_num(s),
    lambda x, s: x.masked_fill(x > 1, s),
    lambda x, s: torch.where(x > 1, x, s),
    lambda x, s: torch.full_like(x, s),
    lambda x, s: torch.full((3,), s, dtype=x.dtype),
    lambda x, s: x.clone().fill_(s),
    lambda x, s: torch.linspace(0, s, 3, dtype=x.dtype),
    lambda x, s: x.scatter(0, AT, s),
    lambda x, s: x.index_fill(0, AT, s),
    # Dynamo refuses a float here for integers, before any backend sees it.
    lambda x, s: x.index_add(0, AT, x, alpha=s if x.is_floating_point() else int(s)),
    lambda x, s: F.pad(x, (1, 1), value=s),
    lambda x, s: F.threshold(x, s, 1),
    lambda x, s: F.threshold(x, 2, s),
    lambda x, s: F.hardtanh(x, 0, s),
    lambda x, s: F.leaky_relu(-x, s),
    lambda x, s: F.softplus(x, 1, s),
    lambda x, s: torch.addmm(x, x[:, None], x[None], alpha=s),
    lambda x, s: torch.addmm(x, x[:, None], x[None], beta=s),
]
OUTSIDE = [(torch.uint8, 256), (torch.int8, -200), (torch.float16, 1e5)]
OUTSIDE_TOO = [(torch.uint8, -1), (torch.uint8, 300.5), (torch.int32, 2**33 + 1)]
OUTSIDE_TOO += [(torch.int64, 2**63 + 5), (torch.float32, 1e39), (torch.bool, 2)]
OUTSIDE_TOO += [(torch.int64, -0.5), (torch.int32, 4.5)]


def raises(function, *arguments):
    try:
        function(*arguments)
    except (RuntimeError, ValueError, OverflowError):
        return True
    return False


@pytest.mark.parametrize(
    ("dtype", "number"),
    OUTSIDE + [pytest.param(*case, marks=pytest.mark.thorough) for case in OUTSIDE_TOO],
    ids=str,
)
def test_a_number_outside_the_type_gives_eagers_value_or_error(dtype, number):
    x = torch.tensor([1, 5, 100]).to(dtype)
    defined = [op for op in WITH_A_NUMBER if not raises(op, x, type(number)(1))]
    refused = [op for op in defined if raises(op, x, number)]
    taken = [op for op in defined if op not in refused]
    check(lambda x: [op(x, number) for op in taken], (x,))
    missed = [op.__code__.co_firstlineno for op in refused if not raises(compiled(op), x, number)]
    assert not missed


def test_a_symbolic_number_may_leave_the_type_later():
    x = torch.tensor([5, 200], dtype=torch.uint8)
    check(lambda x, n: x.clamp(0, n), *[(x, n) for n in (7, 100, 256, 1000, 9)])

    ours = compiled(lambda x, n: x.masked_fill(x > 9, n), dynamic=True)
    counters.clear()
    assert [ours(x, n).tolist() for n in (7, 255)] == [[5, 7], [5, 255]]
    assert counters["stats"]["unique_graphs"] == 1
    with pytest.raises(RuntimeError, match="without overflow"):
        ours(x, 256)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, p: torch.bernoulli(x, p), 0.5, 1.5),
        (lambda x, p: x.clone().bernoulli_(p), 0.5, -0.5),
        (lambda x, p: torch.bernoulli(x * p), 0.5, 1.5),
        (lambda x, p: torch.bernoulli(x * p), 0.5, math.nan),
        (lambda x, p: x.clone().bernoulli_(x * p), 0.5, 1.5),
        (lambda x, p: x.clone().normal_(0, p), 1.0, -1.0),
        (lambda x, p: x.clone().uniform_(1, p), 2.0, 0.5),
        (lambda x, p: F.binary_cross_entropy(x * p, x), 0.5, 1.5),
        (lambda x, p: F.binary_cross_entropy(x / 2, x * p), 0.5, 1.5),
        (lambda x, p: x.long() ** p, 2, -1),
    ],
)
def test_what_eager_refuses_is_refused(function, good, bad):
    x = torch.ones(40)
    assert raises(function, x, bad)
    assert raises(compiled(function), x, bad)
    ours = compiled(function, dynamic=True)
    assert ours(x, good).isfinite().all()
    assert raises(ours, x, bad)


def test_a_factor_of_zero_drops_its_term():
    def function(bias, a, alpha, beta):
        return (
            torch.addmm(bias, a, a, alpha=alpha, beta=beta),
            torch.addmv(bias[0], a, a[0], alpha=alpha, beta=beta),
            torch.baddbmm(bias, a[None], a[None], alpha=alpha, beta=beta),
        )

    good, bad = torch.randn(40, 40), torch.full((40, 40), math.nan)
    check(function, (good, bad, 0, 2))
    check(function, (bad, good, 2, 0))
    check(function, (good, good, 2.0, 3.0), (good, bad, 0.0, 2.0), (bad, good, 2.0, 0.0))


# Values at the edges of a type


@pytest.mark.parametrize("scale", [1e20, 1e-30, 3e38])
def test_variances_have_the_range_of_eagers(scale):
    def function(x):
        return x.std(), x.std(1), torch.std_mean(x, 0), x.bfloat16().std(1)

    x = torch.tensor([[scale, -scale], [-scale, scale]])
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=1e-2, atol=0)


def test_a_view_as_bool_keeps_the_bytes(target):
    def function(x):
        flags = (x + 0).view(torch.bool)
        return x.view(torch.bool).view(torch.uint8) + 0, flags[1:].view(torch.int8) + 0, flags + 0

    ours = compiled(function)(torch.tensor([0, 7], dtype=torch.uint8, device=target.device))
    assert [result.tolist() for result in ours] == [[0, 7], [7], [0, 1]]


def test_a_constant_outlives_the_mode_that_it_was_compiled_in():
    ours, x = compiled(lambda x: x * 1e-40), torch.ones(3)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        assert not ours(x).view(torch.int32).any()
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(ours(x), x * 1e-40)
