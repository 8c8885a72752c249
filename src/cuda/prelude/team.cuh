// Reductions and scans among the threads that share a row.
#pragma once

#include "ops.cuh"

namespace fs {

#define FS_COMBINER(Name, function)      \
  struct Name {                          \
    template <class T>                   \
    static FS_INLINE T apply(T a, T b) { \
      return function(a, b);             \
    }                                    \
  };
FS_COMBINER(Add, add)
FS_COMBINER(Mul, mul)
FS_COMBINER(Min, min)
FS_COMBINER(Max, max)

constexpr int kWarp = 32, kMostWarps = 16;

// For an address that no other thread combines into.
template <class Combiner, class T>
FS_INLINE void combine(T* address, T value) {
  *address = Combiner::apply(*address, value);
}

template <class Combiner, class T>
FS_INLINE void combine_atomically(T* address, T value) {
  Bits<T>* const word = reinterpret_cast<Bits<T>*>(address);
  if constexpr (kSame<Combiner, Add> && kFloat<T>) {
    // The float32 instruction flushes subnormals, so it is used only for a large term. Such a term
    // absorbs a subnormal, and cannot cancel to one.
    if (sizeof(T) == 8 || fabsf(value) >= 0x1p-100f) return void(atomicAdd(address, value));
  } else if constexpr (kSame<Combiner, Add>) {
    return void(atomicAdd(word, bits_of(value)));
  }
  const auto combined = [&](Bits<T> old) {
    return bits_of(Combiner::apply(from_bits<T>(old), value));
  };
  Bits<T> expected, seen = 0;
  do {
    expected = seen;
    seen = atomicCAS(word, expected, combined(expected));
  } while (seen != expected && combined(seen) != seen);
}

// N separate reductions. Within each group of `size` neighbouring threads, those that are a
// multiple of `Columns` apart are combined, and each of them gets the total.
template <class Combiner, int Columns, class T, int N>
FS_INLINE void reduce_in_warp(T (&values)[N], int size) {
#pragma unroll
  for (int distance = Columns; distance < kWarp; distance *= 2) {
    if (distance >= size) break;
#pragma unroll
    for (T& value : values) value = Combiner::apply(value, __shfl_xor_sync(~0u, value, distance));
  }
}

// The same for a whole block: `publish`, then a barrier, then `collect`.
template <class Combiner, int Columns, class T, int N>
FS_INLINE void publish(T (&values)[N], T* scratch) {
  reduce_in_warp<Combiner, Columns>(values, kWarp);
  const u32 warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  if (lane >= Columns) return;
#pragma unroll
  for (int i = 0; i < N; ++i) scratch[(i * kMostWarps + warp) * Columns + lane] = values[i];
}

template <class Combiner, int Columns, class T, int N>
FS_INLINE void collect(T (&values)[N], const T* scratch, u32 size, T identity) {
  constexpr int kEntries = kMostWarps * Columns, kReaders = kEntries < kWarp ? kEntries : kWarp;
#pragma unroll
  for (T& value : values) value = identity;
#pragma unroll
  for (int first = 0; first < kEntries; first += kReaders) {
    const u32 entry = first + threadIdx.x % kReaders;
    if (entry >= size / kWarp * Columns) break;
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = Combiner::apply(values[i], scratch[i * kEntries + entry]);
  }
  reduce_in_warp<Combiner, Columns>(values, kReaders);
}

// The reductions above assume that thread t works on column t % Columns. If it works on column t /
// Run % Columns instead, `deal_out` first redistributes the values among each `Columns` neighbours,
// and `take_column` afterwards fetches the total of the thread's own column.
template <class Combiner, int Columns, int Run, class T, int N>
FS_INLINE void deal_out(T (&values)[N], T identity) {
#pragma unroll
  for (T& value : values) {
    T total = identity;
#pragma unroll
    for (u32 distance = 0; distance < Columns; ++distance) {
      const T other = distance == 0 ? value : __shfl_xor_sync(~0u, value, distance);
      const bool is_wanted = (threadIdx.x ^ distance) / Run % Columns == threadIdx.x % Columns;
      total = Combiner::apply(total, is_wanted ? other : identity);
    }
    value = total;
  }
}

template <class T, int N>
FS_INLINE void take_column(T (&values)[N], int column) {
#pragma unroll
  for (T& value : values) value = __shfl_sync(~0u, value, column);
}

// Threads that have exited are not awaited.
FS_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same barrier in two halves, to learn that the other blocks have started and so have shared
// memory.
FS_INLINE void announce_start() { asm volatile("barrier.cluster.arrive.relaxed;"); }
FS_INLINE void await_starts() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Puts a block's totals into the scratch of each block of its cluster, where `collect` finds them
// as if each block were a warp. A block must have at least `Blocks` warps.
template <int Columns, int Blocks, class T, int N>
FS_INLINE void publish_to_cluster(T (&values)[N], T* scratch) {
  const u32 warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  if (warp >= Blocks || lane >= Columns) return;
  T* theirs;
  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(scratch), "r"(warp));
#pragma unroll
  for (int i = 0; i < N; ++i)
    theirs[(i * kMostWarps + blockIdx.x % Blocks) * Columns + lane] = values[i];
}

// A barrier must come before the next call with these flags.
template <int kWarps>
FS_INLINE bool any_in_block(bool own, i32* flags) {
  const bool in_warp = __any_sync(~0u, own);
  if (threadIdx.x % kWarp == 0) flags[threadIdx.x / kWarp] = in_warp;
  __syncthreads();
  return __any_sync(~0u, flags[threadIdx.x % kWarps]);
}

// Each of `size` threads holds N neighbouring elements, which follow those of the thread before it.
// Replaces them by an inclusive scan that starts from `carry`, and updates `carry` to the last
// thread's total. Only a team that is a whole block has scratch.
template <class Combiner, class T, int N>
FS_INLINE void scan(T (&values)[N], T& carry, int size, T* scratch = nullptr) {
#pragma unroll
  for (int i = 1; i < N; ++i) values[i] = Combiner::apply(values[i - 1], values[i]);
  const int lanes = size < kWarp ? size : kWarp, lane = threadIdx.x & (lanes - 1);
  T through = values[N - 1];  // the inclusive scan over this warp's threads
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= lanes) break;
    const T earlier = __shfl_up_sync(~0u, through, distance, lanes);
    if (lane >= distance) through = Combiner::apply(earlier, through);
  }
  T before = carry;
  if (size > kWarp) {
    __syncthreads();  // waits until the previous exchange has been read
    if (lane == kWarp - 1) scratch[threadIdx.x / kWarp] = through;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < size / kWarp; ++warp) {
      if (warp == threadIdx.x / kWarp) before = carry;
      carry = Combiner::apply(carry, scratch[warp]);
    }
  } else {
    carry =
        Combiner::apply(carry, lanes > 1 ? __shfl_sync(~0u, through, lanes - 1, lanes) : through);
  }
  if (lanes > 1) {
    const T earlier = __shfl_up_sync(~0u, through, 1, lanes);
    if (lane > 0) before = Combiner::apply(before, earlier);
  }
#pragma unroll
  for (T& value : values) value = Combiner::apply(before, value);
}

}  // namespace fs
