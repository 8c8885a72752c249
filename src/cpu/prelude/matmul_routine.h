// The multiplication routine that all kernels with a matrix product share.
#pragma once

#include "matmul_blocked.h"
#include "matmul_streamed.h"

namespace fs::matmul {

// A range of items is at most three rectangles: the end of one line of them, whole lines, and the
// start of another. Each is blocked as a whole, so small items cost nothing.
template <class S>
static void multiply_items(const Product<S>& product, char* scratch, i64 begin, i64 end) {
  constexpr i64 P = kPanel<Sum<S>>;
  // Threads that share out the columns all read A. Those that share out the rows all pack B,
  // which costs more, so they do that only if B is much the smaller.
  const bool by_rows = product.rows > 2 * product.columns;
  const i64 line = by_rows ? parts_of(product.columns, P) : parts_of(product.rows, kBand);
  while (begin < end) {
    i64 length = lesser(line - begin % line, end - begin);
    i64 lines = length == line ? (end - begin) / line : 1;
    Region items{begin % line, begin / line, length, lines};
    if (by_rows) items = items.transposed();
    i64 row = items.row * kBand, column = items.column * P;
    Region region{row, column, lesser(items.rows * kBand, product.rows - row),
                  lesser(items.columns * P, product.columns - column)};
    if (streams(product)) {
      run_streamed(product, region, scratch);
    } else {
      BlockedProduct<S>(product, region, scratch).run();
    }
    begin += length * lines;
  }
}

}  // namespace fs::matmul
