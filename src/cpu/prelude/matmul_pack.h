// Copies part of an operand into dense rows of the type that it is multiplied in.
#pragma once

#include "arithmetic.h"
#include "matmul.h"
#include "transpose.h"

#define FS_UNROLL _Pragma("GCC unroll 24")
#define FS_OUTLINE static __attribute__((noinline))

namespace fs::matmul {

// This many rows of a matrix are read side by side, while as many more are prefetched. With 16,
// a product of one row was a tenth slower.
constexpr int kStreamedRows = 8;

FS_INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
FS_INLINE i64 parts_of(i64 total, i64 part) { return (total + part - 1) / part; }

// The size, a multiple of `unit`, of the fewest equal parts of at most `limit` that cover `total`.
static i64 even_part(i64 total, i64 limit, i64 unit) {
  limit -= limit % unit;
  if (total > limit) total = parts_of(total, parts_of(total, limit));
  return parts_of(total, unit) * unit;
}

template <class S>
using SumVector = V<Sum<S>, kWidth<Sum<S>>>;

template <class S>
FS_INLINE SumVector<S> load_wide(const S* p) {
  return cast<Sum<S>, S>(load<kWidth<Sum<S>>>(p));
}

template <class S>
FS_INLINE SumVector<S> load_wide(const S* p, i64 count) {
  return cast<Sum<S>, S>(load_first<kWidth<Sum<S>>>(p, count));
}

// Where the processor has no FMA, `fma` would call the C library.
template <class X>
FS_INLINE X multiply_add(X a, X b, X c) {
  return FS_AVX2 ? fma(a, b, c) : a * b + c;
}

// The even or the odd 16-byte groups of a, followed by those of b.
template <int kParity, class X>
FS_INLINE X alternate_groups(X a, X b) {
  return shuffle(a, b, [](int i) {
    constexpr int kSide = 16 / sizeof(Element<X>);
    return (i / kSide * 2 + kParity) * kSide + i % kSide;
  });
}

// Transposes the small squares within 16-byte groups, and then the square of groups.
template <class X, int N>
FS_INLINE void transpose_square(X (&rows)[N]) {
  constexpr int kSide = 16 / sizeof(Element<X>), kGroups = N / kSide;
  X next[N];
  FS_UNROLL for (int pass = 0; pass < __builtin_ctz(kSide); ++pass) {
    FS_UNROLL for (int i = 0; i < N; i += 2) {
      int first = i / kSide * kSide + i % kSide / 2;
      next[i] = interleave<0>(rows[first], rows[first + kSide / 2]);
      next[i + 1] = interleave<1>(rows[first], rows[first + kSide / 2]);
    }
    FS_UNROLL for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
  FS_UNROLL for (int pass = 0; pass < __builtin_ctz(kGroups); ++pass) {
    FS_UNROLL for (int i = 0; i < N / 2; ++i) {
      int first = i / kSide * 2 * kSide + i % kSide;
      next[i] = alternate_groups<0>(rows[first], rows[first + kSide]);
      next[i + N / 2] = alternate_groups<1>(rows[first], rows[first + kSide]);
    }
    FS_UNROLL for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
}

template <class S>
FS_INLINE void copy_row(Sum<S>* to, const Matrix<S>& matrix, i64 count) {
  constexpr int N = kWidth<Sum<S>>;
  const S* from = matrix.data;
  i64 i = 0, stride = matrix.column_stride;
  if (stride == 1) {
    for (; i + N <= count; i += N) {
      store<N>(to + i, load_wide(from + i));
      __builtin_prefetch(matrix.at(kStreamedRows, i), 0, 2);
    }
    if (i < count) store<N>(to + i, load_wide(from + i, count - i));
    return;
  }
  store<N>(to + (count - 1) / N * N, SumVector<S>{});
  for (; i < count; ++i) to[i] = cast<Sum<S>, S>(load<1>(from + i * stride));
}

// For a source whose columns are contiguous, and a whole number of vectors long.
template <class S>
FS_OUTLINE void copy_transposing(Sum<S>* to, i64 pitch, const S* from, i64 stride, i64 rows,
                                 i64 columns) {
  constexpr int N = kWidth<Sum<S>>;
  for (i64 column = 0; column < columns; column += N) {
    for (i64 row = 0; row < rows; row += N) {
      SumVector<S> square[N];
      const S* source = from + column * stride + row;
      if (column + N <= columns) {
        FS_UNROLL for (int i = 0; i < N; ++i, source += stride) square[i] = load_wide(source);
      } else {
        SumVector<S> edge[N] = {};
        for (int i = 0; i < columns - column; ++i) edge[i] = load_wide(source + i * stride);
        FS_UNROLL for (int i = 0; i < N; ++i) square[i] = edge[i];
      }
      transpose_square(square);
      Sum<S>* target = to + row * pitch + column;
      FS_UNROLL for (int i = 0; i < N; ++i, target += pitch) store<N>(target, square[i]);
    }
  }
}

// Rows are written `pitch` apart, and are filled up to a whole vector with zeros.
template <class S>
FS_OUTLINE void pack(Sum<S>* to, i64 pitch, Matrix<S> source, i64 rows, i64 columns) {
  i64 row = 0;
  if (source.row_stride == 1 && source.column_stride != 1) {
    row = rows - rows % kWidth<Sum<S>>;
    copy_transposing(to, pitch, source.data, source.column_stride, row, columns);
  }
  for (; row < rows; ++row) copy_row(to + row * pitch, source.from(row, 0), columns);
}

}  // namespace fs::matmul
