// Resizing the last axes of a tensor by interpolation, with the settings of ONNX's Resize.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// Where position i of the result lies in the operand, when n elements become m at scale s.
enum class Coordinates : uint8_t {
  HalfPixel,           // (i + 0.5) / s - 0.5
  HalfPixelSymmetric,  // the same, shifted so that the centres coincide even if m is not n * s
  PyTorchHalfPixel,    // as HalfPixel, but 0 if m is 1
  AlignCorners,        // i * (n - 1) / (m - 1)
  Asymmetric,          // i / s
};

/// Which element is the nearest to a position.
enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil };

struct Resampling {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::HalfDown;
  /// One for each axis, or none for m / n. Each is replaced by the simplest fraction that equals it
  /// to float32's precision.
  std::vector<double> scales{};
  double cubic_coefficient = -0.75;
  /// When shrinking, the filter is widened by 1 / s.
  bool antialias = false;
  /// Elements beyond an edge get no weight. Otherwise they repeat the edge.
  bool exclude_outside = false;
  /// One for each axis, or none: where the first and the last position lie, with 0 for the
  /// operand's first element and 1 for its last. They take the place of `coordinates`.
  std::vector<std::pair<double, double>> regions{};
  /// The result wherever a region extends outside the operand.
  double fill = 0;
};

struct Tensor;

/// Keys's cubic with coefficient `a`, at a distance of up to 1 if `is_near`, and else 1 to 2.
Tensor keys_cubic(Tensor d, double a, bool is_near);

/// Gives the last axes these extents. Only `Nearest` takes integers.
Value resize(Builder& b, Value value, const Shape& extents, const Resampling& how);

}  // namespace fusile::ir
