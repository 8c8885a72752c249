// The multiplication routine that kernels with contractions share.
#pragma once

#include "matmul_blocked.h"
#include "matmul_row.h"
#include "matmul_small.h"
#include "matmul_streamed.h"

namespace fs::matmul {

// A and B are the element types, and D is the instruction.
template <class D, class A, class B>
static void multiply_block(const Product& product, char* scratch) {
  using ByColumns = StreamedProduct<If<D::kBias == 0, D, typename D::Streaming>, A, B>;
  using ByRows = StreamedProduct<typename D::Streaming, A, B>;
  if (!product.copy.is_complete()) {
    if (ByColumns::suits_columns(product)) return ByColumns(product, scratch).run_by_columns();
    if (ByRows::suits_rows(product)) return ByRows(product, scratch).run_by_rows();
  }
  if (SmallProduct<D, A, B>::suits(product)) return SmallProduct<D, A, B>::run(product, scratch);
  if (RowProduct<D, A, B>::suits(product)) return RowProduct<D, A, B>(product, scratch).run();
  BlockedProduct<D, A, B>(product, scratch).run();
}

}  // namespace fs::matmul
