"""Tensor maps, TMA, mbarriers and wgmma: a pipelined product, and the faults planted in it."""

import ctypes
import functools
import re

import ml_dtypes
import numpy as np
import pytest
from simulator import Fault, Module, TensorMap, aligned, to_ptx, zeros

HELPERS = r"""
#define T threadIdx.x
#define ASM(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define MAP(name) const __grid_constant__ Map name
struct alignas(64) Map { char bytes[128]; };
extern __shared__ __align__(1024) char memory[];
__device__ unsigned at(int offset) { return __cvta_generic_to_shared(memory) + offset; }

__device__ bool elect() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}
__device__ void init(unsigned bar, int count) {
  ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(bar), "r"(count));
}
__device__ void arrive(unsigned bar) { ASM("mbarrier.arrive.shared.b64 _, [%0];", "r"(bar)); }
__device__ void expect(unsigned bar, int bytes) {
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(bar), "r"(bytes));
}
__device__ void wait(unsigned bar, int parity) {
  ASM("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}",
      "r"(bar), "r"(parity));
}
__device__ void load(unsigned tile, const Map& map, int x, int y, unsigned bar) {
  ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];", "r"(tile), "l"(&map), "r"(x), "r"(y), "r"(bar));
}
__device__ void store(unsigned tile, const Map& map, int x, int y) {
  ASM("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];",
      "r"(tile), "l"(&map), "r"(x), "r"(y));
  ASM("cp.async.bulk.commit_group;");
}
"""

# Warpgroup 0 fills a ring of two stages. Warpgroup 1 multiplies, in 64x16 tiles of the result.
PRODUCT = r"""
#define BAD(fault) (planted == fault && blockIdx.x == 1)
constexpr int kA = 64 * 128, kStage = kA + 16 * 128, kOut = 2 * kStage, kBars = kOut + 64 * 32;
__device__ unsigned full(int step) { return at(kBars + step % 2 * 8); }
__device__ unsigned empty(int step) { return at(kBars + 16 + step % 2 * 8); }
__device__ unsigned long long describe(unsigned tile) { return 0x4000004000010000 | tile >> 4; }

__device__ void produce(const Map& a, const Map& b, int tiles, int steps, int planted) {
  ASM("setmaxnreg.dec.sync.aligned.u32 40;");
  if (T >= 32 || (BAD(lone_elect) && T != 0) || !elect()) return;
  for (int n = 0; n < tiles * steps; ++n) {
    if (!BAD(no_empty_wait)) wait(empty(n), n / 2 % 2 ^ 1);
    expect(full(n), kStage + (BAD(too_many_bytes) ? 16 : BAD(too_few_bytes) ? kA - kStage : 0));
    const unsigned stage = at(n % 2 * kStage + (BAD(misaligned_tile) ? 16 : 0));
    load(stage, a, n % steps * 64, blockIdx.x * 64, full(n));
    load(stage + kA, b, n % steps * 64, n / steps * 16, full(n));
  }
}

__device__ void multiply(float (&d)[8], unsigned stage, int k, int keep) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %10, 0;"
               "wgmma.mma_async.sync.aligned.m64n16k16.f32." TYPE "." TYPE
               " {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, p, 1, 1, 0, 0;}"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]),
                 "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
               : "l"(describe(stage) + 2 * k), "l"(describe(stage + kA) + 2 * k), "r"(keep));
}

__device__ void write_out(float (&d)[8], const Map& c, int tile, int planted) {
  unsigned pairs[4];
  for (int i = 0; i < 4; ++i) {
    asm volatile("cvt.rn." TYPE "x2.f32 %0, %1, %2;" : "=r"(pairs[i])
                 : "f"(d[2 * i + 1]), "f"(d[2 * i]));
  }
  ASM("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};",
      "r"(at(kOut + (T % 128 / 32 * 16 + T % 16) * 32 + T % 32 / 16 * 16)),
      "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
  if (!BAD(no_proxy_fence)) ASM("fence.proxy.async.shared::cta;");
  ASM("bar.sync 1, 128;");
  if (T == 128) {
    store(at(kOut), c, tile * 16, blockIdx.x * 64);
    if (!BAD(no_store_wait)) ASM("cp.async.bulk.wait_group.read 0;");
  }
  ASM("bar.sync 1, 128;");
}

__device__ void consume(const Map& c, int tiles, int steps, int planted) {
  if (BAD(too_many_registers)) ASM("setmaxnreg.inc.sync.aligned.u32 224;");
  else ASM("setmaxnreg.inc.sync.aligned.u32 216;");
  float d[8] = {};
  for (int tile = 0, n = 0; tile < tiles; ++tile) {
    for (int step = 0; step < steps; ++step, ++n) {
      if (!BAD(no_full_wait)) wait(full(n), n / 2 % 2 ^ BAD(wrong_parity));
      if (!BAD(no_wgmma_fence)) ASM("wgmma.fence.sync.aligned;");
      for (int k = 0; k < 4; ++k) multiply(d, at(n % 2 * kStage), k, step + k);
      ASM("wgmma.commit_group.sync.aligned;");
      if (!BAD(early_release)) ASM("wgmma.wait_group.sync.aligned 1;");
      if (step > 0 && (T == 128 || BAD(all_arrive))) arrive(empty(n - 1));
    }
    if (!BAD(no_wgmma_wait)) ASM("wgmma.wait_group.sync.aligned 0;");
    if (T == 128) arrive(empty(n - 1));
    write_out(d, c, tile, planted);
  }
}

KERNEL __launch_bounds__(256, 2) product(MAP(a), MAP(b), MAP(c), int tiles, int steps,
                                         int planted) {
  if (T == 0) for (int i = 0; i < 2; ++i) init(full(i), 1), init(empty(i), 1);
  if (!BAD(no_barrier_after_init)) __syncthreads();
  if (T < 128) produce(a, b, tiles, steps, planted);
  else consume(c, tiles, steps, planted);
}
"""

# Each fault, the thread that is blamed, and the error.
FAULTS = {
    "lone_elect": (0, "deadlock.*warp 0, lanes 0x1,.*other lanes.*elect.sync"),
    "no_empty_wait": (31, "1 arrivals on an mbarrier that has 0 pending"),
    "too_many_bytes": (31, "deadlock.*lacks 0 arrivals and 16 bytes"),
    "too_few_bytes": (128, "shared-memory race.* read after the write by a TMA load"),
    "misaligned_tile": (31, "misaligned TMA copy"),
    "no_proxy_fence": (128, "missing fence.proxy.async"),
    "no_store_wait": (160, "shared-memory race.* write after the read by a TMA store"),
    "too_many_registers": (31, "deadlock.*other warps to give up registers"),
    "no_full_wait": (128, "shared-memory race.* read after the write by a TMA load"),
    "wrong_parity": (128, "shared-memory race.* read after the write by a TMA load"),
    "no_wgmma_fence": (192, "missing wgmma.fence"),
    "early_release": (31, "shared-memory race.* write after the read by a wgmma"),
    "all_arrive": (161, "arrival in phase 1 of an mbarrier before any thread has seen"),
    "no_wgmma_wait": (160, "use of a register that a wgmma in flight owns"),
    "no_barrier_after_init": (192, "shared-memory race.* after the mbarrier.init by thread 0"),
}


@functools.cache
def product_module(name):
    header = f'#define TYPE "{name}"\nenum {{ none, {", ".join(FAULTS)} }};'
    return Module(to_ptx(header + HELPERS + PRODUCT))


def run_product(dtype, m, n, k, fault=None):
    rng = np.random.default_rng(0)
    a, b = (aligned(rng.integers(-2, 3, (rows, k)).astype(dtype)) for rows in (m, n))
    c = zeros((m, n), dtype)
    counts = product_module("f16" if dtype == np.float16 else "bf16").run(
        "product",
        *(TensorMap(a, (64, 64), 128), TensorMap(b, (16, 64), 128), TensorMap(c, (64, 16))),
        *(-(-n // 16), -(-k // 64), [None, *FAULTS].index(fault)),
        grid=-(-m // 64),
        block=256,
        shared=24 * 1024,
    )
    np.testing.assert_array_equal(c, (np.float32(a) @ np.float32(b).T).astype(dtype))
    return counts


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("m", "n", "k"), [(64, 16, 64), (100, 40, 200), (1, 8, 8)])
def test_pipelined_product(dtype, m, n, k):
    counts = run_product(dtype, m, n, k)
    tiles, steps = -(-m // 64) * -(-n // 16), -(-k // 64)
    assert (counts["wgmmas"], counts["tma_copies"]) == (4 * tiles * steps, tiles * (2 * steps + 1))
    assert counts["bytes_stored"] == 2 * m * n


def place(kernel, block, thread):
    return "(?s)" + re.escape(f"kernel {kernel}, block ({block}, 0, 0), thread ({thread}, 0, 0): ")


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_planted_in_the_product(fault):
    thread, message = FAULTS[fault]
    with pytest.raises(Fault, match=f"{place('product', 1, thread)}{message}"):
        run_product(np.float16, 128, 32, 256, fault)


COPIES = r"""
// Loads a box, and then copies shared memory out as it lies.
KERNEL dump(MAP(map), int x, int y, unsigned short* out, int bytes) {
  if (T == 0) init(at(bytes), 1), expect(at(bytes), bytes), load(at(0), map, x, y, at(bytes));
  __syncthreads();
  wait(at(bytes), 0);
  for (int i = T; i < bytes / 2; i += 32) out[i] = ((unsigned short*)memory)[i];
}
KERNEL abandoned_load(MAP(map)) { init(at(1024), 1), load(at(0), map, 0, 0, at(1024)); }
KERNEL no_mbarrier(MAP(map)) { load(at(0), map, 0, 0, at(1024)); }
KERNEL overwritten_mbarrier(MAP(map)) { init(at(0), 1), memory[4] = 0; }
KERNEL odd_coordinate(MAP(map)) { init(at(1024), 1), load(at(0), map, 3, 0, at(1024)); }
KERNEL past_shared(MAP(map)) { init(at(0), 1), load(at(2048), map, 0, 0, at(0)); }
KERNEL copied_map(Map map) { map.bytes[T] = 0, load(at(0), map, 0, 0, at(1024)); }
KERNEL unwritten_store(MAP(map)) { store(at(0), map, 0, 0); }
KERNEL negative_store(MAP(map)) { store(at(0), map, 0, -1); }
KERNEL abandoned_store(MAP(map)) {
  *(int4*)memory = {};
  ASM("fence.proxy.async;");
  store(at(0), map, 0, 0);
}
"""


@pytest.fixture(scope="module")
def copies():
    return Module(to_ptx(HELPERS + COPIES))


@pytest.mark.parametrize("span", [0, 32, 64, 128])
def test_loads_are_swizzled_and_filled_with_zeros(copies, span):
    columns = (span or 48) // 2
    array = aligned(np.arange(1, 1 + 12 * 40, dtype=np.float16).reshape(12, 40))
    out = zeros(16 * columns, np.float16)
    tensor_map = TensorMap(array, (16, columns), span)
    counts = copies.run("dump", tensor_map, 24, -1, out, out.nbytes, shared=4096)
    box = np.pad(array, ((1, 3), (0, 64)))[:, 24 : 24 + columns].reshape(-1, 8)
    chunk = np.arange(len(box))
    swizzled = chunk ^ chunk // 8 % max(span // 16, 1)
    np.testing.assert_array_equal(out.reshape(-1, 8)[swizzled], box)
    assert counts["bytes_loaded"] == 12 * 16 * 2


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("abandoned_load", "the block exited with a TMA load in flight"),
        ("no_mbarrier", "no mbarrier has been initialized at shared offset 1024"),
        ("overwritten_mbarrier", "shared-memory race.* an mbarrier that has not been invalidated"),
        ("odd_coordinate", "misaligned TMA copy: inner coordinate 3"),
        ("past_shared", "out-of-bounds .* shared bytes at offset 2048"),
        ("copied_map", "a tensor map must be in global memory or be a __grid_constant__"),
        ("unwritten_store", "read of unwritten shared memory"),
        ("negative_store", "a TMA store starts at a negative coordinate"),
        ("abandoned_store", "the block exited while a TMA store was reading"),
    ],
)
def test_fault_planted_in_a_copy(copies, kernel, message):
    tensor_map = TensorMap(zeros((4, 16), np.float16), (1, 8))
    with pytest.raises(Fault, match=place(kernel, 0, 0) + message):
        copies.run(kernel, tensor_map, block=1, shared=2048)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 6}, "the rank must be from 1 to 5, not 6"),
        ({"base": ctypes.c_void_p(8)}, "the address 0x8 must be a multiple of 16"),
        ({"extents": (ctypes.c_uint64 * 2)(8, 0)}, "extent 1 must be from 1 to 4294967296"),
        ({"extents": (ctypes.c_uint64 * 2)(2**32 + 1, 1)}, "extent 0 must be from 1"),
        ({"strides": (ctypes.c_uint64 * 1)(136)}, "a multiple of 16 below 2\\^40, not 136"),
        ({"strides": (ctypes.c_uint64 * 1)(2**40)}, "a multiple of 16 below 2\\^40"),
        ({"element_strides": (ctypes.c_uint32 * 2)(1, 9)}, "element stride 1 must be from 1 to 8"),
        ({"box": (257, 8)}, "box extent 1 must be from 1 to 256"),
        ({"box": (8, 12)}, "inner 24 bytes must be a multiple of 16"),
        ({"box": (8, 64), "swizzle": 64}, "inner 128 bytes exceed the swizzle span of 64"),
        ({"box": (8, 8), "swizzle": 64}, "narrower than its swizzle span is not simulated"),
        ({"data_type": 1, "fill": 1}, "only floating-point types can fill with NaN"),
    ],
)
def test_tensor_map_constraints(arguments, message):
    with pytest.raises(Fault, match=message):
        TensorMap(zeros((8, 64), np.float16), **{"box": (8, 8), **arguments})
