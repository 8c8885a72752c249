// Positions are exact fractions of integer expressions. So every read is a view, which needs no
// bounds check, and no rounding error can move a position to the other side of an element.
#include "ir/composites/resampling.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "ir/composites/windows.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

/// The reciprocal of float32's precision. It bounds the denominators of scales and regions, so that
/// products with extents fit 64 bits.
constexpr int64_t kResolution = int64_t{1} << 24;

/// The denominator is positive.
struct Fraction {
  Expr numerator, denominator;
};

Fraction in_lowest_terms(const Expr& numerator, const Expr& denominator) {
  if (numerator.is_constant() && denominator.is_constant()) {
    const int64_t common = std::gcd(numerator.constant_part(), denominator.constant_part());
    return {numerator / common, denominator / common};
  }
  if (const auto whole = sym::divide_exactly(numerator, denominator)) return {*whole, 1};
  return {numerator, denominator};
}

/// The first convergent of the number's continued fraction that is within float32's precision.
Fraction simplest_fraction(double number) {
  const double magnitude = std::abs(number);
  double top = 1, bottom = 0, earlier_top = 0, earlier_bottom = 1, rest = magnitude;
  do {
    const double whole = std::floor(rest);
    if (whole * bottom + earlier_bottom > kResolution) break;
    earlier_top = std::exchange(top, whole * top + earlier_top);
    earlier_bottom = std::exchange(bottom, whole * bottom + earlier_bottom);
    rest = 1 / (rest - whole);
  } while (std::abs(top / bottom - magnitude) > magnitude / kResolution);
  return {static_cast<int64_t>(std::copysign(top, number)), static_cast<int64_t>(bottom)};
}

/// An axis of `from` elements that becomes one of `to`.
struct ResizedAxis {
  int dim;
  Expr from, to;
  Fraction scale;
  std::optional<std::pair<double, double>> region{};

  bool is_unchanged() const {
    return to == from && scale.numerator == scale.denominator &&
           (!region || *region == std::pair(0.0, 1.0));
  }

  /// Where each position of the result lies in the operand.
  Fraction source(Coordinates coordinates) const {
    const Expr i = axis(dim), p = scale.numerator, q = scale.denominator;
    const Expr has_several = sym::min(to - 1, 1), half_pixel = (2 * i + 1) * q - p;
    const Expr gaps = sym::max(to - 1, 1);
    if (region) {
      const auto [start, end, unit] = region_over_one_denominator();
      // A single position lies in the middle.
      const Expr along = 2 * i + 1 - has_several;
      return {(from - 1) * (2 * gaps * start + along * (end - start)), 2 * gaps * unit};
    }
    switch (coordinates) {
      case Coordinates::HalfPixel:
        return {half_pixel, 2 * p};
      case Coordinates::HalfPixelSymmetric:
        return {half_pixel + from * p - to * q, 2 * p};
      case Coordinates::PyTorchHalfPixel:
        return {half_pixel * has_several, 2 * p};
      case Coordinates::AlignCorners:
        return {i * (from - 1), gaps};
      case Coordinates::Asymmetric:
        return {i * q, p};
    }
    throw InternalError("unknown coordinates");
  }

  std::array<int64_t, 3> region_over_one_denominator() const {
    const auto [start, end] = *region;
    const int64_t unit = std::min(std::lcm(simplest_fraction(start).denominator.constant_part(),
                                           simplest_fraction(end).denominator.constant_part()),
                                  kResolution);
    return {std::llround(start * unit), std::llround(end * unit), unit};
  }
};

void check_range(const Builder& b, std::string_view name, double number, double low, double high) {
  const auto shown = [](double x) { return Literal::of(DType::F64, x); };
  if (!(low <= number && number <= high))
    throw b.error("a {} is {}. Give one from {} to {}.", name, shown(number), shown(low),
                  shown(high));
}

/// Only the axes that change.
std::vector<ResizedAxis> resized_axes(Builder& b, const Shape& shape, const Shape& extents,
                                      const Resampling& how) {
  constexpr double kMostScale = 1e6, kMostRegion = 1e3;
  if (extents.size() > shape.size())
    throw b.error("got {} extents for rank {}. Give at most one for each axis.", extents.size(),
                  shape.size());
  for (const auto& [name, count] :
       {std::pair("scales", how.scales.size()), std::pair("regions", how.regions.size())}) {
    if (count != 0 && count != extents.size())
      throw b.error("got {} {} for {} extents. Give one for each, or none.", count, name,
                    extents.size());
  }
  b.require_extents(extents);
  std::vector<ResizedAxis> axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    const int dim = static_cast<int>(shape.size() - extents.size() + i);
    ResizedAxis along{dim, shape[dim], extents[i], in_lowest_terms(extents[i], shape[dim])};
    if (!how.scales.empty()) {
      check_range(b, "scale", how.scales[i], 1 / kMostScale, kMostScale);
      along.scale = simplest_fraction(how.scales[i]);
    }
    if (!how.regions.empty()) {
      along.region = how.regions[i];
      for (const double bound : {along.region->first, along.region->second})
        check_range(b, "region's bound", bound, -kMostRegion, kMostRegion);
    }
    if (along.is_unchanged()) continue;
    b.require(sym::at_most(sym::min(along.to, 1), along.from),
              format("axis {} is empty, so it cannot be resized. Give it an element.", dim));
    axes.push_back(along);
  }
  return axes;
}

Expr round(const Fraction& position, Rounding rounding) {
  const auto& [n, d] = position;
  switch (rounding) {
    case Rounding::HalfDown:
      return sym::ceil_div(2 * n - d, 2 * d);
    case Rounding::HalfUp:
      return (2 * n + d) / (2 * d);
    case Rounding::Floor:
      return n / d;
    case Rounding::Ceil:
      return sym::ceil_div(n, d);
  }
  throw InternalError("unknown rounding");
}

Tensor take_nearest(Tensor x, const ResizedAxis& along, const Resampling& how) {
  Shape shape = x.shape();
  std::vector<Expr> index = own_axes(x.rank());
  shape[along.dim] = along.to;
  index[along.dim] = clamp(round(along.source(how.coordinates), how.rounding), along.from - 1);
  return {*x.b, x.b->view(x.value, shape, index)};
}

/// The weight of an element at distance `d`: a triangle, or Keys's cubic.
Tensor filter(Tensor d, const Resampling& how) {
  if (how.interpolation == Interpolation::Linear) return map(Op::Max, {1 - d, 0});
  const Tensor inner = keys_cubic(d, how.cubic_coefficient, true);
  const Tensor outer = keys_cubic(d, how.cubic_coefficient, false);
  return where(d < 1, inner, where(d < 2, outer, 0));
}

Tensor interpolate(Tensor x, const ResizedAxis& along, const Resampling& how) {
  Builder& b = *x.b;
  Shape shape = x.shape();
  shape[along.dim] = along.to;
  const auto [n, d] = along.source(how.coordinates);
  const auto& [p, q] = along.scale;
  const Fraction stretch = how.antialias ? Fraction{sym::max(p, q), p} : Fraction{1, 1};
  const int radius = how.interpolation == Interpolation::Linear ? 1 : 2;
  const Expr reach = sym::ceil_div(radius * stretch.numerator, stretch.denominator);
  const Windows windows(x, shape, {{along.dim, n / d - reach + 1, 2 * reach, along.from}});

  const auto real = [&](const Expr& size) { return positions(b, {}, size).to(x.dtype()); };
  // Distances are measured in the filter's units, in which elements lie `spacing` apart.
  const Tensor spacing = real(stretch.denominator) / real(stretch.numerator);
  const Tensor past_floor = windows.number(n % d).to(x.dtype()) * (spacing / real(d));
  std::vector<Tensor> weights, terms;
  for (const Windows::Tap& tap : windows.taps()) {
    const Tensor offset = windows.number(tap[0] - n / d).to(x.dtype()) * spacing;
    const Tensor weight = filter(map(Op::Abs, {offset - past_floor}), how);
    weights.push_back(how.exclude_outside ? windows.masked(tap, weight, 0) : weight);
    terms.push_back(windows.nearest(tap) * weights.back());
  }
  Tensor sum = windows.fold(Op::Add, terms);
  // The weights of the plain filters add up to 1.
  if (how.antialias || how.exclude_outside) sum = sum / windows.fold(Op::Add, weights);
  return sum.reshape(shape);
}

Tensor fill_outside(Tensor x, const ResizedAxis& along, const Resampling& how) {
  const auto [n, d] = along.source(how.coordinates);
  const Expr margin = sym::min(n, (along.from - 1) * d - n);
  return where(positions(*x.b, x.shape(), margin) < 0, how.fill, x);
}

}  // namespace

Tensor keys_cubic(Tensor d, double a, bool is_near) {
  return is_near ? (d * (a + 2) - (a + 3)) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * a;
}

Value resize(Builder& b, Value value, const Shape& extents, const Resampling& how) {
  const bool is_nearest = how.interpolation == Interpolation::Nearest;
  if (is_nearest && how.antialias)
    throw b.error("antialiasing needs a filter. Interpolate linearly or cubically.");
  const std::vector<ResizedAxis> axes = resized_axes(b, b.shape(value), extents, how);
  Tensor x = is_nearest ? Tensor(b, value) : Tensor(b, value).wide_float();
  for (const ResizedAxis& along : axes)
    x = is_nearest ? take_nearest(x, along, how) : interpolate(x, along, how);
  for (const ResizedAxis& along : axes) {
    if (along.region) x = fill_outside(x, along, how);
  }
  return x.like(value);
}

}  // namespace fusile::ir
