// Reading and writing along an axis at positions held in a tensor. The positions are checked when
// the graph runs; with `wraps`, negative ones count from the end.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// The axes of `index`, which may have any rank, take the place of `dim`.
Value index_select(Builder& b, Value value, int dim, Value index, bool wraps = false);
/// The result has the shape of `index`, whose other axes may be shorter than those of `value`.
Value gather(Builder& b, Value value, int dim, Value index, bool wraps = false);
/// As `gather`, but the other axes broadcast.
Value take_along_axis(Builder& b, Value value, int dim, Value index, bool wraps = false);
/// The inverse of `gather`. `source` is 0-d, or at least as long as `index` along each axis.
Value scatter_along(Builder& b, Value base, int dim, Value index, Value source,
                    std::optional<Op> combiner = std::nullopt);

}  // namespace fusile::ir
