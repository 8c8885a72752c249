// The 16- and 8-bit floating-point formats.
#pragma once

#include <cstdint>
#include <span>

#include "ptx/kernel.h"

namespace fusile::sim {

// The value of every encoding.
std::span<const float> narrow_values(Kind format);

// With `stays_finite`, whatever is too large, infinity included, becomes the largest finite value.
uint16_t encode_narrow(double value, Kind kind, Rounding rounding, bool stays_finite);

}  // namespace fusile::sim
