#include "instructions/narrow_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

namespace fusile::sim {
namespace {

struct Format {
  int bits;
  int fraction_bits;
  int bias;
  uint32_t largest;  // The encoding of the largest finite value. Infinity, if any, follows it.
  bool has_infinity;

  uint32_t sign() const { return 1U << (bits - 1); }
};

constexpr Format format_of(Kind kind) {
  if (kind == Kind::kHalf) return {16, 10, 15, 0x7bff, true};
  if (kind == Kind::kBfloat) return {16, 7, 127, 0x7f7f, true};
  if (kind == Kind::kE4m3) return {8, 3, 7, 0x7e, false};
  return {8, 2, 15, 0x7b, true};
}

float magnitude_of(uint32_t code, const Format& format) {
  if (code > format.largest) {
    return format.has_infinity && code == format.largest + 1
               ? std::numeric_limits<float>::infinity()
               : std::numeric_limits<float>::quiet_NaN();
  }
  const int exponent = std::max(static_cast<int>(code >> format.fraction_bits), 1);
  const uint32_t significand = code - ((exponent - 1) << format.fraction_bits);
  return std::ldexp(static_cast<float>(significand), exponent - format.bias - format.fraction_bits);
}

template <Kind kKind>
std::span<const float> table() {
  static const std::vector<float> kValues = [] {
    constexpr Format kFormat = format_of(kKind);
    std::vector<float> values(size_t{1} << kFormat.bits);
    for (uint32_t code = 0; code < kFormat.sign(); ++code) {
      values[code] = magnitude_of(code, kFormat);
      values[code + kFormat.sign()] = -values[code];
    }
    return values;
  }();
  return kValues;
}

}  // namespace

std::span<const float> narrow_values(Kind format) {
  if (format == Kind::kHalf) return table<Kind::kHalf>();
  if (format == Kind::kBfloat) return table<Kind::kBfloat>();
  return format == Kind::kE4m3 ? table<Kind::kE4m3>() : table<Kind::kE5m2>();
}

uint16_t encode_narrow(double value, Kind kind, Rounding rounding, bool stays_finite) {
  constexpr int kFractionBits = 52;
  constexpr int kBias = 1023;
  const Format format = format_of(kind);
  if (std::isnan(value)) return static_cast<uint16_t>(format.sign() - 1);
  const bool is_negative = std::signbit(value);
  const uint32_t sign = is_negative ? format.sign() : 0;
  if (value == 0) return static_cast<uint16_t>(sign);

  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const uint64_t one = uint64_t{1} << kFractionBits;
  const uint64_t significand = (bits & (one - 1)) | one;
  const int exponent = static_cast<int>(bits >> kFractionBits) - kBias + format.bias;
  // Subnormal results drop more bits. The leading one carries into the exponent field.
  const int dropped =
      std::min(kFractionBits - format.fraction_bits + std::max(1 - exponent, 0), 62);
  const uint64_t unit = uint64_t{1} << dropped;
  const bool rounds_away = rounding == (is_negative ? Rounding::kDown : Rounding::kUp);
  uint64_t increment = rounds_away ? unit - 1 : 0;
  if (rounding == Rounding::kNearest) increment = unit / 2 - 1 + (significand >> dropped & 1);
  const uint64_t code = (static_cast<uint64_t>(std::max(exponent - 1, 0)) << format.fraction_bits) +
                        ((significand + increment) >> dropped);

  const bool may_overflow =
      !stays_finite && (rounding == Rounding::kNearest || rounds_away || std::isinf(value));
  return static_cast<uint16_t>(sign | std::min<uint64_t>(code, format.largest + int{may_overflow}));
}

}  // namespace fusile::sim
