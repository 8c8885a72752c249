// A product so small that packing and blocking would take longer than it does, as in a batch of
// tiny matrices. Both operands are read where they are.
#pragma once

#include "matmul_blocked.h"

namespace fs::matmul {

template <class D, class A, class B>
struct SmallProduct {
  using T = typename D::Sum;
  static constexpr i64 N = kWidth<T>, P = kPanel<T>, kLongestSide = 48;

  // A register tile counts its steps in bytes of A, so it cannot take a depth stride of 0.
  static bool suits(const Product& product) {
    return kSame<A, T> && kSame<B, T> && product.epilogue && !product.copy.is_complete() &&
           product.a.depth_stride != 0 && product.b.stride == 1 && product.columns % N == 0 &&
           product.columns <= kLongestSide && product.rows <= kLongestSide &&
           product.depth <= kLongestSide;
  }

  static void run(const Product& product, char* scratch) {
    if constexpr (kSame<A, T> && kSame<B, T>) {
      const Matrix &a = product.a, &b = product.b;
      T* const sums = reinterpret_cast<T*>(scratch);
      Prefetchers none{};
      for (i64 m = 0; m < product.rows; m += kTileRows) {
        const i64 rows = lesser(kTileRows, product.rows - m), bytes = sizeof(T);
        const Rows left{static_cast<const char*>(a.data) + m * a.stride * bytes, a.stride * bytes,
                        a.depth_stride * bytes};
        for (i64 n = 0; n < product.columns; n += P) {
          tile_for<D>(rows, product.columns - n)(
              left, rows, {static_cast<const T*>(b.data) + n, b.depth_stride}, product.depth,
              nullptr, sums + m * kLongestSide + n, kLongestSide, false, none);
        }
      }
      product.epilogue(product.closure, {0, 0, product.rows, product.columns}, sums, kLongestSide);
    }
  }
};

}  // namespace fs::matmul
