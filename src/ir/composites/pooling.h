// Pooling over the last axes of a tensor, and its gradients.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// Windows of one size along an axis, a stride apart.
struct Window {
  Expr size, stride;
  Expr before = 0, after = 0;  // padding
  Expr dilation = 1;
  bool ceil_mode = false;  // a last window may overrun the padding, if it starts before it
};

struct Pooling {
  /// Of the result's last axes. With `windows`, they must equal what `pooled_extents` gives.
  Shape extents;
  /// One for each of those axes, or none for adaptive pooling: of n elements and m windows, window
  /// i then runs from floor(i * n / m) up to ceil((i + 1) * n / m).
  std::vector<Window> windows{};
};

/// Checks the windows, and counts them along each axis.
Shape pooled_extents(Builder& b, Value value, const std::vector<Window>& windows);

/// The maxima, and their int64 positions in the pooled axes, flattened in row-major order. The
/// position is that of the last NaN, or else of the first largest element. Padding never wins.
/// Positions are found in int32, so they are right only if those axes hold under 2^31 elements.
std::pair<Value, Value> max_pool(Builder& b, Value value, const Pooling& pooling);

/// What the sum of a window is divided by.
struct Divisor {
  bool counts_padding = true;  // whether the window's padding counts as well as its elements
  std::optional<Expr> fixed{};
};
/// Of floats, or of int64, whose division truncates.
Value avg_pool(Builder& b, Value value, const Pooling& pooling, const Divisor& divisor);

// The gradient of an operand of this shape, from that of the result.

Value max_pool_backward(Builder& b, Value grad, const Shape& shape, const Pooling& pooling,
                        Value winners);
/// The windows must not be dilated.
Value avg_pool_backward(Builder& b, Value grad, const Shape& shape, const Pooling& pooling,
                        const Divisor& divisor);

}  // namespace fusile::ir
