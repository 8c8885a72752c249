"""Math functions and narrow floats through whole programs, on every target."""

import math

import edge_values as edge
import pytest
import torch

from fusile import DataType, FusionDefinition

SAME_IN_PYTORCH = """acos acosh asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma
    log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"""
UNARY = {name: getattr(torch, name) for name in SAME_IN_PYTORCH.split()}
UNARY["erfcinv"] = lambda x: 0 - torch.special.ndtri(x / 2) / math.sqrt(2)
BINARY = {"atan2": torch.atan2, "pow": torch.pow}


def run(target, function, *inputs):
    with FusionDefinition() as fd:
        for output in function(fd.ops, *map(fd.from_pytorch, inputs)):
            fd.add_output(output)
    return [y.cpu() for y in fd.execute([x.to(target.device) for x in inputs])]


def samples(count, seed):
    """Special values, any bits at all, moderate values, and lgamma's negative zeros."""
    generator = torch.Generator().manual_seed(seed)
    anything = torch.randint(2**32, (count,), generator=generator).int().view(torch.float32)
    scales = 2 ** torch.randint(8, (count,), generator=generator)
    moderate = (2 * torch.rand(count, generator=generator) - 1) * scales
    zeros = torch.tensor([-2.4570247, -2.7476826, -3.1435809, -3.9552943])
    special = edge.awkward("f32")
    pairs = special.repeat(64) if seed % 2 else special.repeat_interleave(64)
    return torch.cat([pairs, anything, moderate, zeros])


def ulp_errors(got, exact):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    ulp = 2.0 ** (exact.abs().clamp(min=2.0**-126).frexp().exponent.double() - 24)
    errors = ((got - exact).abs() / ulp).nan_to_num(math.inf)
    is_special = ~exact.float().isfinite() | (exact == 0)
    errors[is_special] = math.inf
    errors[is_special & edge.identical(got, exact.float())] = 0
    return errors


# CUDA's forms of these exceed 4 ulp if ex2.approx errs by all that the PTX ISA allows, as it does
# on the simulator.
WORST_CASE = {"exp": 5, "exp2": 5, "sinh": 6, "erfcinv": 6, "erfc": 7}


@pytest.mark.parametrize("count", [1000, pytest.param(200_000, marks=pytest.mark.slow)])
def test_math_functions_are_within_their_bounds(target, count):
    def all_functions(ops, x, y):
        return [getattr(ops, f)(x) for f in UNARY] + [getattr(ops, f)(x, y) for f in BINARY]

    x, y = samples(count, 0), samples(count, 1)
    exact = {name: f(x.double()) for name, f in UNARY.items()}
    exact |= {name: f(x.double(), y.double()) for name, f in BINARY.items()}
    worst = {}
    for name, got in zip(exact, run(target, all_functions, x, y), strict=True):
        error, at = ulp_errors(got, exact[name]).max(0)
        worst[name] = (error.item(), x[at].item(), y[at].item())
    bounds = WORST_CASE if target == "cuda-sim" else {}
    assert {name: found for name, found in worst.items() if found[0] > bounds.get(name, 4)} == {}


@pytest.mark.parametrize("name", edge.NARROW)
def test_narrow_floats_convert_as_in_pytorch(target, name):
    def convert(ops, narrow, wide):
        rounded = ops.cast(wide, DataType(str(dtype).removeprefix("torch.")))
        return ops.cast(narrow, DataType.Float), rounded, ops.cast(rounded, DataType.Float)

    dtype = edge.NARROW[name]
    narrow, wide = edge.every_value(name), edge.rounding_boundaries(name)
    expected = [narrow.float(), edge.to_narrow(wide, dtype), edge.to_narrow(wide, dtype).float()]
    for got, right in zip(run(target, convert, narrow, wide), expected, strict=True):
        assert edge.identical(got, right).all()


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_every_op_of_a_chain_rounds(target, name):
    """Also where an operand is a float32 NaN whose low bits would carry into the rest."""

    def chain(ops, a, b, wide):
        def narrow(x):
            return ops.cast(x, DataType(str(dtype).removeprefix("torch.")))

        product = narrow(ops.mul(a, b))
        return narrow(ops.add(product, a)), narrow(ops.neg(product)), narrow(ops.mul(a, wide))

    dtype = edge.NARROW[name]
    a = edge.every_value(name)
    b = a[torch.randperm(len(a), generator=torch.Generator().manual_seed(0))]
    wide = torch.tensor([0x7FFFFFFF, -1, 0x7F800001, 0x3F812345]).int().view(torch.float32)
    wide = wide.repeat(len(a) // 4)
    expected = [a * b + a, -(a * b), (a * wide).to(dtype)]
    for got, right in zip(run(target, chain, a, b, wide), expected, strict=True):
        assert edge.identical(got, right).all()


def test_clamps_before_a_saturating_cast(target):
    """Those at 448 or beyond change nothing, and are dropped."""
    bounds = [
        (-448.0, 448.0),
        (-500.0, 416.0),
        (-416.0, math.inf),
        (500.0, 600.0),
        (-600.0, -500.0),
    ]

    def clamp_and_cast(ops, x):
        clamped = [ops.minimum(high, ops.maximum(x, low)) for low, high in bounds]
        return [ops.cast(y, DataType.Float8_e4m3fn) for y in clamped]

    x = edge.rounding_boundaries("f8e4m3")
    for got, (low, high) in zip(run(target, clamp_and_cast, x), bounds, strict=True):
        assert edge.identical(got, edge.to_narrow(x.clamp(low, high), got.dtype)).all()
