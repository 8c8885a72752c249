#include "ir/composites/convolution.h"

#include <algorithm>

#include "ir/composites/tensor.h"
#include "ir/composites/winograd.h"
#include "ir/layout.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

/// Builds a shape, and gives the position along each axis that it adds.
struct Axes {
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Expr add(const Expr& extent) {
    shape.push_back(extent);
    return axis(rank() - 1);
  }
  std::vector<Expr> add(const Shape& extents) {
    std::vector<Expr> positions;
    for (const Expr& extent : extents) positions.push_back(add(extent));
    return positions;
  }
};

Shape axes_of(const Shape& image) { return {image.begin() + 2, image.end()}; }

Shape with_axes(Shape head, const Shape& axes) {
  head.insert(head.end(), axes.begin(), axes.end());
  return head;
}

/// The memory order of a channels-last image.
std::vector<int> channels_last(int rank) {
  std::vector<int> order = axes_between(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// Moves the last axis to position 1.
Value channels_second(Builder& b, Value value) {
  std::vector<int> order = axes_between(0, b.rank(value) - 1);
  order.insert(order.begin() + 1, b.rank(value) - 1);
  return permute(b, value, order);
}

Value zero_like(Builder& b, Value value) { return b.constant({b.dtype(value), 0}); }

void check(Builder& b, Value image, Value other, const Convolution& c) {
  const size_t axes = c.stride.size();
  if (b.rank(image) != axes + 2 || b.rank(other) != axes + 2 || c.dilation.size() != axes ||
      c.before.size() != axes || c.after.size() != axes) {
    throw b.error(
        "a convolution with {} strides takes as many dilations and paddings, and operands of rank "
        "{}, but got ranks {} and {}.",
        axes, axes + 2, b.rank(image), b.rank(other));
  }
  b.require(sym::less(0, c.groups), "there are {} groups. Give one or more.", {c.groups});
  for (size_t i = 0; i < axes; ++i) {
    b.require(sym::less(0, min(c.stride[i], c.dilation[i])),
              "the stride is {} and the dilation {}. Make both positive.",
              {c.stride[i], c.dilation[i]});
  }
}

Expr in_a_group(Builder& b, const Expr& channels, const Convolution& c) {
  b.require(sym::equal(channels % c.groups, 0), "{} channels do not divide into {} groups.",
            {channels, c.groups});
  return channels / c.groups;
}

/// The padded image, and how many windows fit along each axis.
std::pair<Value, Shape> padded(Builder& b, Value image, const Shape& window, const Convolution& c) {
  Shape places;
  for (int i = 0; i < window.size(); ++i) {
    b.pin(window[i]);
    if (c.before[i] != 0 || c.after[i] != 0)
      image = pad(b, image, i + 2, c.before[i], c.after[i], zero_like(b, image));
    places.push_back(
        b.shape(windows(b, image, i + 2, window[i], c.stride[i], c.dilation[i]))[i + 2]);
  }
  return {image, places};
}

std::vector<Expr> in_image(Shape head, const Shape& place, const Shape& tap, const Convolution& c) {
  for (size_t i = 0; i < place.size(); ++i)
    head.push_back(place[i] * c.stride[i] + tap[i] * c.dilation[i]);
  return head;
}

/// Inserts `dilation - 1` zeros between the weight's elements along `dim`.
Value spread(Builder& b, Value weight, int dim, const Expr& dilation) {
  Shape shape = b.shape(weight);
  const Expr reach = (shape[dim] - 1) * dilation + 1;
  shape[dim] = shape[dim] * dilation;
  const Value gaps =
      pad(b, unsqueeze(b, weight, dim + 1), dim + 1, 0, dilation - 1, zero_like(b, weight));
  return narrow(b, b.reshape(gaps, shape), dim, 0, reach);
}

std::vector<Expr> flipped(std::vector<Expr> tap, const Shape& window) {
  for (size_t i = 0; i < tap.size(); ++i) tap[i] = window[i] - 1 - tap[i];
  return tap;
}

/// Whether the product of one group would leave most of a tile empty.
bool has_narrow_groups(const Expr& channels, const Expr& outputs, const Convolution& c) {
  constexpr int64_t kNarrow = 4;
  const auto is_narrow = [](const Expr& e) { return e.constant().value_or(INT64_MAX) <= kNarrow; };
  if (channels == 1 && outputs == 1) return true;
  return c.groups != 1 && is_narrow(channels) && (channels == 1 || is_narrow(outputs));
}

/// Convolves by a plain reduction for each output channel, instead of a contraction. Unless it is
/// depthwise already, the image is first repeated so that each output channel lies beside its own
/// inputs.
Value by_channel(Builder& b, Value image, Value weight, const Convolution& c, const Expr& outputs,
                 bool flips) {
  const Shape given = b.shape(image), filters = b.shape(weight), window = axes_of(filters);
  const Expr inputs = filters[1];
  std::vector<int> order = axes_between(1, b.rank(weight));
  order.push_back(0);
  weight = b.copy(weight, dense_strides(filters, order));
  if (inputs != 1 || outputs != 1) {
    Axes all;
    const Expr n = all.add(given[0]);
    const std::vector<Expr> pixel = all.add(axes_of(given));
    const Expr input = all.add(inputs), group = all.add(c.groups);
    all.add(outputs);
    const Value repeated = b.view(image, all.shape, with_axes({n, group * inputs + input}, pixel));
    const Shape merged = with_axes(with_axes({given[0]}, axes_of(given)), {inputs * filters[0]});
    image = channels_second(b, b.reshape(b.copy(repeated, dense_strides(all.shape)), merged));
  }
  const auto [source, places] = padded(b, image, window, c);

  Axes terms;
  const Expr n = terms.add(given[0]);
  const std::vector<Expr> place = terms.add(places);
  const Expr output = terms.add(filters[0]);
  const int kept = terms.rank();
  const Expr input = terms.add(inputs);
  const std::vector<Expr> tap = terms.add(window), met = flips ? flipped(tap, window) : tap;
  const Value patches =
      b.view(source, terms.shape, in_image({n, input * filters[0] + output}, place, met, c));
  const Value weights = b.view(weight, terms.shape, with_axes({output, input}, tap));
  return channels_second(
      b, b.sum_of_products(patches, weights, axes_between(kept, terms.rank()), c.tf32));
}

/// With `flips`, the filter is reversed: its first tap multiplies the last element of a window.
Value filtered(Builder& b, Value image, Value weight, const Convolution& c, bool flips) {
  const Shape given = b.shape(image), filters = b.shape(weight), window = axes_of(filters);
  const Expr channels = filters[1], outputs = in_a_group(b, filters[0], c);
  b.require(sym::equal(given[1], channels * c.groups),
            "the image has {} channels, but the weight takes {} in each of {} groups.",
            {given[1], channels, c.groups});
  if (has_narrow_groups(channels, outputs, c))
    return by_channel(b, image, weight, c, outputs, flips);
  const auto [source, places] = padded(b, image, window, c);
  if (!flips && suits_winograd(b, weight, c)) return winograd_convolution(b, source, weight);

  Axes terms;
  const Expr n = terms.add(given[0]);
  const std::vector<Expr> place = terms.add(places);
  const Expr group = terms.add(c.groups), output = terms.add(outputs);
  const int kept = terms.rank();
  const Expr channel = terms.add(channels);
  const std::vector<Expr> tap = terms.add(window);
  const std::vector<Expr> met = flips ? flipped(tap, window) : tap;
  const Value patches =
      b.view(source, terms.shape, in_image({n, group * channels + channel}, place, met, c));
  const Value weights =
      b.view(weight, terms.shape, with_axes({group * outputs + output, channel}, tap));
  const Value sums = b.sum_of_products(patches, weights, axes_between(kept, terms.rank()), c.tf32);
  return channels_second(b,
                         b.reshape(sums, with_axes(with_axes({given[0]}, places), {filters[0]})));
}

}  // namespace

Value convolution(Builder& b, Value image, Value weight, const Convolution& c) {
  check(b, image, weight, c);
  return filtered(b, image, weight, c, false);
}

// Element `q * stride + r` of the padded image contributed only through the taps that are `r` more
// than a multiple of the stride. So each such phase `r` is a convolution of stride 1, and all of
// them together are one convolution with that many times the filters. This avoids multiplying by
// zeros inserted between elements.
Value transposed_convolution(Builder& b, Value grad, Value weight, const Shape& extents,
                             const Convolution& c) {
  check(b, grad, weight, c);
  // The taps go slowest in memory, so that the taps of one phase can be read in whole vectors.
  std::vector<int> order = axes_between(0, b.rank(weight));
  std::rotate(order.begin(), order.begin() + 2, order.end());
  weight = b.copy(weight, dense_strides(b.shape(weight), order));
  Convolution unit = c;
  Shape phases, taps;
  for (int i = 0; i < extents.size(); ++i) {
    const Expr& stride = c.stride[i];
    if (stride != 1 && c.dilation[i] != 1) {
      weight = spread(b, weight, i + 2, c.dilation[i]);
      unit.dilation[i] = 1;
    }
    const Expr size = b.shape(weight)[i + 2];
    b.pin(size);
    phases.push_back(stride == 1 ? stride : min(stride, size));
    taps.push_back(ceil_div(size, stride));
    const Expr lacking = (taps[i] - 1) * stride + phases[i] - size;
    if (lacking != 0) weight = pad(b, weight, i + 2, 0, lacking, zero_like(b, weight));
    unit.stride[i] = 1;
    unit.before[i] = (taps[i] - 1) * unit.dilation[i] - c.before[i] / stride;
    unit.after[i] = ceil_div(c.before[i] + extents[i], stride) - b.shape(grad)[i + 2];
  }

  const Expr inputs = in_a_group(b, b.shape(weight)[0], c), outputs = b.shape(weight)[1];
  Axes turned;
  const Expr group = turned.add(c.groups);
  const std::vector<Expr> phase = turned.add(phases);
  const Expr output = turned.add(outputs), input = turned.add(inputs);
  std::vector<Expr> index{group * inputs + input, output};
  for (int i = 0; i < extents.size(); ++i)
    index.push_back(turned.add(taps[i]) * c.stride[i] + phase[i]);
  const Expr filters = c.groups * sym::product(phases) * outputs;
  weight = b.reshape(b.view(weight, turned.shape, index), with_axes({filters, inputs}, taps));

  Value sums = filtered(b, grad, weight, unit, true);
  const Shape made = b.shape(sums);
  sums = b.reshape(
      sums, with_axes(with_axes(with_axes({made[0], c.groups}, phases), {outputs}), axes_of(made)));
  std::vector<Expr> remainders, quotients;
  for (int i = 0; i < extents.size(); ++i) {
    if (phases[i] != c.stride[i])
      sums = pad(b, sums, i + 2, 0, c.stride[i] - phases[i], zero_like(b, sums));
    const Expr at = axis(i + 2) + c.before[i] % c.stride[i];
    remainders.push_back(at % c.stride[i]);
    quotients.push_back(at / c.stride[i]);
  }
  index = with_axes(with_axes({axis(0), axis(1) / outputs}, remainders), {axis(1) % outputs});
  return b.view(sums, with_axes({made[0], c.groups * outputs}, extents),
                with_axes(index, quotients));
}

Value convolution_weight_gradient(Builder& b, Value grad, Value image, const Shape& window,
                                  const Convolution& c) {
  check(b, grad, image, c);
  const Shape given = b.shape(image);
  const Expr filters = b.shape(grad)[1];
  const Expr channels = in_a_group(b, given[1], c), outputs = in_a_group(b, filters, c);
  auto [source, fitting] = padded(b, image, window, c);
  const Shape places = axes_of(b.shape(grad));
  grad = b.broadcast(grad, with_axes({given[0], filters}, places));
  for (size_t i = 0; i < places.size(); ++i) {
    b.require(sym::at_most(places[i], fitting[i]),
              "the gradient has {} places along an axis, where only {} windows fit.",
              {places[i], fitting[i]});
  }

  // Windows are short, so vectors run along the channels, of the image and of the result.
  const int rank = b.rank(image);
  const bool is_turned = channels != 1 && sym::product(window) != 1;
  if (is_turned) source = b.copy(source, dense_strides(b.shape(source), channels_last(rank)));

  Axes terms;
  const Expr group = terms.add(c.groups), output = terms.add(outputs);
  const std::vector<Expr> tap = terms.add(window);
  const Expr channel = terms.add(channels);
  const int kept = terms.rank();
  const Expr n = terms.add(given[0]);
  const std::vector<Expr> place = terms.add(places);
  const Value grads = b.view(grad, terms.shape, with_axes({n, group * outputs + output}, place));
  const Value patches =
      b.view(source, terms.shape, in_image({n, group * channels + channel}, place, tap, c));
  Value sums = b.sum_of_products(grads, patches, axes_between(kept, terms.rank()), c.tf32);
  if (is_turned) sums = b.copy(sums, dense_strides(b.shape(sums)));
  return channels_second(b, b.reshape(sums, with_axes(with_axes({filters}, window), {channels})));
}

}  // namespace fusile::ir
