#pragma once

#include "ir/graph.h"

namespace fusile::ir {

/// Strides without gaps. `order` lists the axes slowest first; row-major if it is empty.
inline std::vector<Expr> dense_strides(const Shape& shape, const std::vector<int>& order = {}) {
  std::vector<Expr> strides(shape.size());
  Expr step = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const size_t dim = order.empty() ? i : order[i];
    strides[dim] = step;
    step = step * shape[dim];
  }
  return strides;
}

inline Expr offset_of(const std::vector<Expr>& index, const std::vector<Expr>& strides) {
  Expr offset;
  for (size_t dim = 0; dim < index.size(); ++dim) offset = offset + index[dim] * strides[dim];
  return offset;
}

}  // namespace fusile::ir
