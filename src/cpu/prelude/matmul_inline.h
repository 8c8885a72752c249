// A product of floats by a frozen B, compiled into its kernel.
//
// Such a B is packed already, and its sizes are constants, so little of the shared routine is
// needed. A shallow tile would take no longer than that routine spends around it. Here the epilogue
// takes the accumulators from their registers, and its stores overlap with the next tile.
#pragma once

#include "loops.h"
#include "matmul.h"

namespace fs::matmul {

// Left to choose among the FMA's forms, g++ moves accumulators between registers, and spills one
// beside an epilogue that has constants. That would double the time of a tile.
template <class X>
FS_INLINE void accumulate(X& sum, X a, X b) {
#if FS_AVX2
  if constexpr (kSame<Element<X>, f32>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
#else
  sum = multiply_add(a, b, sum);
#endif
}

// All of B is kDepth by kColumns, and its rows are whole vectors. `product` is a block that fits
// L2. `epilogue(row, column, sums)` takes one vector and returns a status. With kUnrolls it is
// written out for each vector of a tile.
template <class T, i64 kDepth, i64 kColumns, bool kUnrolls, class Epilogue>
class InlineProduct {
  static_assert(kDepth > 0);
  static constexpr int N = kWidth<T>, P = kPanel<T>;
  static constexpr i64 kRun = kSame<T, f32> ? even_part(kDepth, kLongestRun, 1) : kDepth;
  static constexpr int kLinesInStep = (P * sizeof(T) + 63) / 64;

 public:
  FS_INLINE InlineProduct(const Product& product, Epilogue epilogue)
      : product_(product),
        epilogue_(epilogue),
        panels_(static_cast<const T*>(product.copy.memory) +
                product.copy.first_column * panel_depth(kDepth)),
        next_block_(reinterpret_cast<const char*>(panel_at(product.columns))),
        pace_(lesser(parts_of(2 * 64, parts_of(product.rows, kTileRows)), 64)) {}

  FS_INLINE int run() {
    i64 m = 0;
    for (; m + 4 < product_.rows; m += kTileRows) {
      if (const int status = multiply_strip<kTileRows>(m)) return status;
    }
    // Fewer than 4 rows would be no faster: the FMAs would wait for each other.
    return m < product_.rows ? multiply_strip<4>(m) : 0;
  }

 private:
  FS_INLINE const T* panel_at(i64 column) const { return panels_ + column * panel_depth(kDepth); }

  template <int kRows>
  FS_INLINE int multiply_strip(i64 m) {
    i64 n = 0;
    for (; kColumns >= P && n + P <= product_.columns; n += P) {
      if (const int status = multiply_tile<kRows, kTileVectors>(m, n)) return status;
    }
    if constexpr (kColumns % P != 0) {
      if (n < product_.columns) return multiply_tile<kRows, kColumns % P / N>(m, n);
    }
    return 0;
  }

  template <int kRows, int kVectors>
  FS_INLINE int multiply_tile(i64 m, i64 n) {
    constexpr int kCount = kRows * kVectors;
    // The second holds the earlier runs' sums, and is the one that a loop indexes.
    V<T, N> tile[kCount], stored[kCount];
    for (i64 k = 0; k < kDepth; k += kRun) {
      FS_UNROLL for (int i = 0; i < kCount; ++i) tile[i] = V<T, N>{};
      add_terms<kRows, kVectors>(tile, m, n, k, lesser(k + kRun, kDepth));
      FS_UNROLL for (int i = 0; i < kCount; ++i) {
        if (k > 0) tile[i] += stored[i];
        stored[i] = tile[i];
      }
    }
    const i64 rows = lesser(kRows, product_.rows - m);
    if constexpr (kUnrolls) {
      FS_UNROLL for (int i = 0; i < kCount; ++i) {
        if (i / kVectors == rows) break;
        if (const int status = epilogue_(m + i / kVectors, n + i % kVectors * N, tile[i]))
          return status;
      }
    } else {
#pragma GCC unroll 1
      for (u64 i = 0; i < rows * kVectors; ++i) {
        if (const int status = epilogue_(m + i / kVectors, n + i % kVectors * N, stored[i]))
          return status;
      }
    }
    return 0;
  }

  // Rows past the end repeat the last one. Meanwhile the next rows of A and the next block of B are
  // prefetched, the latter evenly over all the tiles of this one.
  template <int kRows, int kVectors>
  FS_INLINE void add_terms(V<T, N>* tile, i64 m, i64 n, i64 k, i64 end) {
    const Matrix& a = product_.a;
    const T* row[kRows];
    FS_UNROLL for (int r = 0; r < kRows; ++r) {
      row[r] = static_cast<const T*>(a.data) + lesser(m + r, product_.rows - 1) * a.stride;
    }
    const T* const panel = panel_at(n);
    const auto add_term = [&](i64 term) FS_LAMBDA {
      V<T, N> y[kVectors];
      FS_UNROLL for (int v = 0; v < kVectors; ++v) {
        y[v] = load<N>(panel + term * P + v * N);
        // The hardware prefetcher keeps up with one cache line per step, but not with four.
        if (kVectorBytes == 64) __builtin_prefetch(panel + (term + 8) * P + v * N);
      }
      FS_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto x = splat<T, N>(load<1>(row[r] + term));
        V<T, N>* const sums = tile + r * kVectors;
        FS_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[v], x, y[v]);
      }
    };
#pragma GCC unroll 1
    for (; k + 2 <= end; k += 2) {
      __builtin_prefetch(row[kRows - 1] + a.stride + k * kTileRows, 0, 2);
      FS_UNROLL for (int line = 0; line < kLinesInStep; ++line) {
        __builtin_prefetch(next_block_ += pace_, 0, 2);
      }
      add_term(k);
      add_term(k + 1);
    }
    if (k < end) add_term(k);
  }

  const Product product_;
  const Epilogue epilogue_;
  const T* const panels_;
  const char* next_block_;
  const i64 pace_;  // the bytes from one prefetch of that block to the next
};

template <class T, i64 kDepth, i64 kColumns, bool kUnrolls, class Epilogue>
FS_INLINE int multiply_inline(const Product& product, Epilogue epilogue) {
  return InlineProduct<T, kDepth, kColumns, kUnrolls, Epilogue>(product, epilogue).run();
}

}  // namespace fs::matmul
