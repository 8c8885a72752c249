// A kernel's matrix product as both targets' schedules want it: strided matrices, one batch apart.
#pragma once

#include "kernel/kernel.h"
#include "sym/facts.h"

namespace fusile::kernel {

/// Rearranges a kernel with a product, without changing what it computes. Batch axes along which
/// B stays the same become more rows of A where A's layout allows. Then a product with only one
/// column becomes its own transpose, which has only one row.
void arrange_product(Kernel& kernel, const sym::Facts& sizes);

/// Element (i, k), with i along M for A and along N for B, lies at
/// `start + i * stride + k * depth_stride`. Only `start` varies, and only with the batch axes.
struct Factor {
  int buffer;
  Expr start, stride, depth_stride;
};

struct ProductShape {
  std::vector<Axis> batch;
  Axis rows, columns;
  Expr depth;
  DType dtype;  // of both factors
  Factor a, b;
  Id sum;  // the Product instruction
};

ProductShape shape_of_product(const Kernel& kernel);

}  // namespace fusile::kernel
