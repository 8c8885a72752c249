// Counter-based random numbers: each element is a function of the seed, the offset and its
// row-major position, so it is the same however it is fused, and on every target.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// In [0, 1). Each pair of 0-d integers `seed` and `offset` gives an unrelated stream.
Value uniform(Builder& b, const Shape& shape, DType dtype, Value seed, Value offset);
/// Mean 0 and variance 1.
Value normal(Builder& b, const Shape& shape, DType dtype, Value seed, Value offset);

}  // namespace fusile::ir
