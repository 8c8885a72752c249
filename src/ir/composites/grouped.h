// The products of a mixture of experts.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// Multiplies each run of the rows of `a`, [M, K], by its own matrix of `weights`, [G, K, N]. Run
/// `g` stops before row `ends[g]`. Rows after the last run give zeros. The result has the operands'
/// `sum_type`.
Value grouped_matmul(Builder& b, Value a, Value weights, Value ends, bool tf32 = false);

}  // namespace fusile::ir
