// Hopper's asynchronous instructions, one function each. Shared memory is named by its 32-bit
// addresses.
#pragma once

#include "team.cuh"

namespace fs {

// What cuTensorMapEncodeTiled makes.
struct alignas(64) TensorMap {
  char opaque[128];
};

namespace hopper {

// True in one lane of the warp, always the same. Every lane must call it.
FS_INLINE bool elect() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

template <int kRegisters>
FS_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
FS_INLINE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Lets the tensor memory accelerator (TMA) and the tensor cores see this thread's writes to shared
// memory.
FS_INLINE void fence_for_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Maps a shared memory address to the same location in the cluster's block `rank`.
FS_INLINE u32 in_block(u32 rank, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

struct Barrier {
  u32 address;

  FS_INLINE void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  FS_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Arrives at the corresponding barrier in the cluster's block `rank`.
  FS_INLINE void arrive_in(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(rank, address))
                 : "memory");
  }

  // The phase then also waits for copies of this many bytes.
  FS_INLINE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Returns once the phase of this parity is complete. On a new barrier, parity 1 counts as
  // complete.
  FS_INLINE void wait(u32 parity) const {
    for (u32 is_over = 0; !is_over;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          " selp.u32 %0, 1, 0, p; }"
          : "=r"(is_over)
          : "r"(address), "r"(parity)
          : "memory");
    }
  }
};

// One matrix of a batch, as TMA sees it. x is the contiguous axis.
struct Matrix {
  const TensorMap* map;
  i32 z;

  // What lies outside the matrix arrives as zeros.
  FS_INLINE void load_box(u32 to, i32 x, i32 y, Barrier done) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(done.address)
        : "memory");
  }

  // The same into each of the cluster's kBlocks blocks, at the same addresses in all.
  template <int kBlocks>
  FS_INLINE void multicast_box(u32 to, i32 x, i32 y, Barrier done) const {
    if constexpr (kBlocks == 1) return load_box(to, x, y, done);
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(done.address), "h"(u16((1 << kBlocks) - 1))
        : "memory");
  }

  // What lies outside the matrix is dropped.
  FS_INLINE void store_box(u32 from, i32 x, i32 y) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];" ::"r"(
            from),
        "l"(map), "r"(x), "r"(y), "r"(z)
        : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }
};

// Waits until all but this thread's latest kPending stores have left shared memory.
template <int kPending>
FS_INLINE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices of 16-bit elements, a word of each in every lane. Lane l gives the address
// of row l % 8 of matrix l / 8.
FS_INLINE void store_matrices(u32 address, u32 a, u32 b, u32 c, u32 d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
}

FS_INLINE void store_words(u32 address, u32 low, u32 high) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(low), "r"(high) : "memory");
}

// Four words, to an address that `in_block` gave.
template <class T>
FS_INLINE void send_four(u32 address, const T* from) {
  asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(bits_of(from[0])), "r"(bits_of(from[1])), "r"(bits_of(from[2])),
               "r"(bits_of(from[3]))
               : "memory");
}

FS_INLINE void load_four(u32 address, u32 (&words)[4]) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

FS_INLINE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FS_INLINE void end_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until all but the latest kPending groups of multiplies are done.
template <int kPending>
FS_INLINE void await_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving any use of these registers across a neighbouring wait.
template <class Sum, int N>
FS_INLINE void pin(Sum (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (kFloat<Sum>) asm volatile("" : "+f"(sums[i])::"memory");
    else asm volatile("" : "+r"(sums[i])::"memory");
  }
}

}  // namespace hopper
}  // namespace fs
