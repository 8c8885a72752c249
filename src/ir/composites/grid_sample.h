// Interpolating an image at given points, as ONNX's GridSample and PyTorch's grid_sample do.
#pragma once

#include "ir/composites/resampling.h"

namespace fusile::ir {

/// What lies beyond an image's edges.
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// `image` is [batch, channels, axes...], and `grid` is [batch, points..., one for each axis]. A
/// point's coordinates give the last axis first, and span the image from -1 to 1. Those are the
/// centres of the outermost elements with `align_corners`, and otherwise their outer edges.
Value grid_sample(Builder& b, Value image, Value grid, Interpolation interpolation, Padding padding,
                  bool align_corners);

}  // namespace fusile::ir
