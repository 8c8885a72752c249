// Sorting and top-k on host memory, as a library call of a plan.
#pragma once

#include "runtime/tensor.h"

namespace fusile::runtime {

/// A Callee. Its operand holds the keys, of any type, and its sizes are (dim, count, descending).
/// Its int64 result has `count` along `dim`: the positions there of the first keys in sorted order.
/// Equal keys keep their order, -0 equals +0, and NaN is above infinity.
void rank(std::span<const Tensor> operands, std::span<const int64_t> sizes,
          std::span<const Tensor> results, void* stream);

}  // namespace fusile::runtime
