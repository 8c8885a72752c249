"""Each of the simulator's checks catches a planted fault, and passes the kernel without it."""

import re

import numpy as np
import pytest
from simulator import Fault, Module, to_ptx, zeros

# With `bad` set, one thread of the second block goes wrong. Both blocks write `data`, which
# is no race because it is volatile.
SOURCE = r"""
#define T threadIdx.x
#define CASE(name) KERNEL name(volatile int* data, int planted)
#define BAD (planted && blockIdx.x == 1)
#define CULPRIT (BAD && T == 37)
__shared__ int tile[64];

CASE(unknown) { if (CULPRIT) asm volatile("pmevent 1;"); }
CASE(unknown_modifier) { if (CULPRIT) asm volatile("add.sat.s32 %0, %0, 1;" : "+r"(planted)); }
CASE(trapping) { if (CULPRIT) __trap(); }
CASE(read_past_end) { data[T] = data[CULPRIT ? 64 : 63]; }
CASE(write_before_start) { data[CULPRIT ? -1 : 0] = 1; }
CASE(shared_past_end) { ((volatile int*)tile)[CULPRIT ? 64 : T] = 1; }
CASE(local_past_end) {
  volatile int local[4];
  local[CULPRIT ? 4 : T % 4] = 1;
  data[T] = local[data[T] & 3];
}
CASE(misaligned) { if (BAD ? CULPRIT : blockIdx.x) *(int4*)(data + (CULPRIT ? 2 : 4)) = {}; }
CASE(unwritten) {
  if (!CULPRIT) tile[T] = 1;
  __syncthreads();
  data[T] = ((volatile int*)tile)[T];
}
CASE(read_after_write) {
  tile[T] = T;
  if (!BAD) __syncthreads();
  data[T] = tile[T == 3 ? 37 : T];
}
CASE(write_after_read) {
  tile[T] = T;
  __syncthreads();
  data[T] = tile[T == 3 ? 37 : T];
  if (!BAD) __syncthreads();
  ((volatile int*)tile)[T] = 0;
}
CASE(write_after_write) { ((volatile int*)tile)[CULPRIT ? 3 : T] = T; }
CASE(two_values) { ((volatile int*)tile)[T / 2] = T / 2 + CULPRIT; }
CASE(within_a_warp) {
  tile[T] = T;
  if (!BAD) __syncwarp();
  data[T] = tile[T == 37 ? 38 : T];
}
CASE(read_during_atomics) {
  tile[T] = 0;
  __syncthreads();
  if (T < 32) atomicAdd(tile, 1);
  if (!BAD) __syncthreads();
  if (T == 37) data[0] = tile[0];
}
CASE(wrong_barrier) {
  if (BAD && T >= 32) asm volatile("bar.sync 1, 64;"); else asm volatile("bar.sync 2, 64;");
}
CASE(split_warp) {
  if (CULPRIT) data[0] = __shfl_sync(~0u, T, 0);
  __syncthreads();
}
CASE(outside_mask) { __syncwarp(BAD && T >= 32 ? ~(1u << 5) : ~0u); }
CASE(endless) { while (CULPRIT) asm volatile(""); }
KERNEL __launch_bounds__(128) bounded() {}
KERNEL empty() {}
"""


@pytest.fixture(scope="module")
def module():
    return Module(to_ptx(SOURCE))


@pytest.mark.parametrize(
    ("kernel", "thread", "message"),
    [
        ("unknown", 37, "unknown instruction.*pmevent 1"),
        ("unknown_modifier", 37, "unknown instruction.*add.sat.s32"),
        ("trapping", 37, "the kernel executed trap"),
        ("read_past_end", 37, "out-of-bounds .* global .* offset 256 .* of 256 bytes"),
        ("write_before_start", 37, "out-of-bounds .* global .* offset -4 "),
        ("shared_past_end", 37, "out-of-bounds .* shared bytes at offset 256"),
        ("local_past_end", 37, "out-of-bounds .* local bytes at offset 16"),
        ("misaligned", 37, "misaligned access to 16 bytes"),
        ("unwritten", 37, "read of unwritten shared memory at offset 148"),
        ("read_after_write", 3, "shared-memory race .* read after the write by thread 37 "),
        ("write_after_read", 37, "shared-memory race .* write after the read by thread 3 "),
        ("write_after_write", 3, "shared-memory race .* write after the write by thread 37 "),
        ("two_values", 37, "shared-memory race .* write after the write by thread 36 "),
        ("within_a_warp", 37, "shared-memory race .* read after the write by thread 38 "),
        ("read_during_atomics", 37, "shared-memory race .* read after the atomic update"),
        ("wrong_barrier", 0, "deadlock.*warp 0.*barrier.*warp 1.*barrier"),
        ("split_warp", 0, "deadlock.*warp 1, lanes 0x20,.*other lanes"),
        ("outside_mask", 37, "lane 5 is not in the member mask"),
        pytest.param("endless", 37, "endless loop", marks=pytest.mark.slow),
    ],
)
def test_planted_fault(module, kernel, thread, message):
    data = zeros(64, np.int32)
    place = re.escape(f"kernel {kernel}, block (1, 0, 0), thread ({thread}, 0, 0): ")
    with pytest.raises(Fault, match=f"(?s){place}{message}"):
        module.run(kernel, data, 1, grid=2, block=64)
    module.run(kernel, data, 0, grid=2, block=64)


@pytest.mark.parametrize(
    ("kernel", "launch", "message"),
    [
        ("empty", {"grid": 0}, "grid's extents"),
        ("empty", {"grid": (1, 65536)}, "grid's extents"),
        ("empty", {"block": (1, 1, 65)}, "block's extents"),
        ("empty", {"block": (64, 17)}, "at most 1024 threads"),
        ("bounded", {"block": 160}, "at most 128 threads"),
        ("empty", {"shared": 49153}, "exceed its limit of 49152"),
    ],
)
def test_illegal_launch(module, kernel, launch, message):
    with pytest.raises(Fault, match=f"illegal launch of kernel {kernel} with grid .*{message}"):
        module.run(kernel, **launch)


def test_shared_memory_limit_can_be_raised_to_that_of_the_device(module):
    module.allow_shared("bounded", 227 * 1024)
    module.run("bounded", shared=227 * 1024)
    with pytest.raises(Fault, match="the limit is 232448"):
        module.allow_shared("bounded", 227 * 1024 + 1)


@pytest.mark.parametrize(
    ("ptx", "message"),
    [
        ("\x7fELF", "given a cubin"),
        ("", "expected a .target"),
        (".target sm_90\n.entry f() {\n add.s32 %r1, 1", "line 3: expected ';'"),
        (".target sm_90\n.entry f() { add.s32 %r1, 1, 2; }", "%r1 is undeclared"),
        (".target sm_90\n.entry f() { bra away; }", "no label 'away'"),
        (".target sm_90\n.func g() { call g; }\n.entry f() { call g; }", "non-recursive"),
        (".target sm_90\n.entry f() { .shared .b8 s[50000]; }", "the limit is 49152"),
        (".target sm_90\n.entry f(.param .b8 p[40000]) {}", "the limit is 32764"),
    ],
)
def test_bad_module(ptx, message):
    with pytest.raises(Fault, match=message):
        Module(ptx)
