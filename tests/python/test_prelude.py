"""The CPU prelude against PyTorch, NumPy and scalar loops, built by each compiler for each path."""

import dataclasses
import functools
import io
import itertools
import math
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

DRIVERS = Path(__file__).parents[1] / "prelude"
FLAGS = "-std=c++17 -O2 -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing -Werror"
# Each path's architecture, its flags, and the features that a processor needs to run it.
PATHS = {
    "native": (platform.machine(), "-march=native", ""),
    "avx512": ("x86_64", "-march=skylake-avx512", "avx512bw avx512dq avx512vl"),
    "avx2": ("x86_64", "-march=haswell", "avx2 fma"),
    "portable-fma": ("x86_64", "-march=x86-64 -mfma", "fma"),
    "portable": ("x86_64", "-march=x86-64", ""),
    "arm": ("aarch64", "", ""),
}
COMPILERS = ["g++", "clang++"]

INTEGERS = {
    f"{s[0]}{n}": getattr(torch, f"{s}{n}") for s in ("int", "uint") for n in (8, 16, 32, 64)
}
FLOATS = {"f32": torch.float32, "f64": torch.float64}
NARROW = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
}
TYPES = {"bool": torch.bool} | INTEGERS | FLOATS | NARROW
NAMES = {dtype: name for name, dtype in TYPES.items()}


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
    for compiler, path in itertools.product(COMPILERS, PATHS):
        if path != "portable-fma":
            name = f"{compiler}-{path}-thorough"
            yield pytest.param((compiler, path, True), id=name, marks=pytest.mark.slow)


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
        wrong = ~identical(results, self.expected) & self.defined
        if not wrong.any():
            return None
        row, i = wrong.nonzero()[0].tolist()
        operands = [(NAMES[x.dtype], x[i].item()) for x in self.operands]
        got, expected = results[row, i].item(), self.expected[i].item()
        return f"{self.expression} of {operands}, lane count #{row}: {got}, not {expected}"


def bits(x):
    return x.view(INTEGERS[f"i{8 * x.itemsize}"])


def identical(a, b):
    """Equal bits, or both NaN."""
    same = bits(a) == bits(b)
    return same | (a.float().isnan() & b.float().isnan()) if a.is_floating_point() else same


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


def awkward(name):
    """64 values of a type, among them its extremes."""
    if name == "bool":
        return torch.arange(64) % 3 == 1
    if name in INTEGERS:
        top = 2 ** (8 * TYPES[name].itemsize - 1)
        values = [*range(-3, 10), 15, 16, 31, 32, 63, 64, 100, 257]
        values += [top - 1, -top, 1 - top, 2**24 + 1]
        values += np.random.default_rng(0).integers(-top, top, 64 - len(values)).tolist()
        return torch.tensor(values).to(TYPES[name])
    values = [0, 0.5, 1, 1.5, 2.5, 0.49999997, 127.9, 128, 255.5, 256, 300.7, 40000.5, 70000]
    values += [2**23 + 1]
    values += [2**31, 2**31 - 128, 3e9, 2**32 + 2**9, 2**52 + 1, 2**63, 1e19, 3e38, 1e300, 1e-40]
    values += [1e-310, 1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 0.1, 7, 1 / 3, math.inf, math.nan]
    magnitudes = torch.tensor(values, dtype=torch.float64)
    return torch.cat([magnitudes, -magnitudes]).to(TYPES[name])


def every_value(name):
    size = TYPES[name].itemsize
    return torch.arange(256**size).to(INTEGERS[f"i{8 * size}"]).view(TYPES[name])


def rounding_boundaries(name):
    """Each value of a narrow float and each midpoint, with their float32 neighbours."""
    values = every_value(name).double()
    values = values[values.isfinite() & (values >= 0)].unique()
    values = torch.cat([values, (2 * values[-1] - values[-2])[None]])
    points = torch.cat([values, (values[1:] + values[:-1]) / 2, awkward("f64")]).float()
    near = torch.cat([bits(points) + step for step in (-1, 0, 1)]).view(torch.float32)
    # Rounding must turn none of these into infinity or zero.
    nans = torch.tensor([0x7F800001, 0x7F808000, 0x7FBFFFFF, 0x7FFF8000, 0x7FFFFFFF]).int()
    near = torch.cat([near, nans.view(torch.float32)])
    both = torch.cat([near, -near])
    return torch.cat([both, torch.zeros(-len(both) % 64)])


def cast_case(source, target):
    x = every_value(source) if source in NARROW else awkward(source)
    if source == "f32" and target in NARROW:
        x = rounding_boundaries(target)
    # PyTorch converts float64 to float16 directly on Arm, but through float32 on x86.
    expected = (x.float() if target in NARROW else x).to(TYPES[target])
    defined = True
    if x.is_floating_point() and target in INTEGERS:
        # C++ leaves the rest undefined, and PyTorch's results there depend on the host.
        low = -(2.0**63) if target in ("u8", "i64", "u64") else -(2.0**31)
        high = {"u32": 2.0**32, "u64": 2.0**64}.get(target, -low)
        defined = (low <= x.double()) & (x.double() < high)
    return Case(f"cast<{target}, {source}>(a)", [x], expected, defined)


def shortcut_cases(name):
    """Every value times others, which gives ties, overflow, subnormals and each kind of NaN."""
    a = every_value(name)
    b = bits(a)[torch.randperm(len(a), generator=torch.Generator().manual_seed(0))].view(a.dtype)
    wide_a, wide_b = (f"cast<f32, {name}>({operand})" for operand in "ab")
    product = (a.float() * b.float()).to(a.dtype)
    return [
        Case(f"round_result_to<{name}>({wide_a} * {wide_b})", [a, b], product.float()),
        Case(f"narrow_result<{name}>({wide_a} * {wide_b})", [a, b], product),
        Case(f"narrow_exact<{name}>({wide_a})", [a], a),
    ]


@functools.cache
def conversion_cases():
    cases = [cast_case(*pair) for pair in itertools.permutations(TYPES, 2)]
    for name, dtype in NARROW.items():
        x = rounding_boundaries(name)
        cases.append(Case(f"round_to<{name}>(a)", [x], x.to(dtype).float()))
        cases += shortcut_cases(name)
    for source, target in [("f32", "i32"), ("i64", "f64"), ("bf16", "i16"), ("u8", "f8e5m2")]:
        x = awkward(source)
        cases.append(Case(f"bitcast<{target}, {source}>(a)", [x], x.view(TYPES[target])))
    return cases


def test_conversions(build):
    check(build, conversion_cases())


def all_pairs(name):
    x = awkward(name)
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
        cases += numpy_cases(name, {"max(a, decltype(a){})": lambda a, b: np.where(a < 0, 0, a)})
    return cases


def test_arithmetic(build):
    check(build, arithmetic_cases())


def test_movement(build):
    assert build.run(DRIVERS / "movement.cpp").decode() == "passed\n"


def measure_accuracy(build):
    """{(function, type): (largest error in ulp, hash of the results)} on a sample."""
    arguments = ["4099", "10000"] if build.thorough else ["40009", "2000"]
    output = build.run(DRIVERS / "accuracy.cpp", *arguments).decode()
    rows = [line.split() for line in output.splitlines()]
    return {(name, dtype): (float(error), digest) for name, dtype, error, _, digest in rows}


def test_accuracy(build):
    results = measure_accuracy(build)
    assert len(results) == 56
    assert {key: error for key, (error, _) in results.items() if error > 4} == {}


@pytest.mark.slow
@pytest.mark.parametrize("paths", [["avx512"], ["avx2", "portable-fma"]], ids="+".join)
def test_math_does_not_depend_on_the_compiler(paths, tmp_path):
    pairs = itertools.product(COMPILERS, paths)
    first, *others = (measure_accuracy(Build(*pair, False, tmp_path)) for pair in pairs)
    assert all(other == first for other in others)
