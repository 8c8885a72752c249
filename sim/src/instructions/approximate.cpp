// The .approx and .full instructions. Each returns a result with the largest error that the PTX ISA
// allows. A hash of the operands picks the sign of the error.
#include <algorithm>
#include <numbers>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"

namespace fusile::sim {
namespace {

// The result must lie within `error` of `value`.
struct Bound {
  double value;
  double error = 0;
};

double ulp_of(double value) {
  constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
  return std::max(from_bits<double>(to_bits(value) & kExponent), 0x1p-126) * 0x1p-23;
}

Bound in_ulps(double value, double ulps) { return {value, ulps * ulp_of(value)}; }
Bound relative(double value, double error) { return {value, error * std::abs(value)}; }

// Beyond 100 pi the ISA promises nothing, and the error here grows with the angle.
Bound of_angle(double value, double angle) {
  const double turns = std::abs(angle) / (2 * std::numbers::pi);
  return {value, turns <= 1 ? std::exp2(-20.5) : std::exp2(-14.7) * std::max(turns / 50, 1.0)};
}

Bound reciprocal(double a) { return in_ulps(1 / a, 1); }
Bound root(double a) { return relative(std::sqrt(a), 0x1p-23); }
Bound reciprocal_root(double a) { return relative(1 / std::sqrt(a), std::exp2(-22.9)); }
Bound sine(double a) { return of_angle(std::sin(a), a); }
Bound cosine(double a) { return of_angle(std::cos(a), a); }
Bound quotient(double a, double b) { return in_ulps(a / b, 2); }

// A product with the reciprocal, which is flushed if it is subnormal.
Bound fast_quotient(double a, double b) {
  return std::abs(b) > 0x1p126 ? Bound{a * std::copysign(0.0, b)} : quotient(a, b);
}

// The ISA measures this error from the correctly rounded result. It does not promise that whole
// powers are exact, but NVIDIA's own expm1 and tanh depend on that.
Bound power_of_two(double a) {
  const auto rounded = static_cast<float>(std::exp2(a));
  return in_ulps(rounded, a == std::trunc(a) ? 0 : 2);
}

Bound logarithm(double a) {
  return a > 0.5 && a < 2 ? Bound{std::log2(a), 0x1p-22} : relative(std::log2(a), 0x1p-22);
}

Bound hyperbolic_tangent(double a) {
  return std::abs(a) < 0x1p-126 ? Bound{a} : relative(std::tanh(a), 0x1p-11);
}

// The added error never takes a tiny result to zero or changes its sign.
float furthest(Bound bound, bool upwards) {
  const auto nearest = static_cast<float>(bound.value);
  if (!std::isfinite(nearest)) return nearest;
  auto result = static_cast<float>(bound.value + (upwards ? bound.error : -bound.error));
  if (std::abs(result - bound.value) > bound.error) result = std::nextafter(result, nearest);
  const bool underflows = bound.error < 0x1p-126 && !(double{result} * nearest > 0);
  return underflows ? nearest : result;
}

// The results for zeros and infinities are in the ISA's tables, and exact.
template <auto kBound, class... Args>
void approximate(Warp& warp, const Instruction& instruction) {
  const auto flush = [&](float x) { return instruction.flush_subnormals ? flushed(x) : x; };
  map_lanes<Args...>(warp, instruction, [&](Args... x) {
    Bound bound = kBound(flush(x)...);
    if (((flush(x) == 0 || std::isinf(x)) || ...)) bound.error = 0;
    uint64_t hash = 0;
    ((hash = (hash ^ to_bits(x)) * 0x9e3779b97f4a7c15), ...);
    return canonical(flush(furthest(bound, hash >> 63 != 0)));
  });
}

template <auto kBound, class... Args>
Handler decode_approximate(Decoder& decoder) {
  decoder.instruction.flush_subnormals = decoder.take("ftz");
  return approximate<kBound, Args...>;
}

// These read only the upper word of a float64, and write only that.
template <auto kBound>
void approximate_upper_word(Warp& warp, const Instruction& instruction) {
  const auto upper = [](double x) { return flushed(from_bits<double>(to_bits(x) >> 32 << 32)); };
  map_lanes<double>(warp, instruction, [&](double a) {
    const double result = kBound(upper(a)).value;
    return std::isnan(result) ? uint64_t{0x7fffffff} << 32 : to_bits(upper(result));
  });
}

// The hardware runs this as a software routine, for which the ISA gives no error bound.
void reciprocal_root_in_full(Warp& warp, const Instruction& instruction) {
  map_lanes<double>(warp, instruction, [](double a) { return reciprocal_root(a).value; });
}

}  // namespace

void add_approximate_opcodes(OpcodeTable& table) {
  table.add("rcp.approx.f32", 2, decode_approximate<reciprocal, float>);
  table.add("sqrt.approx.f32", 2, decode_approximate<root, float>);
  table.add("rsqrt.approx.f32", 2, decode_approximate<reciprocal_root, float>);
  table.add("sin.approx.f32", 2, decode_approximate<sine, float>);
  table.add("cos.approx.f32", 2, decode_approximate<cosine, float>);
  table.add("ex2.approx.f32", 2, decode_approximate<power_of_two, float>);
  table.add("lg2.approx.f32", 2, decode_approximate<logarithm, float>);
  table.add("tanh.approx.f32", 2, always<approximate<hyperbolic_tangent, float>>);
  table.add("div.approx.f32", 3, decode_approximate<fast_quotient, float, float>);
  table.add("div.full.f32", 3, decode_approximate<quotient, float, float>);
  table.add("rcp.approx.ftz.f64", 2, always<approximate_upper_word<reciprocal>>);
  table.add("rsqrt.approx.ftz.f64", 2, always<approximate_upper_word<reciprocal_root>>);
  table.add("rsqrt.approx.f64", 2, always<reciprocal_root_in_full>);
}

}  // namespace fusile::sim
