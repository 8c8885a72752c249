// Data movement, written in the primitives View, Concat and Scatter. A `dim` may count from the
// end.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// `axis(0)` to `axis(rank - 1)`: the identity index.
std::vector<Expr> own_axes(int rank);

Value permute(Builder& b, Value value, const std::vector<int>& dims);
/// May add leading axes; -1 keeps an extent.
Value expand(Builder& b, Value value, Shape shape);
/// Axis `i` becomes axis `dims[i]` of the result, and the rest is as `expand`.
Value broadcast_in_dim(Builder& b, Value value, Shape shape, const std::vector<int>& dims);
Value unsqueeze(Builder& b, Value value, int dim);
Value squeeze(Builder& b, Value value, const std::vector<int>& dims);

/// Python's `start:stop:step`. A symbolic step must be positive.
struct Slice {
  std::optional<Expr> start{}, stop{};
  Expr step = 1;
};
Value slice(Builder& b, Value value, int dim, const Slice& slice);
/// `base` with `updates` in place of that slice of it.
Value slice_scatter(Builder& b, Value base, Value updates, int dim, const Slice& slice);
/// `length` elements from `start`, with no wrapping or clamping: they must all exist.
Value narrow(Builder& b, Value value, int dim, const Expr& start, const Expr& length,
             const Expr& step = 1);
/// Drops the axis. A negative position counts from the end.
Value select(Builder& b, Value value, int dim, const Expr& position);
Value flip(Builder& b, Value value, const std::vector<int>& dims);
/// `dim` counts the windows, and a new last axis runs along each.
Value windows(Builder& b, Value value, int dim, const Expr& size, const Expr& step,
              const Expr& dilation = 1);

/// `fill` is 0-d, and is cast. Negative widths crop.
Value pad(Builder& b, Value value, int dim, const Expr& before, const Expr& after, Value fill);
enum class Edge : uint8_t { Reflect, Replicate, Circular };
Value pad_from_self(Builder& b, Value value, int dim, const Expr& before, const Expr& after,
                    Edge edge);

/// `fill` is 0-d.
Value full(Builder& b, const Shape& shape, Value fill);
/// int64.
Value iota(Builder& b, const Expr& length, const Expr& start = 0, const Expr& step = 1);

}  // namespace fusile::ir
