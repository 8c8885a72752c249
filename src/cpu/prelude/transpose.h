// Transposes a tile in registers.
//
// Shuffles are cheapest within 16-byte groups, and a load can fill any one group of a register.
// So each register takes its groups from rows that lie a square's side apart, the squares are
// transposed side by side, and every register ends up as a contiguous run of one output row.
#pragma once

#include "memory.h"

namespace fs {

// N lanes, of which each 16 bytes start `step` elements after the previous 16.
template <int N, class T>
FS_INLINE V<T, N> load_groups(const T* p, [[maybe_unused]] int step) {
  constexpr int kSide = 16 / sizeof(T);
  if constexpr (N == kSide) {
    return load<N>(p);
  } else {
    V<T, N> x;
#if FS_AVX2
    auto group = [=](int i) -> auto& { return span<V<T, kSide>>(p + i * step); };
    asm(FS_AVX512_OR("vbroadcasti32x4", "vbroadcasti128") " %1, %0" : "=v"(x) : "m"(group(0)));
#define FS_INSERT(i)                                                     \
  asm(FS_AVX512_OR("vinserti32x4", "vinserti128") " $" #i ", %2, %1, %0" \
      : "=v"(x)                                                          \
      : "v"(x), "m"(group(i)))
    FS_INSERT(1);
    if constexpr (N == 4 * kSide) {
      FS_INSERT(2);
      FS_INSERT(3);
    }
#endif
    return x;
  }
}

// Within each group, alternates the lanes of half number kHalf of a and of b.
template <int kHalf, class X>
FS_INLINE X interleave(X a, X b) {
  return shuffle(a, b, [](int i) {
    constexpr int kSide = 16 / sizeof(Element<X>);
    return i % 2 * kLanes<X> + i / kSide * kSide + kHalf * kSide / 2 + i % kSide / 2;
  });
}

// Transposes N rows of 16 bytes. A perfect shuffle of rows and lanes rotates the bits of an
// element's position by one, so log2(side) of them exchange its row and its column.
template <int N, int Rows, int Cols, class T>
FS_INLINE void transpose_strip(const T* src, T* dst) {
  constexpr int kSide = 16 / sizeof(T);
  V<T, N> rows[kSide], next[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = load_groups<N>(src + i * Cols, kSide * Cols);
#pragma GCC unroll 4
  for (int pass = 0; pass < __builtin_ctz(kSide); ++pass) {
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kSide / 2]);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) store<N>(dst + i * Rows, rows[i]);
}

// Transposes the square that each group of 16 bytes forms with the same group of the other three.
template <class X>
FS_INLINE void transpose_groups(X (&x)[4]) {
  const X a = interleave<0>(x[0], x[2]), b = interleave<1>(x[0], x[2]);
  const X c = interleave<0>(x[1], x[3]), d = interleave<1>(x[1], x[3]);
  x[0] = interleave<0>(a, c);
  x[1] = interleave<1>(a, c);
  x[2] = interleave<0>(b, d);
  x[3] = interleave<1>(b, d);
}

// Lane i of vector k is p[i * stride + k], for elements of four bytes.
template <int N, class T>
FS_INLINE void load_fours(V<T, N> (&x)[4], const T* p, int stride) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) x[i] = load_groups<N>(p + i * stride, 4 * stride);
  transpose_groups(x);
}

template <int N, class T>
FS_INLINE void store_fours(T* p, int stride, V<T, N> a, V<T, N> b, V<T, N> c, V<T, N> d) {
  V<T, N> x[] = {a, b, c, d};
  transpose_groups(x);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    store<4>(p + i * stride, piece<V<T, 4>, 0>(x[i]));
    if constexpr (N > 4) store<4>(p + (i + 4) * stride, piece<V<T, 4>, 1>(x[i]));
    if constexpr (N > 8) store<4>(p + (i + 8) * stride, piece<V<T, 4>, 2>(x[i]));
    if constexpr (N > 8) store<4>(p + (i + 12) * stride, piece<V<T, 4>, 3>(x[i]));
  }
}

// Vector number kPart of the records whose fields are in x, with the fields up to kField in place.
template <int kPart, int kField, class X, int kFields>
FS_INLINE X part_of_records(const X (&x)[kFields]) {
  if constexpr (kField == 0) {
    return x[0];
  } else {
    return shuffle(part_of_records<kPart, kField - 1>(x), x[kField], [](int i) {
      constexpr int N = kLanes<X>;
      int record = (kPart * N + i) / kFields, field = (kPart * N + i) % kFields;
      return field == kField ? N + record : kField == 1 ? record : i;
    });
  }
}

// Writes lane i of vector k to p[i * fields + k].
template <int kPart = 0, class T, class X, class... Rest>
FS_INLINE void store_interleaved(T* p, X first, Rest... rest) {
  constexpr int kLast = sizeof...(Rest);
  const X x[] = {first, rest...};
  store<kLanes<X>>(p + kPart * kLanes<X>, part_of_records<kPart, kLast>(x));
  if constexpr (kPart < kLast) store_interleaved<kPart + 1>(p, first, rest...);
}

// A dense Rows x Cols tile to a dense Cols x Rows one. Only the first `rows` and `cols` matter.
template <int Rows, int Cols, class T>
FS_INLINE void transpose(const T* src, T* dst, int rows = Rows, int cols = Cols) {
  static_assert(Rows % 16 == 0 && Cols % 16 == 0);
  using Bits = Unsigned<sizeof(T)>;
  constexpr int kFits = kVectorBytes / sizeof(T), kDivides = Rows & -Rows;
  constexpr int N = kFits < kDivides ? kFits : kDivides;
#pragma GCC unroll 1
  for (int row = 0; row < rows; row += N) {
#pragma GCC unroll 1
    for (int col = 0; col < cols; col += 16 / sizeof(T)) {
      transpose_strip<N, Rows, Cols>((const Bits*)src + row * Cols + col,
                                     (Bits*)dst + col * Rows + row);
    }
  }
}

}  // namespace fs
