// Convolutions, as sums of products over a view of windows.
//
// An image is [batch, channels, axes...], with any number of axes. Results have the `sum_type` of
// their operands. They are stored channels last, unless their user asks for another order. Vectors
// are then full at any image size, and the ops after a convolution inherit that order.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// Each list has an entry for each axis.
struct Convolution {
  std::vector<Expr> stride, dilation;
  std::vector<Expr> before, after;  // zero padding of the image
  Expr groups = 1;
  bool tf32 = false;
};

/// `weight` is [filters, channels of a group, window...].
Value convolution(Builder& b, Value image, Value weight, const Convolution& settings);

/// The gradient of an image with these `extents`, from the gradient of its convolution.
Value transposed_convolution(Builder& b, Value grad, Value weight, const Shape& extents,
                             const Convolution& settings);

/// The gradient of a weight with this `window`. `grad` may end before the last window.
Value convolution_weight_gradient(Builder& b, Value grad, Value image, const Shape& window,
                                  const Convolution& settings);

}  // namespace fusile::ir
