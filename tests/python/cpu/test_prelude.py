"""The CPU prelude against PyTorch, NumPy and scalar loops, built by each compiler for each path."""

import dataclasses
import functools
import io
import itertools
import math
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import edge_values as edge
import numpy as np
import pytest
import torch
from edge_values import FLOATS, INTEGERS, NAMES, NARROW, TYPES, bits

DRIVERS = Path(__file__).parents[2] / "prelude"
FLAGS = "-std=c++17 -O2 -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing -Werror"
# Each path's architecture, its flags, and the features that a processor needs to run it.
PATHS = {
    "native": (platform.machine(), "-march=native", ""),
    "avx512": ("x86_64", "-march=icelake-server", "avx512_vbmi2 avx512_bitalg gfni"),
    "avx512-skylake": ("x86_64", "-march=skylake-avx512", "avx512bw avx512dq avx512vl"),
    "avx2": ("x86_64", "-march=haswell", "avx2 fma"),
    "portable-fma": ("x86_64", "-march=x86-64 -mfma", "fma"),
    "portable": ("x86_64", "-march=x86-64", ""),
    "arm": ("aarch64", "", ""),
}
COMPILERS = ["g++", "clang++"]


@dataclasses.dataclass
class Build:
    compiler: str
    path: str
    thorough: bool  # every lane count and every type, rather than a sample
    folder: Path

    def run(self, source, *arguments, stdin=b""):
        """Builds a driver and returns its output. Another architecture's runs under QEMU."""
        machine, flags, features = PATHS[self.path]
        compiler, emulator, flags = self.compiler, [], [*FLAGS.split(), *flags.split()]
        if machine != platform.machine():
            cross = f"{machine}-linux-gnu"
            require(f"{cross}-g++")  # Clang borrows its libraries.
            emulator = [f"qemu-{machine}", "-L", f"/usr/{cross}"]
            if compiler == "g++":
                compiler = f"{cross}-g++"
            else:
                flags.append(f"--target={cross}")
        require(compiler)
        binary = self.folder / f"{source.stem}-{self.compiler}-{self.path}"
        flags += ["-mtune=generic", f"-I{DRIVERS}", f"-DTHOROUGH={int(self.thorough)}"]
        subprocess.run([compiler, *flags, source, "-o", binary], check=True)
        if not set(features.split()) <= set(Path("/proc/cpuinfo").read_text().split()):
            pytest.skip(f"compiled, but this host cannot run {self.path}")
        command = [*emulator, binary, *arguments]
        require(command[0])
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def builds():
    portable = "arm" if platform.machine() == "aarch64" else "portable"
    for compiler, path in [("g++", "native"), ("clang++", "avx2"), ("g++", portable)]:
        yield pytest.param((compiler, path, False), id=f"{compiler}-{path}")
    for compiler, path in itertools.product(COMPILERS, ["avx512", "avx2", "portable", "arm"]):
        name = f"{compiler}-{path}-thorough"
        yield pytest.param((compiler, path, True), id=name, marks=pytest.mark.slow)
    yield pytest.param(("g++", "avx512-skylake", False), id="g++-skylake", marks=pytest.mark.slow)


@pytest.fixture(params=list(builds()))
def build(request, tmp_path):
    return Build(*request.param, tmp_path)


@dataclasses.dataclass
class Case:
    """A C++ expression in a, b and c, with its operands and what it must give."""

    expression: str
    operands: list[torch.Tensor]
    expected: torch.Tensor
    defined: torch.Tensor | bool = True

    def types(self):
        return [NAMES[x.dtype] for x in [self.expected, *self.operands]]

    def statement(self):
        parameters = ", ".join(f"auto {name}" for name in "abc"[: len(self.operands)])
        function = f"[]({parameters}) {{ return {self.expression}; }}"
        inner = 4 if "f32" in self.expression else 1
        return f"apply<{inner}, {', '.join(self.types())}>({function}, {len(self.expected)});"

    def mismatch(self, output):
        """Takes this case's results from the driver's output, and describes the first wrong one."""
        rows = output.read(1)[0]
        data = bytearray(output.read(rows * self.expected.nbytes))
        results = torch.frombuffer(data, dtype=self.expected.dtype).view(rows, len(self.expected))
        wrong = ~edge.identical(results, self.expected) & self.defined
        if not wrong.any():
            return None
        row, i = wrong.nonzero()[0].tolist()
        operands = [(NAMES[x.dtype], x[i].item()) for x in self.operands]
        got, expected = results[row, i].item(), self.expected[i].item()
        return f"{self.expression} of {operands}, lane count #{row}: {got}, not {expected}"


def check(build, cases):
    if not build.thorough:
        cases = [case for case in cases if is_common(case)]
    source = build.folder / "cases.cpp"
    statements = "\n".join(case.statement() for case in cases)
    source.write_text(f'#include "elementwise.h"\nvoid fs::apply_all() {{\n{statements}\n}}')
    operands = b"".join(bits(x).numpy().tobytes() for case in cases for x in case.operands)
    output = io.BytesIO(build.run(source, stdin=operands))
    mismatches = [case.mismatch(output) for case in cases]
    assert not any(mismatches), "\n".join(filter(None, mismatches))


def is_common(case):
    types = set(case.types())
    return "f32" in types or types <= {"bool", "i64", "bf16"}


def cast_case(source, target):
    x = edge.every_value(source) if source in NARROW else edge.awkward(source)
    if source == "f32" and target in NARROW:
        x = edge.rounding_boundaries(target)
    # PyTorch converts float64 to float16 directly on Arm, but through float32 on x86.
    expected = edge.to_narrow(x.float(), TYPES[target]) if target in NARROW else x.to(TYPES[target])
    defined = True
    if x.is_floating_point() and target in INTEGERS:
        # C++ leaves the rest undefined, and PyTorch's results there depend on the host.
        low = -(2.0**63) if target in ("u8", "i64", "u64") else -(2.0**31)
        high = {"u32": 2.0**32, "u64": 2.0**64}.get(target, -low)
        defined = (low <= x.double()) & (x.double() < high)
    return Case(f"cast<{target}, {source}>(a)", [x], expected, defined)


def shortcut_cases(name):
    """Every value times others, which gives ties, overflow, subnormals and each kind of NaN."""
    a = edge.every_value(name)
    b = bits(a)[torch.randperm(len(a), generator=torch.Generator().manual_seed(0))].view(a.dtype)
    wide_a, wide_b = (f"cast<f32, {name}>({operand})" for operand in "ab")
    product = edge.to_narrow(a.float() * b.float(), a.dtype)
    return [
        Case(f"round_result_to<{name}>({wide_a} * {wide_b})", [a, b], product.float()),
        Case(f"narrow_result<{name}>({wide_a} * {wide_b})", [a, b], product),
        Case(f"narrow_exact<{name}>({wide_a})", [a], a),
    ]


@functools.cache
def conversion_cases():
    cases = [cast_case(*pair) for pair in itertools.permutations(TYPES, 2)]
    for name, dtype in NARROW.items():
        x = edge.rounding_boundaries(name)
        cases.append(Case(f"round_to<{name}>(a)", [x], edge.to_narrow(x, dtype).float()))
        cases += shortcut_cases(name)
    for source, target in [("f32", "i32"), ("i64", "f64"), ("bf16", "i16"), ("u8", "f8e5m2")]:
        x = edge.awkward(source)
        cases.append(Case(f"bitcast<{target}, {source}>(a)", [x], x.view(TYPES[target])))
    return cases


def test_conversions(build):
    check(build, conversion_cases())


def all_pairs(name):
    x = edge.awkward(name)
    return [bits(x).repeat_interleave(64).view(x.dtype), bits(x).repeat(64).view(x.dtype)]


def integer_references(width):
    """On Python's integers; the caller wraps the results."""

    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else a

    def power(a, b):
        return pow(a, b, 2**width) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0

    return {
        "neg(a)": lambda a, b: -a,
        "abs(a)": lambda a, b: abs(a),
        "bit_not(a)": lambda a, b: ~a,
        "add(a, b)": int.__add__,
        "sub(a, b)": int.__sub__,
        "mul(a, b)": int.__mul__,
        "div(a, b)": quotient,
        "rem(a, b)": lambda a, b: a - quotient(a, b) * b if b else 0,
        "min(a, b)": min,
        "max(a, b)": max,
        "bit_and(a, b)": int.__and__,
        "bit_or(a, b)": int.__or__,
        "bit_xor(a, b)": int.__xor__,
        "shl(a, b)": lambda a, b: a << b if 0 <= b < width else 0,
        "shr(a, b)": lambda a, b: a >> (b if 0 <= b < width else width),
        "gcd(a, b)": math.gcd,
        "pow(a, b)": power,
    }


def integer_cases(name):
    operands = all_pairs(name)
    for expression, reference in integer_references(8 * TYPES[name].itemsize).items():
        results = [r % 2**64 for r in map(reference, *(x.tolist() for x in operands))]
        expected = torch.from_numpy(np.array(results, np.uint64)).to(TYPES[name])
        yield Case(expression, operands, expected)


def numpy_cases(name, references):
    operands = all_pairs(name)
    for expression, reference in references.items():
        with np.errstate(all="ignore"):
            expected = reference(*(x.numpy() for x in operands))
        yield Case(expression, operands, torch.from_numpy(expected))


COMPARISONS = {
    "eq(a, b)": np.equal,
    "ne(a, b)": np.not_equal,
    "lt(a, b)": np.less,
    "le(a, b)": np.less_equal,
}
FLOAT_REFERENCES = {
    "neg(a)": lambda a, b: -a,
    "abs(a)": lambda a, b: np.abs(a),
    "signbit(a)": lambda a, b: np.signbit(a),
    "floor(a)": lambda a, b: np.floor(a),
    "ceil(a)": lambda a, b: np.ceil(a),
    "trunc(a)": lambda a, b: np.trunc(a),
    "round(a)": lambda a, b: np.rint(a),
    "sqrt(a)": lambda a, b: np.sqrt(a),
    "rsqrt(a)": lambda a, b: 1 / np.sqrt(a),
    "add(a, b)": np.add,
    "sub(a, b)": np.subtract,
    "mul(a, b)": np.multiply,
    "div(a, b)": np.divide,
    "rem(a, b)": np.fmod,
    "min(a, b)": lambda a, b: np.where(np.isnan(a) | (a <= b), a, b),
    "max(a, b)": lambda a, b: np.where(np.isnan(a) | (a >= b), a, b),
    "copysign(a, b)": np.copysign,
    "nextafter(a, b)": np.nextafter,
}
MASK_REFERENCES = {
    "bit_not(a)": lambda a, b: ~a,
    "bit_and(a, b)": np.logical_and,
    "bit_or(a, b)": np.logical_or,
    "bit_xor(a, b)": np.logical_xor,
    "eq(a, b)": np.equal,
    "ne(a, b)": np.not_equal,
}


def where_case(name):
    a, b = all_pairs(name)
    mask = torch.arange(len(a)) % 5 < 2
    return Case("where(a, b, c)", [mask, a, b], torch.where(mask, bits(a), bits(b)).view(a.dtype))


def fma_case(name):
    """(1 + k e)(1 - k e) - 1 is -(k e)^2 exactly, but zero if the product is rounded."""
    small = torch.arange(1, 65, dtype=TYPES[name]) * torch.finfo(TYPES[name]).eps
    return Case("fma(a, b, c)", [1 + small, 1 - small, -torch.ones_like(small)], -small * small)


def remainder_case(name):
    """Quotients of every size, and some that are within a rounding of an integer."""
    generator = torch.Generator().manual_seed(0)
    b, scales = torch.rand(2, 4096, dtype=TYPES[name], generator=generator)
    a = (2 ** (60 * scales)).round() * b
    a = torch.cat([a, a.nextafter(-a), -a.nextafter(2 * a), a * scales])
    b = b.repeat(4)
    return Case("rem(a, b)", [a, b], torch.from_numpy(np.fmod(a.numpy(), b.numpy())))


def exact_math_cases(name):
    """Users count on results that the type can hold."""
    tensor = functools.partial(torch.tensor, dtype=TYPES[name])
    tens = [n % (11 if name == "f32" else 23) for n in range(64)]
    yield Case("log10(a)", [tensor([float(10**n) for n in tens])], tensor(tens))
    bases, exponents = zip(*itertools.product(range(-8, 8), range(8)), strict=True)
    powers = tensor(list(map(pow, bases, exponents)))
    yield Case("pow(a, b)", [tensor(bases), tensor(exponents)], powers)
    n = tensor(range(64))
    yield Case("pow(a, b)", [n * n, torch.full_like(n, 1.5)], n * n * n)
    yield Case("hypot(a, b)", [3 * n, -4 * n], 5 * n)
    if name == "f32":
        x = edge.awkward(name)
        for exponent in (0, 4, 7, -5):
            yield Case(f"whole_power<{exponent}>(a)", [x], (x.double() ** exponent).float())


def philox(key, c0, c1):
    for _ in range(10):
        product = c0 * 0xD256D193
        key, c0, c1 = (key + 0x9E3779B9) % 2**32, product >> 32 ^ key ^ c1, product % 2**32
    return c0


def philox_case():
    # The known answers published with Random123.
    assert philox(0, 0, 0) == 0xFF1DAE59
    assert philox(0x13198A2E, 0x243F6A88, 0x85A308D3) == 0xDD7CE038
    words = torch.randint(2**32, (3, 64), generator=torch.Generator().manual_seed(0))
    expected = torch.tensor(list(map(philox, *words.tolist())))
    return Case("philox(a, b, c)", list(words.int()), expected.int())


@functools.cache
def arithmetic_cases():
    cases = [*numpy_cases("bool", MASK_REFERENCES), *map(where_case, TYPES), philox_case()]
    for name in INTEGERS:
        cases += [*integer_cases(name), *numpy_cases(name, COMPARISONS)]
    for name in FLOATS:
        cases += [*numpy_cases(name, FLOAT_REFERENCES | COMPARISONS), fma_case(name)]
        cases += [remainder_case(name), *exact_math_cases(name)]
        cases += numpy_cases(name, {"max(a, decltype(a){})": lambda a, b: np.where(a < 0, 0, a)})
    return cases


def test_arithmetic(build):
    check(build, arithmetic_cases())


def test_movement(build):
    assert build.run(DRIVERS / "movement.cpp").decode() == "passed\n"


def measure_accuracy(build):
    """{(function, type): (largest error in ulp, hash of the results)} on a sample."""
    arguments = ["10007", "10000"] if build.thorough else ["40009", "2000"]
    output = build.run(DRIVERS / "accuracy.cpp", *arguments).decode()
    rows = [line.split() for line in output.splitlines()]
    return {(name, dtype): (float(error), digest) for name, dtype, error, _, digest in rows}


def test_accuracy(build):
    results = measure_accuracy(build)
    assert len(results) == 56
    limits = {"pow": 1}
    assert {k: error for k, (error, _) in results.items() if error > limits.get(k[0], 4)} == {}


@pytest.mark.slow
@pytest.mark.parametrize(("column", "path"), [(0, "avx512"), (0, "avx2"), (1, "portable")])
def test_documented_bounds_hold_for_every_float(column, path, tmp_path):
    page = (DRIVERS.parents[1] / "docs" / "numerics.md").read_text().partition("sampled")[0]
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \| [\d.]+ \|$", page, re.M)
    documented = {name: float(bounds[column]) for name, *bounds in rows}
    if path == "avx512":
        documented |= {f: float(bound) for f, bound in re.findall(r"`(\w+)` within (\d\.\d)", page)}
    output = Build("g++", path, True, tmp_path).run(DRIVERS / "sweep.cpp").decode()
    errors = {name: float(error) for name, error, _ in map(str.split, output.splitlines())}
    assert {name: math.ceil(10 * error) / 10 for name, error in errors.items()} == documented


@pytest.mark.slow
@pytest.mark.parametrize("paths", [["avx512"], ["avx2", "portable-fma"]], ids="+".join)
def test_math_does_not_depend_on_the_compiler(paths, tmp_path):
    pairs = itertools.product(COMPILERS, paths)
    first, *others = (measure_accuracy(Build(*pair, False, tmp_path)) for pair in pairs)
    assert all(other == first for other in others)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs compilers for x86")
@pytest.mark.parametrize("compiler", [*COMPILERS, "clang++-22"])
def test_quantised_products_compile_for_avx512(compiler):
    """They widen bfloat16 while most registers are taken."""
    require(compiler)
    source = """
        #include "matmul_quantised.h"
        namespace fs::matmul {
        void routine(const QuantisedProduct& product, char* scratch) {
          using B = QuantisedPanel<8, bf16, u8>;
          multiply_quantised_by_floats<B, DotBf16, bf16>(product, scratch);
          DecodingProduct<B, ByteDots<B, false>>(product, scratch).run();
        }
        }"""
    prelude = DRIVERS.parents[1] / "src" / "cpu" / "prelude"
    flags = [*FLAGS.split(), "-march=skylake-avx512", f"-I{prelude}", "-xc++", "-c"]
    subprocess.run([compiler, *flags, "-", "-o", os.devnull], input=source, text=True, check=True)
