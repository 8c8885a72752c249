"""Blocks that meet in global memory or in a cluster. Each check catches a planted fault."""

import numpy as np
import pytest
from simulator import Fault, Module, TensorMap, to_ptx, zeros

SOURCE = r"""
#define T threadIdx.x
#define B blockIdx.x
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define CASE(name) KERNEL name(int* data, int bad)
#define PAIR(name) KERNEL __cluster_dims__(2, 1, 1) name(int* data, int bad)
__shared__ __align__(128) int tile[64];
__shared__ unsigned long long barrier;
struct alignas(64) Map { char bytes[128]; };

__device__ unsigned at(void* p) { return __cvta_generic_to_shared(p); }
__device__ void sync() { ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::); }
__device__ volatile int* tile_of(int rank) { return (int*)__cluster_map_shared_rank(tile, rank); }
__device__ void init() {
  if (T == 0) ASM("mbarrier.init.shared.b64 [%0], 1;" :: "r"(at(&barrier)));
}
__device__ void wait() {
  ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%0], 0; }" :: "r"(at(&barrier)));
}

CASE(two_writers) { ((char*)data)[bad ? T : T * 4 + B] = 1; }
CASE(read_of_a_write) { data[B * 32 + T] = data[bad ? T + 32 : T + 128] + 1; }
CASE(write_over_a_read) { data[B * 32 + T] = data[bad ? T : T + 128] + 1; }
CASE(read_of_atomics) {
  if (bad && B == 0) data[1] = data[0]; else atomicAdd(data, 1);
}
__device__ void last_block_adds(int* data, bool releases, bool acquires) {
  if (T != 0) return;
  data[2 + B] = 1;
  if (releases) __threadfence();
  if (atomicAdd(data, 1) != 3) return;
  if (acquires) __threadfence();
  data[1] = data[2] + data[3] + data[4] + data[5];
}
CASE(no_release) { last_block_adds(data, !bad, true); }
CASE(no_acquire) { last_block_adds(data, true, !bad); }

PAIR(global_in_a_cluster) {
  data[B * 32 + T] = 1;
  if (!bad) sync();
  data[128 + B * 32 + T] = data[(B ^ 1) * 32 + T];
}
PAIR(before_the_start) {
  if (!bad) sync();
  tile_of(~B & 1)[T] = 1;
  sync();
}
PAIR(after_the_exit) {
  sync();
  tile_of(~B & 1)[T] = 1;
  if (!bad) sync();
}
PAIR(no_such_rank) { sync(), tile_of(bad ? 2 : B & 1)[T] = 1; }
PAIR(block_barrier_is_not_enough) {
  tile[T] = 0;
  sync();
  tile[T] = 1;
  if (bad) __syncthreads(); else sync();
  data[B * 32 + T] = tile_of(~B & 1)[T];
  sync();
}
PAIR(relaxed_arrival) {
  tile[T] = 1;
  if (!bad) ASM("fence.acq_rel.cluster;" ::);
  ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
  data[B * 32 + T] = tile_of(~B & 1)[T];
  sync();
}
PAIR(two_arrivals) {
  if (bad) ASM("barrier.cluster.arrive;" ::);
  sync();
}
PAIR(remote_arrival) {
  init();
  sync();
  if (T == 0) {
    tile_of(~B & 1)[0] = 1;
    ASM("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;"
        " mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a]; }"
        :: "r"(at(&barrier)), "r"(~B & 1));
  }
  if (!bad) wait();
  if (B & 1) wait();
  data[B * 32 + T] = *(volatile int*)tile;
}

KERNEL __cluster_dims__(2, 1, 1) multicast(const __grid_constant__ Map map, int* out, int bad) {
  init();
  ((volatile int*)tile)[T] = 0;
  ASM("fence.proxy.async;" ::);
  sync();
  if (bad && B == 1) out[B * 32 + T] = ((volatile int*)tile)[T];
  if (T == 0) ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" :: "r"(at(&barrier)));
  __syncwarp();
  if (T == 0 && B == 0) {
    ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {0, 0}], [%2], 3;"
        :: "r"(at(tile)), "l"(&map), "r"(at(&barrier)));
  }
  wait();
  out[B * 32 + T] = tile[T];
}

KERNEL __cluster_dims__(2, 3, 1) positions(int* out) {
  int* mine = out + (blockIdx.y * gridDim.x + B) * 6;
  dim3 cluster = __clusterIdx(), inside = __clusterRelativeBlockIdx();
  mine[0] = cluster.x, mine[1] = cluster.y, mine[2] = inside.x, mine[3] = inside.y;
  mine[4] = __clusterRelativeBlockRank(), mine[5] = __clusterGridDimInClusters().y;
}
"""


@pytest.fixture(scope="module")
def module():
    return Module(to_ptx(SOURCE))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("two_writers", r"block \(3, 0, 0\).* race .* write after the write by block \(1, 0, 0\)"),
        ("read_of_a_write", "global-memory race .* read after the write"),
        ("write_over_a_read", "global-memory race .* write after the read"),
        ("read_of_atomics", "global-memory race .* read after the atomic update"),
        ("no_release", "global-memory race .* read after the write"),
        ("no_acquire", "global-memory race .* read after the write"),
        ("global_in_a_cluster", "global-memory race .* write after the read"),
        ("before_the_start", "may not have started"),
        ("after_the_exit", "may exit before this use of its shared memory"),
        ("no_such_rank", "no block of rank 2 in a cluster of 2"),
        ("block_barrier_is_not_enough", "shared-memory race .* by thread 0 of rank"),
        ("relaxed_arrival", "shared-memory race .* read after the write"),
        ("two_arrivals", "a second barrier.cluster.arrive"),
        ("remote_arrival", "shared-memory race|unwritten shared memory"),
    ],
)
def test_planted_fault(module, kernel, message):
    with pytest.raises(Fault, match=message):
        module.run(kernel, zeros(256, np.int32), 1, grid=4)
    module.run(kernel, zeros(256, np.int32), 0, grid=4)


def test_multicast_fills_both_blocks_once_both_are_ready(module):
    source, out = zeros((1, 32), np.float32), zeros((2, 32), np.float32)
    source[:] = np.arange(32)
    with pytest.raises(Fault, match=r"block \(1, 0, 0\).* read after the write by a TMA load"):
        module.run("multicast", TensorMap(source, (1, 32)), out, 1, grid=2)
    counts = module.run("multicast", TensorMap(source, (1, 32)), out, 0, grid=2)
    assert (out == source).all()
    assert counts["bytes_loaded"] == source.nbytes


def test_special_registers(module):
    out = zeros((6, 4, 6), np.int32)
    module.run("positions", out, grid=(4, 6), block=1)
    for y, x in np.ndindex(6, 4):
        assert out[y, x].tolist() == [x // 2, y // 3, x % 2, y % 3, y % 3 * 2 + x % 2, 2]


def test_a_grid_is_made_of_whole_clusters(module):
    with pytest.raises(Fault, match=r"whole clusters of \(2, 3, 1\)"):
        module.run("positions", zeros(256, np.int32), grid=(4, 4))
