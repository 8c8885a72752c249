// What a kernel with a matrix product and the shared multiplication routine agree on.
//
// The routine (matmul_routine.h) takes its sizes and strides at run time, so it is compiled once
// for each element type. A kernel adds only its epilogue, which sees every finished tile of sums
// while that is still in the first-level cache.
#pragma once

#include "vector.h"

namespace fs::matmul {

// The type in which elements of type S are multiplied and summed.
template <class S>
using Sum = If<kSame<S, f64>, f64, f32>;

template <class T>
constexpr int kWidth = kVectorBytes / sizeof(T);

// A register tile is 6 rows by 4 or 2 vectors. With one row of B and one element of A, that takes
// 29 of 32 registers or 15 of 16, and no shape that fits needs fewer loads for each FMA.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorBytes == 64 ? 4 : 2;

// A work item is a band of rows in a panel of columns. A band is a whole number of tiles and of
// vectors. src/cpu/matmul.cpp counts the items and the scratch.
constexpr int kBand = 48;
template <class T>
constexpr int kPanel = kTileVectors* kWidth<T>;
constexpr i64 kMatmulScratchBytes = 9 << 20;

template <class S>
struct Matrix {
  const S* data;
  i64 row_stride, column_stride;

  const S* at(i64 row, i64 column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(i64 row, i64 column) const { return {at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// A rectangle of the result.
struct Region {
  i64 row, column, rows, columns;

  Region transposed() const { return {column, row, columns, rows}; }
};

template <class S>
struct Product {
  Matrix<S> a, b;
  i64 rows, columns, depth;
  // Takes a region at most one panel wide. Rows of `sums` are a panel apart, and may be read in
  // whole vectors.
  void (*epilogue)(void* closure, const Region& region, const Sum<S>* sums);
  void* closure;

  void finish(const Region& region, const Sum<S>* sums) const { epilogue(closure, region, sums); }
};

template <class S>
using Routine = void (*)(const Product<S>& product, char* scratch, i64 begin, i64 end);

// The Routine for this kernel's element type. Whoever loads the kernel sets it.
extern "C" {
void* shared_routine;  // NOLINT(misc-definitions-in-headers)
}

// Does items [begin, end) of one product. `epilogue(region, sums)` returns a status, as does this.
template <class S, class Epilogue>
FS_INLINE int multiply(Product<S> product, char* scratch, i64 begin, i64 end, Epilogue epilogue) {
  struct Closure {
    Epilogue epilogue;
    int status;
  } closure{epilogue, 0};
  product.closure = &closure;
  product.epilogue = [](void* opaque, const Region& region, const Sum<S>* sums) {
    auto& self = *static_cast<Closure*>(opaque);
    // A copy, so that what it has captured can stay in registers across its stores.
    if (self.status == 0) self.status = Epilogue(self.epilogue)(region, sums);
  };
  reinterpret_cast<Routine<S>>(shared_routine)(product, scratch, begin, end);
  return closure.status;
}

}  // namespace fs::matmul
