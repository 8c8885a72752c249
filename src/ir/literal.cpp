#include "ir/literal.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

namespace fusile::ir {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A float format narrower than float32.
struct Format {
  int exponent_bits, fraction_bits;
  bool has_infinity;  // if not, only the pattern of all ones is a NaN, and overflow saturates

  uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  uint64_t nan() const { return sign() - 1; }
  uint64_t first_special() const {
    return has_infinity ? sign() - (uint64_t{1} << fraction_bits) : nan();
  }
  uint64_t overflow() const { return has_infinity ? first_special() : nan() - 1; }
  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
};

Format format_of(DType type) {
  if (type == DType::F8E4M3) return {4, 3, false};
  if (type == DType::F8E5M2) return {5, 2, true};
  return type == DType::F16 ? Format{5, 10, true} : Format{8, 7, true};
}

/// Rounds to nearest, ties to even.
uint64_t encode(Format format, float value) {
  const uint64_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isnan(value)) return sign | format.nan();
  if (std::isinf(value)) return sign | format.overflow();
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), format.least_exponent());
  const double steps = std::ldexp(std::fabs(double{value}), format.fraction_bits - exponent);
  // The leading 1 of a normal number carries into the exponent field.
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent - format.least_exponent()) << format.fraction_bits) +
      static_cast<uint64_t>(std::nearbyint(steps));
  return sign | std::min(magnitude, format.overflow());
}

double decode(Format format, uint64_t bits) {
  const double sign = (bits & format.sign()) != 0 ? -1 : 1;
  const uint64_t magnitude = bits & format.nan();
  if (magnitude == format.first_special() && format.has_infinity) return sign * kInfinity;
  if (magnitude >= format.first_special()) return std::copysign(std::nan(""), sign);
  const int binade = std::max(static_cast<int>(magnitude >> format.fraction_bits) - 1, 0);
  const uint64_t steps = magnitude - (static_cast<uint64_t>(binade) << format.fraction_bits);
  return sign * std::ldexp(static_cast<double>(steps),
                           binade + format.least_exponent() - format.fraction_bits);
}

/// Rounds toward zero. A value that does not fit gives the type's minimum, as x86's conversions do.
template <class Integer>
Integer truncate(double value) {
  constexpr Integer kLeast = std::numeric_limits<Integer>::min();
  const bool fits = value >= static_cast<double>(kLeast) && value < -static_cast<double>(kLeast);
  return fits ? static_cast<Integer>(value) : kLeast;
}

int64_t to_integer(DType type, double value) {
  constexpr double kTwoTo63 = 0x1p63;
  if (type == DType::U64 && value >= kTwoTo63)
    return truncate<int64_t>(value - kTwoTo63) ^ std::numeric_limits<int64_t>::min();
  const bool is_wide = bytes(type) == 8 || type == DType::U32 || type == DType::U8;
  return is_wide ? truncate<int64_t>(value) : truncate<int32_t>(value);
}

/// Rounds once to float64, or once to float32 and from there to anything narrower.
template <class Number>
Literal to_float(DType type, Number value) {
  if (type == DType::F64) return {type, std::bit_cast<uint64_t>(static_cast<double>(value))};
  const auto single = static_cast<float>(value);
  if (type == DType::F32) return {type, std::bit_cast<uint32_t>(single)};
  return {type, encode(format_of(type), single)};
}

uint64_t mask_of(DType type) { return ~uint64_t{0} >> (64 - 8 * bytes(type)); }

}  // namespace

Literal Literal::of(DType dtype, double value) {
  if (dtype == DType::Bool) return {dtype, value != 0};
  return is_float(dtype) ? to_float(dtype, value) : of_integer(dtype, to_integer(dtype, value));
}

Literal Literal::of_integer(DType dtype, int64_t value) {
  if (dtype == DType::Bool) return {dtype, value != 0};
  if (is_float(dtype)) return to_float(dtype, value);
  return {dtype, static_cast<uint64_t>(value) & mask_of(dtype)};
}

double Literal::real() const {
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_float(dtype)) return decode(format_of(dtype), bits);
  return dtype == DType::U64 ? static_cast<double>(bits) : static_cast<double>(integer());
}

int64_t Literal::integer() const {
  if (is_float(dtype)) return truncate<int64_t>(real());
  const int unused = info(dtype).category == Category::Signed ? 64 - 8 * bytes(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

Literal Literal::cast(DType to) const {
  if (to == dtype) return *this;
  if (is_float(dtype)) return of(to, real());
  return dtype == DType::U64 && is_float(to) ? to_float(to, bits) : of_integer(to, integer());
}

Literal identity(Op combiner, DType dtype) {
  if (combiner == Op::Add || combiner == Op::Mul)
    return Literal::of_integer(dtype, combiner == Op::Mul ? 1 : 0);
  const bool highest = combiner == Op::Min;
  if (dtype == DType::Bool) return {dtype, highest};
  if (is_float(dtype)) return Literal::of(dtype, highest ? kInfinity : -kInfinity);
  const uint64_t most = mask_of(dtype) >> (info(dtype).category == Category::Signed ? 1 : 0);
  return {dtype, highest ? most : ~most & mask_of(dtype)};
}

std::string to_string(const Literal& literal) {
  if (literal.dtype == DType::Bool) return literal.bits != 0 ? "true" : "false";
  if (literal.dtype == DType::U64) return std::to_string(literal.bits);
  if (!is_float(literal.dtype)) return std::to_string(literal.integer());
  std::array<char, 32> text{};
  char *const first = text.data(), *const last = first + text.size();
  const double value = literal.real();
  return {first, literal.dtype == DType::F64
                     ? std::to_chars(first, last, value).ptr
                     : std::to_chars(first, last, static_cast<float>(value)).ptr};
}

}  // namespace fusile::ir
