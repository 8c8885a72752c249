// The plain matrix product, through shared memory. It takes any float type and any strides.
#pragma once

#include "convert.cuh"

namespace fs {

// The rows of A, or the columns of B, from a tile's first one on.
template <class S, class I, bool kDeep>
struct Factor {
  const S* data;
  I stride, depth_stride, extent;

  // Where this thread's element number j lies in a slice. Neighbouring threads follow memory.
  static FS_INLINE int across(int j) {
    return (kDeep ? threadIdx.x / 16 : threadIdx.x % 16) + 16 * j;
  }
  static FS_INLINE int down() { return kDeep ? threadIdx.x % 16 : threadIdx.x / 16; }

  template <int kSide>
  FS_INLINE void fetch(S (&elements)[kSide], I k, I depth) const {
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      const bool is_inside = across(j) < extent && down() < depth - k;
      elements[j] = is_inside ? data[across(j) * stride + (k + down()) * depth_stride] : S{};
    }
  }

  template <int kSide, class Slice>
  static FS_INLINE void put(const S (&elements)[kSide], Slice& slice) {
#pragma unroll
    for (int j = 0; j < kSide; ++j)
      slice.at[down()][across(j)] = cast<typename Slice::Sum>(elements[j]);
  }
};

// 16 steps of depth. The padding spreads the columns over the banks and keeps the rows aligned.
template <class T, int kSide>
struct alignas(16) Slice {
  using Sum = T;
  T at[16][16 * kSide + 4];
};

// A block of 16 x 16 threads multiplies a tile of 16 * kSide rows and columns. Thread (y, x) gets
// the sums of rows kSide * y + i and columns x + 16 * j. The next slices are fetched into registers
// while the present ones are multiplied.
template <class T, int kSide, class S, class I, bool kADeep, bool kBDeep>
FS_INLINE void multiply_tile(T (&sums)[kSide][kSide], Factor<S, I, kADeep> a,
                             Factor<S, I, kBDeep> b, I depth, T* shared) {
  auto* const slices = reinterpret_cast<Slice<T, kSide>*>(shared);
  S next_a[kSide], next_b[kSide];
  a.fetch(next_a, 0, depth);
  b.fetch(next_b, 0, depth);
  for (I start = 0; start < depth; start += 16) {
    a.put(next_a, slices[0]);
    b.put(next_b, slices[1]);
    __syncthreads();
    a.fetch(next_a, start + 16, depth);
    b.fetch(next_b, start + 16, depth);
#pragma unroll 4
    for (int k = 0; k < 16; ++k) {
#pragma unroll
      for (int n = 0; n < kSide * kSide; ++n) {
        const int i = n / kSide, j = n % kSide;
        sums[i][j] = fma(slices[0].at[k][threadIdx.x / 16 * kSide + i],
                         slices[1].at[k][threadIdx.x % 16 + 16 * j], sums[i][j]);
      }
    }
    __syncthreads();
  }
}

}  // namespace fs
