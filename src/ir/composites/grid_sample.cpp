#include "ir/composites/grid_sample.h"

#include "ir/composites/tensor.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

/// One of the elements that are weighted to give the value at each point.
struct Tap {
  Tensor position;  // int64, and 0 where it is not inside
  Tensor weight, is_inside;
};

constexpr double kCubicCoefficient = -0.75;

std::vector<Tap> taps_along(Tensor point, const Expr& extent, Interpolation interpolation,
                            Padding padding, bool align_corners) {
  const Tensor last_position = positions(*point.b, {}, extent - 1);
  const Tensor last = last_position.to(point.dtype()), span = align_corners ? last : last + 1;
  const double low = align_corners ? 0 : -0.5;
  const auto padded = [&](Tensor at) {
    if (padding == Padding::Zeros) return at;
    if (padding == Padding::Reflection) {
      const Tensor period = map(Op::Max, {span, 1}) * 2;
      const Tensor phase = map(Op::Rem, {map(Op::Abs, {at - low}), period});
      at = map(Op::Min, {phase, period - phase}) + low;
    }
    return map(Op::Min, {where(0 < at, at, 0), last});  // NaN becomes 0
  };
  std::vector<Tap> taps;
  const auto add = [&](Tensor at, Tensor weight) {
    const Tensor is_inside = (0 <= at) & (at <= last);
    const Tensor position = where(is_inside, at, 0).to(DType::I64);
    // An infinite point has weights of NaN.
    if (interpolation == Interpolation::Linear) weight = where(is_inside, weight, 0);
    taps.push_back({map(Op::Min, {position, last_position}), weight, is_inside});
  };

  Tensor at = (point + 1) * (span * 0.5) + low;
  if (interpolation != Interpolation::Cubic) at = padded(at);
  const Tensor floor = map(Op::Floor, {at}), fraction = at - floor;
  if (interpolation == Interpolation::Nearest) {
    add(map(Op::Round, {at}), {*at.b, at.b->constant(Literal::of(at.dtype(), 1.0))});
  } else if (interpolation == Interpolation::Linear) {
    add(floor, 1 - fraction);
    add(floor + 1, fraction);
  } else {
    for (int i = -1; i < 3; ++i) {
      const Tensor distance = map(Op::Abs, {fraction - i});
      add(padded(floor + i), keys_cubic(distance, kCubicCoefficient, i == 0 || i == 1));
    }
  }
  return taps;
}

}  // namespace

Value grid_sample(Builder& b, Value image, Value grid, Interpolation interpolation, Padding padding,
                  bool align_corners) {
  const Shape given = b.shape(image), points = b.shape(grid);
  if (given.size() < 3 || points.size() != given.size()) {
    throw b.error("the image and the grid must have one rank of 3 or more, but have {} and {}.",
                  given.size(), points.size());
  }
  const Shape axes(given.begin() + 2, given.end());
  b.require(sym::equal(points.back(), std::ssize(axes)),
            "the grid's points have {} coordinates, but the image has {} axes.",
            {points.back(), std::ssize(axes)});
  b.require(sym::equal(points[0], given[0]), "the grid's batch is {}, but the image's is {}.",
            {points[0], given[0]});

  const Tensor coordinates = Tensor(b, unsqueeze(b, grid, 1)).wide_float();
  std::vector<Tap> taps;  // with positions in the flattened image
  for (int dim = 0; dim < axes.size(); ++dim) {
    const Tensor point(b, select(b, coordinates.value, -1, std::ssize(axes) - 1 - dim));
    const std::vector<Tap> own =
        taps_along(point, axes[dim], interpolation, padding, align_corners);
    std::vector<Tap> both;
    for (const Tap& slow : taps) {
      const Tensor start = slow.position * positions(b, {}, axes[dim]);
      for (const Tap& fast : own) {
        both.push_back(
            {start + fast.position, slow.weight * fast.weight, slow.is_inside & fast.is_inside});
      }
    }
    taps = dim == 0 ? own : both;
  }

  Shape shape{given[0], given[1]};
  shape.insert(shape.end(), points.begin() + 1, points.end() - 1);
  const Value flat = b.reshape(image, {given[0], given[1], sym::product(axes)});
  // All the channels read a tap, so it is stored whole, and not as the parts that it shares.
  const auto shared = [&](Tensor x) { return given[1] == 1 ? x : Tensor(b, b.copy(x.value, {})); };
  std::optional<Tensor> sum;
  for (const Tap& tap : taps) {
    const Tensor picked(
        b, b.view(flat, shape, {axis(0), axis(1), indirect(0)}, {shared(tap.position).value}));
    const Tensor element = where(shared(tap.is_inside), picked, 0);
    if (interpolation == Interpolation::Nearest) return element.value;
    const DType type = is_float(element.dtype()) ? element.wide().dtype() : coordinates.dtype();
    const Tensor term = element.to(type) * shared(tap.weight.to(type));
    sum = sum ? *sum + term : term;
  }
  return sum.value().like(image);
}

}  // namespace fusile::ir
