"""Single mma and wgmma instructions: their layouts, element types, rounding and overflow."""

import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from simulator import Fault, Module, aligned, to_ptx, zeros

DTYPES = {
    "f16": np.float16, "bf16": bfloat16, "tf32": np.float32, "f64": np.float64,
    "s8": np.int8, "u8": np.uint8, "e4m3": float8_e4m3fn, "e5m2": float8_e5m2,
}  # fmt: skip
FLOATS = [("f16", "f16"), ("bf16", "bf16"), ("tf32", "tf32")]
FLOATS += [(a, b) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")]
INTEGERS = [(a, b) for a in ("s8", "u8") for b in ("s8", "u8")]

# Each row of A and of B transposed is eight words, and each row of C is four pairs.
SOURCE = r"""
#define T threadIdx.x
extern __shared__ __align__(1024) int4 chunks[];

#define MMA(name, form) KERNEL name(const int* a, const int* b, int2* c) {                         \
  const int word = T / 4 * 8 + T % 4;                                                              \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  \
      : "+r"(c[T].x), "+r"(c[T].y), "+r"(c[T + 32].x), "+r"(c[T + 32].y)                           \
      : "r"(a[word]), "r"(a[word + 64]), "r"(a[word + 4]), "r"(a[word + 68]),                      \
        "r"(b[word]), "r"(b[word + 4]));                                                           \
}
#define WGMMA(name, form, scales) KERNEL name(const int4* a, const int4* b, int2* c) {             \
  const unsigned long long tile = 0xc000001000010000 | __cvta_generic_to_shared(chunks) >> 4;      \
  chunks[T ^ T / 8 % 2] = a[T];                                                                    \
  if (T < 16) chunks[128 + (T ^ T / 8)] = b[T];                                                    \
  asm volatile("fence.proxy.async; bar.sync 0;" ::: "memory");                                     \
  c += T / 32 * 64 + T % 32;                                                                       \
  asm volatile("{.reg .pred p; setp.eq.b32 p, 0, 0; wgmma.fence.sync.aligned;"                     \
               "wgmma.mma_async.sync.aligned." form " {%0, %1, %2, %3}, %4, %5, p" scales ";"      \
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;}"                \
               : "+r"(c[0].x), "+r"(c[0].y), "+r"(c[32].x), "+r"(c[32].y)                          \
               : "l"(tile), "l"(tile + 128) : "memory");                                           \
}
MMA(mma_saturating, "m16n8k32.row.col.satfinite.s32.s8.s8.s32")
WGMMA(wgmma_saturating, "m64n8k32.s32.s8.s8.satfinite", "")
MMA(column_major, "m16n8k16.col.row.f32.f16.f16.f32")
MMA(mixed_halves, "m16n8k16.row.col.f32.f16.bf16.f32")
MMA(wrong_depth, "m16n8k16.row.col.f32.tf32.tf32.f32")
MMA(wrong_sums, "m16n8k32.row.col.f32.s8.s8.f32")

KERNEL doubles(const double* a, const double* b, double2* c) {
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(c[T].x), "+d"(c[T].y) : "d"(a[T]), "d"(b[T]));
}
KERNEL to_tf32(unsigned* x) { asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(x[T])); }
"""


def depth_of(name):
    return 32 // np.dtype(DTYPES[name]).itemsize


@functools.cache
def products():
    source = SOURCE
    for a, b in FLOATS + INTEGERS:
        k, sums = depth_of(a), "s32" if (a, b) in INTEGERS else "f32"
        scales = "" if sums == "s32" else ", -1, -1, 0, 0" if k == 16 else ", -1, -1"
        source += f'MMA(mma_{a}_{b}, "m16n8k{k}.row.col.{sums}.{a}.{b}.{sums}")\n'
        source += f'WGMMA(wgmma_{a}_{b}, "m64n8k{k}.{sums}.{a}.{b}", "{scales}")\n'
    return Module(to_ptx(source))


def run_product(kernel, a, b, c):
    """Returns a @ b.T + c, from one instruction."""
    d = aligned(c)
    counts = products().run(kernel, aligned(a), aligned(b), d, block=2 * len(a), shared=4096)
    assert (counts["mmas"], counts["wgmmas"]) == ((1, 0) if len(a) == 16 else (0, 1))
    return d


each_instruction = pytest.mark.parametrize(("opcode", "m"), [("mma", 16), ("wgmma", 64)])


@each_instruction
@pytest.mark.parametrize(("left", "right"), FLOATS)
def test_product_of_floats(opcode, m, left, right):
    rng = np.random.default_rng(0)
    a = (rng.integers(-15, 16, (m, depth_of(left))) / 4).astype(DTYPES[left])
    b = (rng.integers(-15, 16, (8, depth_of(right))) / 4).astype(DTYPES[right])
    a[3, 5] = np.nan
    c = rng.integers(-99, 100, (m, 8)).astype(np.float32)
    d = run_product(f"{opcode}_{left}_{right}", a, b, c)
    np.testing.assert_array_equal(d, np.float32(a) @ np.float32(b).T + c)


@each_instruction
def test_tf32_operands_lose_their_low_bits(opcode, m):
    a = np.full((m, 8), 1 + 2**-9 - 2**-23, np.float32)
    d = run_product(f"{opcode}_tf32_tf32", a, a[:8], np.zeros((m, 8), np.float32))
    np.testing.assert_array_equal(d, 8 * (1 + 2**-10) ** 2)


def integer_operands(m, left, right):
    """With sums of which many leave the range of int32."""
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, (m, 32)).astype(DTYPES[left])
    b = rng.integers(0, 256, (8, 32)).astype(DTYPES[right])
    c = rng.choice([-(2**31), 12345, 2**31 - 1], (m, 8)).astype(np.int32)
    return (a, b, c), np.int64(a) @ np.int64(b).T + c


@each_instruction
@pytest.mark.parametrize(("left", "right"), INTEGERS)
def test_product_of_integers_wraps(opcode, m, left, right):
    operands, exact = integer_operands(m, left, right)
    d = run_product(f"{opcode}_{left}_{right}", *operands)
    np.testing.assert_array_equal(d, exact.astype(np.int32))


@each_instruction
def test_product_of_integers_can_saturate(opcode, m):
    operands, exact = integer_operands(m, "s8", "s8")
    d = run_product(f"{opcode}_saturating", *operands)
    np.testing.assert_array_equal(d, exact.clip(-(2**31), 2**31 - 1))


def test_product_of_doubles():
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(2**24, size=(8, n)) for n in (4, 4, 8))
    d = aligned(np.float64(c))
    counts = products().run("doubles", aligned(np.float64(a)), aligned(np.float64(b)), d)
    np.testing.assert_array_equal(d, a @ b.T + c)
    assert counts["mmas"] == 1


@pytest.mark.parametrize("kernel", ["column_major", "mixed_halves", "wrong_depth", "wrong_sums"])
def test_form_that_ptx_lacks(kernel):
    with pytest.raises(Fault, match="unknown instruction"):
        products().run(kernel, *[zeros(128, np.int32)] * 3)


def test_rounding_to_tf32():
    cases = {
        0x3F800FFF: 0x3F800000,
        0x3F801000: 0x3F802000,  # Ties go away from zero, even from an even number.
        0xBF801000: 0xBF802000,
        0x00001000: 0x00002000,
        0x7F7FFFFF: 0x7F800000,
        0xFF800000: 0xFF800000,
        0x7FFFFFFF: 0x7FFFE000,
    }
    x = aligned(np.uint32(list(cases)))
    products().run("to_tf32", x, block=len(x))
    assert x.tolist() == list(cases.values())
