"""Control flow, memory, cooperation between threads, the counts, and the driver's entry points."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simulator
from simulator import Fault, Module, aligned, call, create, to_ptx, zeros

SOURCE = r"""
#define T threadIdx.x

KERNEL positions(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[i] = i;
}

KERNEL turns(int* out) { if (T % 32 == 0) out[1 + blockIdx.x * 3 + T / 32] = atomicAdd(out, 1); }

KERNEL collatz(int* steps) {
  int count = 0;
  for (unsigned n = T + 1; n != 1; ++count) {
    if (n % 2 == 0) { n /= 2; continue; }
    if (n == 31) return;
    n = 3 * n + 1;
    atomicAdd(steps + 32, 1);
  }
  steps[T] = count;
}

struct Sizes { long long values[3]; signed char small; float* data; };
__constant__ int kSquares[4] = {0, 1, 4, 9};
__device__ float kHalves[3] = {0.5f, 1.5f};
__noinline__ __device__ float2 fetch(const float* anywhere, Sizes sizes) {
  return {*anywhere, float(sizes.small)};
}
KERNEL spaces(float* out, Sizes by_value, const __grid_constant__ Sizes constant, short extra) {
  __shared__ float fixed[32];
  extern __shared__ float dynamic[];
  float local[4];
  for (int i = 0; i < 4; ++i) local[(i + T) % 4] = 10 + i;
  fixed[T] = 20;
  dynamic[T] = 30;
  const float* choices[] = {local, fixed + T, dynamic + T, kHalves + T % 3};
  float2 fetched = fetch(choices[T % 4], by_value);
  out[T] = fetched.x + fetched.y + kSquares[T % 4] + constant.values[T % 3] + extra;
}

KERNEL shuffles(int* out) {
  out[T] = __shfl_xor_sync(~0u, T, 5);
  out[32 + T] = __shfl_down_sync(~0u, T, 3, 8);
  out[64 + T] = __shfl_up_sync(~0u, T, 2, 16);
  out[96 + T] = __shfl_sync(~0u, T, 1, 4);
  out[128 + T] = __shfl_sync(T < 16 ? 0xffff : 0xffff0000, T, 15, 16);
}

KERNEL votes(int* out) {
  out[T] = __any_sync(T < 16 ? 0xffff : 0xffff0000, T == 3);
  out[32 + T] = __all_sync(T < 16 ? 0xffff : 0xffff0000, T != 3);
}

KERNEL tree_sum(const float* in, float* out) {
  __shared__ float partial[128];
  if (T >= 128) return;
  partial[T] = in[blockIdx.x * 128 + T];
  for (int half = 64; half > 0; half /= 2) {
    if (half >= 32) __syncthreads(); else __syncwarp();
    if (T < half) partial[T] += partial[T + half];
  }
  if (T == 0) atomicAdd(out, partial[0]);
}

KERNEL handover(int* out) {
  __shared__ int slot[32];
  if (T >= 64) {
    slot[T - 64] = T;
    asm volatile("bar.sync 1, 64;" ::: "memory");
  } else if (T < 32) {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[T] = slot[31 - T];
  }
}

KERNEL atomics(int* out, double* sum) {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 2);
  out[2 + atomicAdd(out, 1)] = 1;
  for (int seen = 0, old; (old = atomicCAS(out + 1, seen, seen + 3)) != seen;) seen = old;
  asm volatile("red.global.add.f64 [%0], %1;" :: "l"(sum), "d"(0.5));
  __syncthreads();
  out[2 + T] += count;
}

KERNEL strided(const float* in, float* out, int stride) { out[T] = __ldcs(in + T * stride); }
KERNEL vectors(const float4* __restrict__ in, char2* out) {
  float4 v = in[T];
  out[blockIdx.x * 32 + T] = {(signed char)(v.x + v.y), (signed char)(v.z + v.w)};
}
template <class Word> __device__ void banks(Word* out, int stride) {
  __shared__ Word words[1024];
  if (stride > 0 || T == 0) words[T * stride] = out[T];
  __syncthreads();
  out[T] = words[T * stride];
}
KERNEL banks1(char* out, int stride) { banks(out, stride); }
KERNEL banks4(float* out, int stride) { banks(out, stride); }
KERNEL banks16(float4* out, int stride) { banks(out, stride); }
"""
LANE = np.arange(32)


@pytest.fixture(scope="module")
def module():
    return Module(to_ptx(SOURCE, "80"))


def test_every_thread_of_a_three_dimensional_launch_runs(module):
    out = zeros(24 * 70, np.int32)
    module.run("positions", out, grid=(2, 3, 4), block=(5, 7, 2))
    assert out.tolist() == list(range(out.size))


def test_odd_blocks_and_warps_run_before_even_ones(module):
    out = zeros(10, np.int32)
    module.run("turns", out, grid=3, block=96)
    assert out[1:].tolist() == [4, 3, 5, 1, 0, 2, 7, 6, 8]


def test_lanes_reconverge_after_loops_and_early_exits(module):
    def path(n):
        return [] if n == 1 else [n, *path(3 * n + 1 if n % 2 else n // 2)]

    steps = zeros(33, np.int32)
    counts = module.run("collatz", steps)
    finishers = [lane for lane in range(32) if 31 not in path(lane + 1)]
    assert steps[finishers].tolist() == [len(path(lane + 1)) for lane in finishers]
    assert counts["store_requests"] == 1


def test_generic_addresses_reach_every_space(module):
    layout = np.dtype([("values", "i8", 3), ("small", "i1"), ("data", "u8")], align=True)
    sizes = np.array(([100, 200, 300], -7, 0), layout)[()]
    out = zeros(32, np.float32)
    module.run("spaces", out, sizes, sizes, np.int16(-1000), shared=128)
    fetched = np.choose(LANE % 4, [10, 20, 30, np.array([0.5, 1.5, 0])[LANE % 3]])
    assert np.array_equal(out, fetched - 7 + (LANE % 4) ** 2 + 100 * (LANE % 3 + 1) - 1000)


def test_votes_are_taken_among_the_members(module):
    out = zeros((2, 32), np.int32)
    module.run("votes", out)
    np.testing.assert_array_equal(out, [LANE < 16, LANE >= 16])


def test_shuffles(module):
    out = zeros((5, 32), np.int32)
    module.run("shuffles", out)
    expected = [
        LANE ^ 5,
        np.where(LANE % 8 < 5, LANE + 3, LANE),
        np.where(LANE % 16 >= 2, LANE - 2, LANE),
        LANE // 4 * 4 + 1,
        LANE | 15,
    ]
    np.testing.assert_array_equal(out, expected)


def test_barriers_order_shared_memory_and_ignore_exited_threads(module):
    out = zeros(1, np.float32)
    counts = module.run("tree_sum", np.arange(384, dtype=np.float32), out, grid=3, block=200)
    assert out[0] == sum(range(384))
    assert counts["barriers"] == 3 * 2


def test_named_barrier(module):
    out = zeros(32, np.int32)
    module.run("handover", out, block=96)
    assert np.array_equal(out, 95 - LANE)


def test_atomics(module):
    out, total = zeros(72, np.int32), zeros(1, np.float64)
    module.run("atomics", out, total, block=70)
    assert (out.tolist(), total[0]) == ([70, 210] + [141] * 70, 35)


@pytest.mark.parametrize(
    ("start", "stride", "sectors", "least", "size"),
    [(0, 1, 4, 4, 128), (1, 1, 5, 4, 128), (0, 2, 8, 4, 128), (0, 9, 32, 4, 128), (0, 0, 1, 1, 4)],
)
def test_sectors(module, start, stride, sectors, least, size):
    counts = module.run("strided", zeros(300, np.float32)[start:], zeros(32, np.float32), stride)
    assert (counts["load_sectors"], counts["least_load_sectors"]) == (sectors, least)
    assert (counts["bytes_loaded"], counts["bytes_stored"]) == (size, 128)


def test_access_widths(module):
    values, out = aligned(np.arange(-64, 64, dtype=np.float32)), zeros((2, 64), np.int8)
    counts = module.run("vectors", values, out, grid=2)
    assert (out == values[::2] + values[1::2]).all()
    assert counts["loads_by_width"] == [0, 0, 0, 0, 2]
    assert counts["stores_by_width"] == [0, 2, 0, 0, 0]
    assert counts["launches"] == 1
    assert (
        counts["warp_instructions"] == 2 * module.run("vectors", values, out)["warp_instructions"]
    )


@pytest.mark.parametrize(
    ("width", "stride", "extra_passes"),
    [(4, 0, 0), (4, 1, 0), (4, 2, 1), (4, 32, 31), (4, 31, 0), (1, 1, 0), (16, 1, 0), (16, 8, 28)],
)
def test_bank_conflicts(module, width, stride, extra_passes):
    counts = module.run(f"banks{width}", zeros(128, np.float32), stride)
    assert (counts["shared_requests"], counts["bank_conflicts"]) == (2, 2 * extra_passes)


def test_declarations_nest_and_join(module):
    data, out = zeros(32, np.float32), zeros(32, np.float32)
    pointer = np.uint64(data.ctypes.data)
    pieces = [data[:20], data[:20], data[10:]]

    def apply(action, piece):
        simulator.library()[action](simulator.address(piece), ctypes.c_size_t(piece.nbytes))

    for piece in pieces:
        apply("fusile_sim_declare", piece)
    apply("fusile_sim_undeclare", pieces[0])
    module.run("strided", pointer, out, 1)
    apply("fusile_sim_undeclare", pieces[2])
    with pytest.raises(Fault, match=r"thread \(20, 0, 0\): out-of-bounds"):
        module.run("strided", pointer, out, 1)
    apply("fusile_sim_undeclare", pieces[1])


def test_allocations_are_device_memory_until_freed(module):
    size, out = ctypes.c_size_t(128), zeros(32, np.float32)
    memory = create("cuMemAllocAsync", size, None)
    module.run("strided", np.uint64(memory.value), out, 1)
    assert np.isnan(out).all()
    values = np.float32(LANE)
    call("cuMemcpyHtoD_v2", memory, simulator.address(values), size)
    call("cuMemsetD32Async", memory, 0x3F800000, ctypes.c_size_t(3), None)
    call("cuMemsetD16Async", memory, 0, ctypes.c_size_t(3), None)
    call("cuMemsetD8Async", memory, 0x40, ctypes.c_size_t(4), None)
    call("cuMemcpyDtoH_v2", simulator.address(out), memory, size)
    assert out.tolist() == [np.frombuffer(b"@@@@", np.float32)[0], 1, 1, *range(3, 32)]
    call("cuMemFreeAsync", memory, None)
    with pytest.raises(Fault, match="out-of-bounds"):
        module.run("strided", np.uint64(memory.value), out, 1)
    with pytest.raises(Fault, match="not the start of a live allocation"):
        call("cuMemFree_v2", memory)


def test_threads_need_a_context_and_may_launch_at_once(module):
    def work(_):
        simulator.make_context_current()
        out = zeros(6400, np.int32)
        module.run("positions", out, grid=100, block=64)
        return out.tolist() == list(range(6400))

    with ThreadPoolExecutor(4) as pool:
        with pytest.raises(Fault, match="INVALID_CONTEXT"):
            pool.submit(module.function, "positions").result()
        assert all(pool.map(work, range(16)))


def test_device_can_be_an_a100_with_few_sms(module):
    def attributes():
        return [create("cuDeviceGetAttribute", number, 0).value for number in (75, 16, 97)]

    major, sms, _ = attributes()
    try:
        call("fusile_sim_set_device", 80, 3)
        assert attributes() == [8, 3, 163 * 1024]
        with pytest.raises(Fault, match="PTX for sm_90a cannot run on an sm_80 device"):
            Module(".target sm_90a")
    finally:
        call("fusile_sim_set_device", 10 * major, sms)
