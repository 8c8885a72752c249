// Products with few rows, as in decoding. Their time goes into reading B, so B is read once, in
// the order of its memory, and is never packed.
#pragma once

#include "matmul_pack.h"

namespace fs::matmul {

constexpr i64 kFewRows = 15;

template <class T>
struct StreamScratch {
  static constexpr i64 kDepth = 16384, kColumns = 4096;  // Longer runs stream no faster.
  T a[kFewRows * kDepth];
  T sums[(kFewRows + 1) * kColumns];
};
static_assert(sizeof(StreamScratch<f64>) <= kMatmulScratchBytes);

// sums (+)= a * b for some packed rows of A and some contiguous columns of B, which are read side
// by side. Rows and columns past the end repeat the last one.
template <int kRows, int kColumns, class S, class T = Sum<S>>
FS_OUTLINE void dot_tile(const T* a, i64 pitch, i64 rows, const S* b, i64 stride, i64 columns,
                         i64 depth, T* sums, bool adds) {
  constexpr int N = kWidth<T>;
  V<T, N> tile[kRows][kColumns], x[kColumns];
  const T* row[kRows];
  const S* column[kColumns];
  FS_UNROLL for (int r = 0; r < kRows; ++r) {
    row[r] = a + lesser(r, rows - 1) * pitch;
    FS_UNROLL for (int c = 0; c < kColumns; ++c) tile[r][c] = V<T, N>{};
  }
  FS_UNROLL for (int c = 0; c < kColumns; ++c) column[c] = b + lesser(c, columns - 1) * stride;
  for (i64 k = 0; k < depth; k += N) {
    if (__builtin_expect(k + N <= depth, true)) {
      FS_UNROLL for (int c = 0; c < kColumns; ++c) {
        x[c] = load_wide(column[c] + k);
        __builtin_prefetch(column[c] + k + kColumns * stride);
      }
    } else {
      FS_UNROLL for (int c = 0; c < kColumns; ++c) x[c] = load_wide(column[c] + k, depth - k);
    }
    FS_UNROLL for (int r = 0; r < kRows; ++r) {
      auto y = load<N>(row[r] + k);
      FS_UNROLL for (int c = 0; c < kColumns; ++c) tile[r][c] = multiply_add(x[c], y, tile[r][c]);
    }
  }
  FS_UNROLL for (int r = 0; r < kRows; ++r, sums += kPanel<T>) {
    FS_UNROLL for (int c = 0; c < kColumns; ++c) {
      sums[c] = reduce_add(tile[r][c]) + (adds ? sums[c] : 0);
    }
  }
}

// For a B whose columns are contiguous: each sum is a dot product, with lanes along the depth.
template <class S, class T = Sum<S>>
static void stream_columns(const Product<S>& product, const Region& region,
                           StreamScratch<T>& scratch) {
  constexpr int P = kPanel<T>, kRows = kVectorBytes == 64 ? 4 : 2;
  const i64 pitch = even_part(product.depth, scratch.kDepth, kWidth<T>), rows = region.rows;
  // One row leaves registers for more columns, and more streams draw more from memory.
  constexpr int kAlone = P < kStreamedRows ? P : kStreamedRows;
  const auto tile = rows == 1 ? dot_tile<1, kAlone, S> : dot_tile<kRows, 4, S>;
  const i64 side_by_side = rows == 1 ? kAlone : 4;
  for (i64 k = 0; k < product.depth; k += pitch) {
    i64 depth = lesser(pitch, product.depth - k);
    pack(scratch.a, pitch, product.a.from(0, k), rows, depth);
    for (i64 n = 0; n < region.columns; n += P) {
      Region panel{0, region.column + n, rows, lesser(P, region.columns - n)};
      T* sums = scratch.sums + n * parts_of(rows, kRows) * kRows;
      for (i64 c = 0; c < panel.columns; c += side_by_side) {
        for (i64 m = 0; m < rows; m += kRows) {
          tile(scratch.a + m * pitch, pitch, rows - m, product.b.at(k, panel.column + c),
               product.b.column_stride, panel.columns - c, depth, sums + m * P + c, k > 0);
        }
      }
      if (k + depth == product.depth) product.finish(panel, sums);
    }
  }
}

// sums += a * b over kDepth rows of B. `sums` holds its `rows` rows a panel at a time.
template <int kDepth, class S, class T = Sum<S>>
FS_OUTLINE void add_scaled_rows(const T* a, i64 pitch, i64 rows, const S* b, i64 stride,
                                i64 columns, T* sums) {
  constexpr int N = kWidth<T>, P = kPanel<T>;
  for (i64 n = 0; n < columns; n += N) {
    V<T, N> x[kDepth];
    const S* source = b + n;
    if (__builtin_expect(n + N <= columns, true)) {
      FS_UNROLL for (int k = 0; k < kDepth; ++k, source += stride) {
        x[k] = load_wide(source);
        __builtin_prefetch(source + kDepth * stride);
      }
    } else {
      FS_UNROLL for (int k = 0; k < kDepth; ++k, source += stride) {
        x[k] = load_wide(source, columns - n);
      }
    }
    T* target = sums + (n & -P) * rows + (n & (P - 1));
    for (const T* row = a; row < a + rows * pitch; row += pitch, target += P) {
      auto sum = x[0] * row[0];
      FS_UNROLL for (int k = 1; k < kDepth; ++k) sum = multiply_add(x[k], splat<T, N>(row[k]), sum);
      store<N>(target, load<N>(target) + sum);
    }
  }
}

// For a B whose rows are contiguous: each is scaled and added to the sums.
template <class S, class T = Sum<S>>
static void stream_rows(const Product<S>& product, const Region& region,
                        StreamScratch<T>& scratch) {
  constexpr int N = kWidth<T>, P = kPanel<T>;
  const i64 pitch = even_part(product.depth, scratch.kDepth, N), rows = region.rows;
  __builtin_memset(scratch.sums, 0, sizeof(T) * rows * parts_of(region.columns, P) * P);
  for (i64 start = 0; start < product.depth; start += pitch) {
    i64 depth = lesser(pitch, product.depth - start);
    pack(scratch.a, pitch, product.a.from(0, start), rows, depth);
    for (i64 k = 0, step = 0; k < depth; k += step) {
      step = depth - k >= kStreamedRows ? kStreamedRows : 1;
      auto add = step == 1 ? add_scaled_rows<1, S> : add_scaled_rows<kStreamedRows, S>;
      add(scratch.a + k, pitch, rows, product.b.at(start + k, region.column), product.b.row_stride,
          region.columns, scratch.sums);
    }
  }
  for (i64 n = 0; n < region.columns; n += P) {
    product.finish({0, region.column + n, rows, lesser(P, region.columns - n)},
                   scratch.sums + n * rows);
  }
}

// Each dot product ends in a sum across lanes, which only a depth of some vectors a row pays for.
template <class S>
static bool streams_columns(const Product<S>& product) {
  return product.b.row_stride == 1 && product.rows <= kFewRows &&
         product.depth >= product.rows * kWidth<Sum<S>>;
}

template <class S>
static bool streams(const Product<S>& product) {
  return streams_columns(product) || (product.b.column_stride == 1 && product.rows <= 12);
}

template <class S>
static void run_streamed(const Product<S>& product, const Region& region, char* memory) {
  auto& scratch = *reinterpret_cast<StreamScratch<Sum<S>>*>(memory);
  auto stream = streams_columns(product) ? stream_columns<S> : stream_rows<S>;
  i64 columns = even_part(region.columns, scratch.kColumns, kPanel<Sum<S>>);
  for (i64 n = 0; n < region.columns; n += columns) {
    stream(product, {0, region.column + n, region.rows, lesser(columns, region.columns - n)},
           scratch);
  }
}

}  // namespace fs::matmul
