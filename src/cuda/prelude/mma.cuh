// A warp's part of a product, by the instruction that suits its type.
//
// The accumulators always have the tensor cores' layout. They come in fragments of four, each for
// 16 rows by 8 columns: accumulator s of lane l is in row l / 4 + s / 2 * 8 and column l % 4 * 2 +
// s % 2. The fragments run along the columns first.
#pragma once

#include "ops.cuh"
#include "slices.cuh"

namespace fs {

#define FS_MMA(name, kind)                                                                        \
  asm("mma.sync.aligned." name " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#define FS_MMA_OF(Left, Right, name, kind) \
  if constexpr (kSame<A, Left> && kSame<B, Right>) FS_MMA(name, kind)

// Widens bytes 2 * half and 2 * half + 1 to a pair of float16, which holds every 8-bit float
// exactly.
template <class T>
FS_INLINE u32 widen_pair(u32 word, int half) {
  return narrow_pair<f16>(widen(T{u8(word >> 16 * half)}), widen(T{u8(word >> 16 * half + 8)}));
}

// Updates one fragment of four accumulators, over 32 bytes of depth.
template <class A, class B, class Sum>
FS_INLINE void mma(Sum* total, const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (!kNarrow<A> || sizeof(A) > 1) {
    Sum* const sums = total;
    FS_MMA_OF(f16, f16, "m16n8k16.row.col.f32.f16.f16.f32", "+f");
    FS_MMA_OF(bf16, bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    FS_MMA_OF(f32, f32, "m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
    FS_MMA_OF(i8, i8, "m16n8k32.row.col.s32.s8.s8.s32", "+r");
    FS_MMA_OF(i8, u8, "m16n8k32.row.col.s32.s8.u8.s32", "+r");
    FS_MMA_OF(u8, i8, "m16n8k32.row.col.s32.u8.s8.s32", "+r");
    FS_MMA_OF(u8, u8, "m16n8k32.row.col.s32.u8.u8.s32", "+r");
  } else {
#if __CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
    // These instructions accumulate with fewer bits than float32, so each starts from zero and is
    // added in float32.
    f32 sums[4] = {};
    FS_MMA_OF(f8e4m3, f8e4m3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
    FS_MMA_OF(f8e4m3, f8e5m2, "m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
    FS_MMA_OF(f8e5m2, f8e4m3, "m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
    FS_MMA_OF(f8e5m2, f8e5m2, "m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
#pragma unroll
    for (int s = 0; s < 4; ++s) total[s] += sums[s];
#else
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 wide[] = {widen_pair<A>(a[0], half), widen_pair<A>(a[1], half),
                          widen_pair<A>(a[2], half), widen_pair<A>(a[3], half)};
      mma<f16, f16>(total, wide, widen_pair<B>(b0, half), widen_pair<B>(b1, half));
    }
#endif
  }
}

// The tensor cores would drop the low bits of a float32, so it is rounded first.
template <class S>
FS_INLINE void load_operand(u32 (&words)[4], S slice, int i, int k) {
  slice.load_fragment(words, i, k);
  if constexpr (kSame<typename S::T, f32>) {
#pragma unroll
    for (u32& word : words)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(from_bits<f32>(word)));
  }
}

// Each of these adds the product of two slices to the accumulators of kRows rows from `row` on, and
// kColumns columns from `column` on. Both counts are multiples of 16.
template <int kRows, int kColumns, class Sum, class A, class B>
FS_INLINE void multiply_by_mma(Sum* sums, A a, B b, int row, int column) {
#pragma unroll
  for (int k = 0; k < A::kSteps; k += 8 * A::kPerWord) {
    u32 left[kRows / 16][4], right[4];
#pragma unroll
    for (int m = 0; m < kRows; m += 16) load_operand(left[m / 16], a, row + m, k);
#pragma unroll
    for (int n = 0; n < kColumns; n += 8) {
      if (n % 16 == 0) load_operand(right, b, column + n, k);
#pragma unroll
      for (int m = 0; m < kRows; m += 16) {
        mma<typename A::T, typename B::T>(sums + (m * kColumns + n * 16) / 32, left[m / 16],
                                          right[n / 8 % 2], right[n / 8 % 2 + 2]);
      }
    }
  }
}

// The factor that turns a sum of exp(x - old) into a sum of exp(x - peak).
template <class T>
FS_INLINE T rescaling(T old, T peak) {
  return old == peak ? T(1) : exp(old - peak);
}

template <int kRows, int kColumns, class T>
FS_INLINE void scale_rows(T* sums, const T* factors) {
#pragma unroll
  for (int i = 0; i < kRows * kColumns / 32; ++i)
    sums[i] *= factors[i / (kColumns / 2) * 16 + i / 2 % 2 * 8 + threadIdx.x % 32 / 4];
}

// For float64, whose instruction takes 8 rows and 4 steps.
template <int kRows, int kColumns, class A, class B>
FS_INLINE void multiply_by_double_mma(f64* sums, A a, B b, int row, int column) {
  const int lane = threadIdx.x % 32;
#pragma unroll 2
  for (int k = 0; k < A::kSteps; k += 4) {
#pragma unroll
    for (int m = 0; m < kRows; m += 8) {
#pragma unroll
      for (int n = 0; n < kColumns; n += 8) {
        f64* const pair = sums + (m / 16 * kColumns + n) / 2 + m / 8 % 2 * 2;
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(pair[0]), "+d"(pair[1])
            : "d"(*a.at(row + m + lane / 4, k + lane % 4)),
              "d"(*b.at(column + n + lane / 4, k + lane % 4)));
      }
    }
  }
}

// For float32 at full precision, which no tensor core supports.
template <int kRows, int kColumns, class A, class B>
FS_INLINE void multiply_by_fma(f32* sums, A a, B b, int row, int column) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int k = 0; k < A::kSteps; k += 4) {
    Vec<f32, 4> left[kRows / 8];
#pragma unroll
    for (int m = 0; m < kRows / 8; ++m) left[m] = a.load_steps(row + 8 * m + lane / 4, k);
#pragma unroll
    for (int n = 0; n < kColumns / 4; ++n) {
      const Vec<f32, 4> right = b.load_steps(column + n / 2 * 8 + lane % 4 * 2 + n % 2, k);
#pragma unroll
      for (int i = 0; i < 4 * kRows / 8; ++i) {
        const int step = i / (kRows / 8), m = i % (kRows / 8);
        f32& sum = sums[m / 2 * kColumns / 2 + n / 2 * 4 + m % 2 * 2 + n % 2];
        sum = fma(left[m][step], right[step], sum);
      }
    }
  }
}

}  // namespace fs
