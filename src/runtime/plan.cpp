#include "runtime/plan.h"

#include "runtime/tensor.h"

namespace fusile::runtime {

std::vector<int64_t> constants(const std::vector<sym::Expr>& list) {
  std::vector<int64_t> values;
  values.reserve(list.size());
  for (const sym::Expr& e : list) values.push_back(e.constant().value());
  return values;
}

size_t constant_bytes(const Buffer& buffer) {
  return extent_of({nullptr, buffer.dtype, constants(buffer.shape), constants(buffer.strides)})
      .bytes;
}

}  // namespace fusile::runtime
