// Sorting and top-k as reductions, which suits short rows.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// Up to this many places are found one after another, each in one pass over the row. More, and any
/// among elements of 64 bits, are found by comparing every pair of elements.
inline constexpr int64_t kFewPlaces = 8;

/// int64: the positions along `dim` of the first `count` elements in sorted order. Equal elements
/// keep their order, -0 equals +0, and NaN is above infinity.
Value argsort(Builder& b, Value value, int dim, int64_t count, bool descending);

}  // namespace fusile::ir
