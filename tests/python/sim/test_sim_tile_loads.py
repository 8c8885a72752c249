"""cp.async and ldmatrix: their layouts, their counts, and the faults planted in them."""

import re

import numpy as np
import pytest
from simulator import Fault, Module, aligned, to_ptx, zeros

SOURCE = r"""
#define T threadIdx.x
#define ASM(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
extern __shared__ __align__(1024) char memory[];
__device__ unsigned at(int offset) { return __cvta_generic_to_shared(memory) + offset; }

__device__ void copy(int offset, const void* source, int bytes = 16) {
  ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;", "r"(at(offset)), "l"(source), "r"(bytes));
}
__device__ void commit() { ASM("cp.async.commit_group;"); }
template <int kLeft> __device__ void wait() { ASM("cp.async.wait_group %0;", "n"(kLeft)); }
__device__ int load_matrix(int offset) {
  int word;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(word) : "r"(at(offset)) : "memory");
  return word;
}

// Lanes that give no row hold addresses that would be out of bounds.
#define LDMATRIX(name, count, form, list) KERNEL name(const int4* in, int4* out, int pitch) {      \
  *(int4*)(memory + T * pitch) = in[T];                                                            \
  __syncwarp();                                                                                    \
  int4 r = {};                                                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x" #count form ".shared.b16 " list ", [%4];"            \
               : "+r"(r.x), "+r"(r.y), "+r"(r.z), "+r"(r.w)                                        \
               : "r"(T < 8 * count ? at((T ^ 5) * pitch) : 1) : "memory");                         \
  out[T] = r;                                                                                      \
}
#define BOTH(count, list) \
  LDMATRIX(x##count, count, "", list) LDMATRIX(x##count##_trans, count, ".trans", list)
BOTH(1, "{%0}") BOTH(2, "{%0, %1}") BOTH(4, "{%0, %1, %2, %3}")

// A lane that reads nothing gets a null source.
#define COPY(name, Word, text) KERNEL name(const Word* in, const int* sizes, Word* out) {          \
  ASM("{.reg .pred p; setp.eq.b32 p, %3, 0;" text "; cp.async.wait_all;}",                         \
      "r"(at(T * sizeof(Word))), "l"(sizes[T] ? in + T : 0), "n"(sizeof(Word)), "r"(sizes[T]));    \
  out[T] = ((Word*)memory)[T];                                                                     \
}
#define SIZES(name, rest) COPY(name##4, int, "cp.async.ca.shared.global [%0], [%1], %2" rest)      \
  COPY(name##8, int2, "cp.async.ca.shared::cta.global [%0], [%1], %2" rest)                        \
  COPY(name##16, int4, "cp.async.cg.shared.global.L2::128B [%0], [%1], %2" rest)
SIZES(whole, "") SIZES(sized, ", %3") SIZES(ignoring, ", p")

// With `planted` set, the second block goes wrong.
#define CASE(name) KERNEL name(int4* data, int planted)
#define BAD (planted && blockIdx.x == 1)
#define CULPRIT (BAD && T == 37)
#define SLOT(i) ((volatile int*)memory)[4 * (i)]
__device__ volatile int sink[64];
__device__ void fill(int4* data) { copy(16 * T, data + T), commit(); }

CASE(no_wait) { fill(data); if (!CULPRIT) wait<0>(); sink[T] = SLOT(T); wait<0>(); }
CASE(no_commit) { copy(16 * T, data); if (!CULPRIT) commit(); wait<0>(); sink[T] = SLOT(T); }
CASE(too_recent) {
  fill(data);
  if (!CULPRIT) commit();
  wait<1>();
  sink[T] = SLOT(T);
}
CASE(barrier_before_wait) {
  fill(data);
  if (!CULPRIT) wait<0>();
  __syncthreads();
  wait<0>();
  sink[T] = SLOT(T == 3 ? 37 : T);
}
CASE(no_barrier) {
  fill(data), wait<0>();
  if (!BAD) __syncthreads();
  sink[T] = SLOT(T == 3 ? 37 : T);
}
CASE(early_refill) {
  fill(data), wait<0>(), __syncthreads();
  sink[T] = load_matrix(T == 3 ? 16 * 37 : 0);
  if (!BAD) __syncthreads();
  if (T == 37) fill(data), wait<0>();
}
CASE(store_in_flight) { fill(data); if (!CULPRIT) wait<0>(); SLOT(T) = 1; }
CASE(copy_in_flight) { fill(data); if (!CULPRIT) wait<0>(); fill(data), wait<0>(); }
CASE(abandoned) { fill(data); if (!CULPRIT) wait<0>(); }
CASE(oversized) { copy(16 * T, data, CULPRIT ? 17 : 16), commit(), wait<0>(); }
CASE(source_past_end) { copy(16 * T, data + 64, CULPRIT ? 5 : 4), commit(), wait<0>(); }
CASE(misaligned_source) { copy(16 * T, (char*)data + 8 * CULPRIT, 4), commit(), wait<0>(); }
CASE(misaligned_destination) { copy(16 * T + 8 * CULPRIT, data), commit(), wait<0>(); }
CASE(destination_past_end) { copy(CULPRIT ? 1024 : 16 * T, data, 0), commit(), wait<0>(); }
CASE(misaligned_row) {
  fill(data), wait<0>(), __syncthreads();
  sink[T] = load_matrix(16 * T + 8 * CULPRIT);
}
CASE(unwritten_row) {
  if (!CULPRIT) fill(data), wait<0>();
  __syncthreads();
  sink[T] = load_matrix(16 * T);
}
CASE(own_row) {
  fill(data), wait<0>();
  if (!BAD) __syncwarp();
  sink[T] = load_matrix(16 * T);
}
CASE(partial_ldmatrix) {
  fill(data), wait<0>(), __syncthreads();
  if (!CULPRIT) sink[T] = load_matrix(16 * T);
}
CASE(partial_mma) {
  if (CULPRIT) return;
  double d[2] = {};
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%2}, {%0, %1};"
               : "+d"(d[0]), "+d"(d[1]) : "d"(1.0 * T));
}
"""


@pytest.fixture(scope="module")
def transfers():
    return Module(to_ptx(SOURCE, "80"))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(transfers, count, transposed):
    rows = aligned(np.arange(256, dtype=np.uint16).reshape(32, 8))
    out = zeros((32, 4, 2), np.uint16)
    transfers.run(f"x{count}" + "_trans" * transposed, rows, out, 16, shared=512)
    matrices = rows[np.arange(32) ^ 5].reshape(4, 8, 8)[:count]
    loaded = out.swapaxes(0, 1).reshape(4, 8, 8)[:count]
    np.testing.assert_array_equal(loaded, matrices.swapaxes(1, 2) if transposed else matrices)


@pytest.mark.parametrize(("pitch", "passes"), [(16, 1), (32, 2), (128, 8), (144, 1)])
def test_bank_conflicts_of_ldmatrix(transfers, pitch, passes):
    data = zeros(512, np.uint8)
    counts = transfers.run("x2", data, data, pitch, shared=32 * pitch)
    stored, loaded = 4, 2  # Groups of eight rows.
    assert counts["shared_requests"] == 2
    assert counts["bank_conflicts"] == (stored + loaded) * (passes - 1)


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("form", ["whole", "sized", "ignoring"])
def test_cp_async(transfers, form, width):
    lanes = np.arange(32)
    sizes = {
        "whole": lanes * 0 + width,
        "sized": lanes % (width + 1),
        "ignoring": lanes % 2 * width,
    }
    sizes = aligned(np.int32(sizes[form]))
    data = aligned(np.random.default_rng(0).integers(1, 256, (32, width), np.uint8))
    out = aligned(data + 1)
    counts = transfers.run(f"{form}{width}", data, sizes, out, shared=data.nbytes)
    np.testing.assert_array_equal(out, data * (np.arange(width) < sizes[:, None]))
    assert (counts["load_requests"], counts["shared_requests"]) == (2, 2)
    assert counts["bytes_loaded"] - sizes.nbytes == sizes.sum()
    assert counts["load_sectors"] - 4 == len(set(lanes[sizes > 0] * width // 32))


@pytest.mark.parametrize(
    ("kernel", "thread", "message"),
    [
        ("no_wait", 37, "shared-memory race .* read after the write by a cp.async of thread 37 "),
        ("no_commit", 37, "shared-memory race .* read after the write by a cp.async"),
        ("too_recent", 37, "shared-memory race .* read after the write by a cp.async"),
        ("barrier_before_wait", 3, "shared-memory race .* read after the write by .*thread 37 "),
        ("no_barrier", 3, "shared-memory race .* read after the write by thread 37 "),
        ("early_refill", 37, "shared-memory race .* write after the read by thread 0 .*cp.async"),
        ("store_in_flight", 37, "shared-memory race .* write after the write by a cp.async"),
        ("copy_in_flight", 37, "shared-memory race .* write after the write by a cp.async"),
        ("abandoned", 37, "the block exited with a cp.async in flight"),
        ("oversized", 37, "a source size of 17 bytes in a cp.async of 16"),
        ("source_past_end", 37, "out-of-bounds .* 5 .*offset 1024 "),
        ("misaligned_source", 37, "misaligned access to 16 bytes"),
        ("misaligned_destination", 37, "misaligned access to 16 bytes"),
        ("destination_past_end", 37, "out-of-bounds .* shared bytes at offset 1024"),
        ("misaligned_row", 37, "misaligned access to 16 bytes.*ldmatrix"),
        ("unwritten_row", 37, "read of unwritten shared memory at offset 592.*ldmatrix"),
        ("own_row", 33, "shared-memory race .* read after the write by thread 32 .*ldmatrix"),
        ("partial_ldmatrix", 32, "deadlock.*other lanes.*ldmatrix"),
        ("partial_mma", 32, "deadlock.*other lanes.*mma.sync"),
    ],
)
def test_planted_fault(transfers, kernel, thread, message):
    data = zeros(64 * 16 + 4, np.uint8)
    place = re.escape(f"kernel {kernel}, block (1, 0, 0), thread ({thread}, 0, 0): ")
    with pytest.raises(Fault, match=f"(?s){place}{message}"):
        transfers.run(kernel, data, 1, grid=2, block=64, shared=1024)
    transfers.run(kernel, data, 0, grid=2, block=64, shared=1024)
