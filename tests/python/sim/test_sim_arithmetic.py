"""The simulator computes what a GPU would: integers, rounding, conversions and libdevice."""

import math
import operator
from fractions import Fraction
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest
from simulator import Module, to_ptx

C_TYPES = {
    "int8": "signed char", "uint8": "unsigned char", "int16": "short", "uint16": "unsigned short",
    "int32": "int", "uint32": "unsigned", "int64": "long long", "uint64": "unsigned long long",
    "float32": "float", "float64": "double",
}  # fmt: skip


def evaluate(expressions, dtype, *inputs):
    """Maps each C expression in a, b and c to its values over the inputs."""
    size = len(inputs[0])
    names = list(zip("abc", (C_TYPES[x.dtype.name] for x in inputs), strict=False))
    source = f"""
    KERNEL f({C_TYPES[np.dtype(dtype).name]}* out, {", ".join(f"{t}* {x}s" for x, t in names)}) {{
      int i = blockIdx.x * 128 + threadIdx.x;
      if (i >= {size}) return;
      {"".join(f"{t} {x} = {x}s[i];" for x, t in names)}
      {"".join(f"out[{k * size} + i] = {e};" for k, e in enumerate(expressions))}
    }}"""
    out = np.zeros((len(expressions), size), dtype)
    Module(to_ptx(source)).run("f", out, *inputs, grid=-(-size // 128), block=128)
    return dict(zip(expressions, out, strict=True))


def ptx(instruction, *registers):
    """An expression that runs one instruction. The registers' constraints start with its result."""
    result = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long"}[registers[0]]
    slots = ", ".join(f"%{i}" for i in range(len(registers)))
    sources = ", ".join(f'"{r}"({x})' for r, x in zip(registers[1:], "abc", strict=False))
    statement = f'asm("{instruction} {slots};" : "={registers[0]}"(r) : {sources})'
    return f"[=] {{ {result} r; {statement}; return r; }}()"


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def random_bits(dtype, size, seed):
    """Integers of every magnitude, starting with the extremes."""
    info, rng = np.iinfo(dtype), np.random.default_rng(seed)
    values = rng.integers(info.min, info.max, size, dtype, endpoint=True)
    values >>= rng.integers(0, info.bits, size).astype(dtype)
    values[:25] = rng.permutation(np.array([info.min, info.max, 0, 1, info.max - 1] * 5, dtype))
    return values


@pytest.mark.parametrize("dtype", list(C_TYPES)[:8])
def test_integer_operators(dtype):
    a, b = random_bits(dtype, 500, 1), random_bits(dtype, 500, 2)
    bits = np.iinfo(dtype).bits
    cases = {
        "a + b": operator.add,
        "a * b - a": lambda a, b: a * b - a,
        "b > 0 ? a / b : 0": lambda a, b: truncated_quotient(a, b) if b > 0 else 0,
        "b > 0 ? a % b : 0": lambda a, b: a - truncated_quotient(a, b) * b if b > 0 else 0,
        "a / 7": lambda a, b: truncated_quotient(a, 7),
        "a < b ? a : b": min,
        "a < 0 ? -a : a": lambda a, b: abs(a),
        "(a >= b) + 2 * (a != b)": lambda a, b: (a >= b) + 2 * (a != b),
        "(a & b) ^ ~(a | 5)": lambda a, b: (a & b) ^ ~(a | 5),
        f"a >> (b & {bits - 1})": lambda a, b: a >> (b % bits),
        f"a << (b & {bits - 1})": lambda a, b: a << (b % bits),
        "__popcll(a) + __clzll(b)": lambda a, b: (
            (a % 2**64).bit_count() + 64 - (b % 2**64).bit_length()
        ),
        "__umul64hi(a, b)": lambda a, b: (a % 2**64) * (b % 2**64) >> 64,
        "__mul64hi(a >> 1, b >> 1)": lambda a, b: (a >> 1) * (b >> 1) >> 64,
    }
    for expression, values in evaluate(cases, dtype, a, b).items():
        expected = [cases[expression](x, y) % 2**bits for x, y in np.stack([a, b], 1).tolist()]
        assert values.view(f"uint{bits}").tolist() == expected, expression


@pytest.mark.parametrize(
    ("opcode", "count", "first"), [("dp2a.lo", 2, 0), ("dp2a.hi", 2, 2), ("dp4a", 4, 0)]
)
def test_dot_products(opcode, count, first):
    a, b, c = (random_bits("uint32", 500, seed) for seed in range(3))
    kinds = {"s32": "i", "u32": "u"}
    cases = {ptx(f"{opcode}.{x}.{y}", *"rrrr"): (x, y) for x in kinds for y in kinds}
    for expression, values in evaluate(cases, "uint32", a, b, c).items():
        x, y = cases[expression]
        left = a.view(f"{kinds[x]}{4 // count}").reshape(-1, count)
        right = b.view(f"{kinds[y]}1").reshape(-1, 4)[:, first : first + count]
        np.testing.assert_array_equal(values, ((np.int64(left) * right).sum(1) + c) % 2**32)


def test_bit_instructions():
    def permute(a, b, c):
        source = (b << 32 | a).to_bytes(8, "little")
        picks = [(source[c >> 4 * i & 7], c >> 4 * i & 8) for i in range(4)]
        return int.from_bytes(bytes(255 * (x > 127) if s else x for x, s in picks), "little")

    def signed_field(a, b, c):
        start, length = b % 256, c % 256
        field = (a - (a >> 31 << 32)) >> start & (1 << length) - 1
        return field - (field >> length - 1 << length) if length else 0

    cases = {
        ptx("prmt.b32", *"rrrr"): permute,
        ptx("bfe.u32", *"rrrr"): lambda a, b, c: a >> b % 256 & (1 << c % 256) - 1,
        ptx("bfe.s32", *"rrrr"): signed_field,
        ptx("shl.b32", *"rrr"): lambda a, b, c: a << min(b, 32),
        ptx("shr.s32", *"rrr"): lambda a, b, c: (a - (a >> 31 << 32)) >> min(b, 32),
        "__funnelshift_l(a, b, c)": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
        "__funnelshift_rc(a, b, c)": lambda a, b, c: (b << 32 | a) >> min(c, 32),
        "__umulhi(a, b)": lambda a, b, c: a * b >> 32,
        "__brev(a)": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
        "__ffs(a)": lambda a, b, c: (a & -a).bit_length(),
    }
    inputs = [random_bits("uint32", 500, seed) for seed in range(3)]
    for expression, values in evaluate(cases, "uint32", *inputs).items():
        expected = [cases[expression](*x) % 2**32 for x in np.stack(inputs, 1).tolist()]
        assert values.tolist() == expected, expression


def rounded(exact, dtype, mode):
    """A Fraction, rounded in one of PTX's modes."""
    near = dtype(float(exact))
    around = [np.nextafter(near, dtype(-np.inf)), near, np.nextafter(near, dtype(np.inf))]
    down = max(x for x in around if Fraction(float(x)) <= exact)
    up = min(x for x in around if Fraction(float(x)) >= exact)
    odd = lambda x: int(x.view(f"u{x.itemsize}")) % 2  # noqa: E731
    nearest = min(down, up, key=lambda x: (abs(Fraction(float(x)) - exact), odd(x)))
    return {"rn": nearest, "rd": down, "ru": up, "rz": min(down, up, key=abs)}[mode]


@pytest.mark.parametrize(("dtype", "prefix"), [(np.float32, "f"), (np.float64, "d")])
def test_rounding_modes(dtype, prefix):
    a, b = np.random.default_rng(0).normal(size=(2, 100)).astype(dtype)
    a[:10] *= np.finfo(dtype).tiny
    c = random_bits("int64", 100, 0)
    c[-1] = 2**60 + 2**36 + 1  # Rounding to float64 first would lose the last bit and make a tie.
    exact = {
        f"__{prefix}add_MODE(a, b)": lambda a, b, c: a + b,
        f"__{prefix}mul_MODE(a, b)": lambda a, b, c: a * b,
        f"__{prefix}div_MODE(a, b)": lambda a, b, c: a / b,
        f"__fma{prefix.strip('d')}_MODE(a, b, a)": lambda a, b, c: a * b + a,
        f"__ll2{C_TYPES[dtype.__name__]}_MODE(c)": lambda a, b, c: c,
    }
    cases = {e.replace("MODE", m): (exact[e], m) for e in exact for m in ("rn", "rz", "rd", "ru")}
    rows = [[Fraction(x.item()) for x in row] for row in zip(a, b, c, strict=True)]
    for expression, values in evaluate(cases, dtype, a, b, c).items():
        function, mode = cases[expression]
        assert list(values) == [rounded(function(*x), dtype, mode) for x in rows], expression


def test_fma_rounds_once():
    # The product is just under half a unit of c. Summed in float64, it would be a tie.
    a, b, c = np.float32([[1 + 2**-23], [2**-24 - 2**-47], [1 + 2**-23]])
    assert np.float32(np.float64(a) * b + c) != c
    assert evaluate(["fmaf(a, b, c)"], np.float32, a, b, c)["fmaf(a, b, c)"] == c


def test_special_values():
    specials = np.float32([0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan, 3e9, 1e-40])
    a, b = (x.ravel() for x in np.meshgrid(specials, specials))
    wide = np.nan_to_num(a.astype(np.float64), nan=0, posinf=1e30, neginf=-1e30)
    cases = {
        "a < b": a < b,
        "!(a >= b)": ~(a >= b),
        "a != b": a != b,
        "fminf(a, b)": np.fmin(a, b),
        "signbit(fmaxf(a, b)) && a == b": np.signbit(a) & np.signbit(b) & (a == b),
        "copysignf(a, b)": np.copysign(a, b),
        "__float2int_rz(a)": np.trunc(wide).clip(-(2**31), 2**31 - 1),
        "__float2uint_rn(a)": np.rint(wide).clip(0, 2**32 - 1),
        "__saturatef(a)": wide.clip(0, 1),
    }
    for expression, values in evaluate(cases, np.float64, a, b).items():
        np.testing.assert_array_equal(values, cases[expression], expression)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
    ],
)
@np.errstate(all="ignore")
def test_narrow_floats_at_every_value_and_rounding_boundary(name, dtype):
    size = np.dtype(dtype).itemsize
    codes = np.arange(256**size, dtype=np.uint16)
    values = codes.astype(f"u{size}").view(dtype).astype(np.float32)
    if size == 2:
        [widened] = evaluate([ptx(f"cvt.f32.{name}", *"rh")], np.uint32, codes).values()
        np.testing.assert_array_equal(widened.view(np.float32), values)
    else:
        [pairs] = evaluate([ptx(f"cvt.rn.f16x2.{name}x2", *"rh")], np.uint32, codes << 8).values()
        np.testing.assert_array_equal(pairs.view(np.float16)[1::2], values)

    finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
    steps = np.append(finite, 2 * finite[-1] - finite[-2])
    ties = np.float32((steps[1:] + steps[:-1]) / 2)
    x = np.concatenate([values, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    if size == 2:
        narrow = ptx(f"cvt.rn.{name}x2.f32", *"rff")
        expected = x.astype(dtype)
    else:
        narrow = ptx(f"cvt.rn.satfinite.{name}x2.f32", *"hff")
        expected = x.clip(np.float32(finite[0]), np.float32(finite[-1])).astype(dtype)
    [pairs] = evaluate([narrow], f"uint{16 * size}", x, x[::-1].copy()).values()
    low, high = pairs.view(dtype).astype(np.float32).reshape(-1, 2).T
    np.testing.assert_array_equal(high, expected.astype(np.float32))
    np.testing.assert_array_equal(low[::-1], expected.astype(np.float32))


def inverse_erfc(x):
    return -NormalDist().inv_cdf(x / 2) / math.sqrt(2)


# `a` spans the whole range, `b` is moderate, and `c` lies between 0 and 1.
MATH = {
    **{f"{f}(a)": getattr(math, f) for f in ["sin", "cos", "tan", "atan", "asinh", "cbrt", "erf"]},
    **{f"{f}(b)": getattr(math, f) for f in ["exp", "exp2", "expm1", "sinh", "cosh", "tanh"]},
    **{f"{f}(c)": getattr(math, f) for f in ["log", "log2", "log10", "log1p", "asin", "acos"]},
    **{f"{f}(c)": getattr(math, f) for f in ["atanh", "sqrt", "erfc", "lgamma"]},
    **{f"{f}(b)": getattr(math, f) for f in ["floor", "ceil", "trunc"]},
    **{f"{f}(a, b)": getattr(math, f) for f in ["fmod", "remainder", "hypot", "atan2"]},
    "rint(b)": round,
    "rsqrt(c)": lambda c: 1 / math.sqrt(c),
    "tgamma(c)": math.gamma,
    "pow(c, b)": math.pow,
    "erfcinv(c)": inverse_erfc,
    "erfinv(c)": lambda c: inverse_erfc(1 - c),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_library(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    inputs = {
        "a": (rng.normal(size=300) * 2.0 ** rng.integers(-20, info.maxexp - 4, 300)).astype(dtype),
        "b": rng.uniform(-20, 20, 300).astype(dtype),
        "c": rng.uniform(0.1, 0.7, 300).astype(dtype),
    }
    results = evaluate([*MATH, "nextafter(a, b)"], dtype, *inputs.values())
    assert np.array_equal(results.pop("nextafter(a, b)"), np.nextafter(inputs["a"], inputs["b"]))
    for expression, values in results.items():
        arguments = [inputs[x].tolist() for x in expression[:-1].split("(")[1].split(", ")]
        expected = np.array(list(map(MATH[expression], *arguments)), np.float64)
        # Python's own lgamma and inverse normal are good to about 10 ulp of float64.
        tolerance = max(4 * float(info.eps), 4e-15)
        np.testing.assert_allclose(values, expected, tolerance, info.tiny, err_msg=expression)


def ulp(x):
    return 2.0 ** (np.frexp(x)[1] - 24)


# For each instruction, the true result and the error that the PTX ISA allows around it.
APPROXIMATE = {
    "rcp.approx": lambda a, b: (1 / a, ulp(1 / a)),
    "sqrt.approx": lambda a, b: (a**0.5, a**0.5 * 2**-23),
    "rsqrt.approx": lambda a, b: (a**-0.5, a**-0.5 * 2**-22.9),
    "ex2.approx": lambda a, b: (np.float32(2**a), 2 * ulp(np.float32(2**a))),
    "lg2.approx": lambda a, b: (np.log2(a), np.maximum(abs(np.log2(a)), 1) * 2**-22),
    "sin.approx": lambda a, b: (np.sin(a), np.where(a <= 2 * np.pi, 2**-20.5, 2**-14.7)),
    "cos.approx": lambda a, b: (np.cos(a), np.where(a <= 2 * np.pi, 2**-20.5, 2**-14.7)),
    "tanh.approx": lambda a, b: (np.tanh(a), np.tanh(a) * 2**-11),
    "div.approx": lambda a, b: (a / b, 2 * ulp(a / b)),
    "div.full": lambda a, b: (a / b, 2 * ulp(a / b)),
}


def test_approximate_instructions_use_all_the_error_that_is_allowed():
    a, b = np.random.default_rng(0).uniform(0.1, 10, (2, 1000)).astype(np.float32)
    calls = [ptx(f"{name}.f32", *"rrr"[: 3 if "div" in name else 2]) for name in APPROXIMATE]
    results = evaluate(calls, np.uint32, a.view(np.uint32), b.view(np.uint32))
    for (name, bound), bits in zip(APPROXIMATE.items(), results.values(), strict=True):
        got = bits.view(np.float32)
        true, allowed = bound(np.float64(a), np.float64(b))
        error = np.float64(got) - true
        further = np.nextafter(got, np.float32(np.copysign(np.inf, error)))
        assert (abs(error) <= allowed).all(), name
        assert (abs(np.float64(further) - true) > allowed).all(), name
        assert 0.3 < (error > 0).mean() < 0.7, name
