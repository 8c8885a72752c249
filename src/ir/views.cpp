#include "ir/views.h"

#include <algorithm>

namespace fusile::ir {
namespace {

/// No axis is this long, so a bound or a step beyond it means only "all the way". Keeping such
/// literals out of expressions keeps their coefficients from overflowing.
constexpr int64_t kFar = int64_t{1} << 48;

bool is_at_least(const Expr& e, int64_t bound) {
  return e.is_constant() && e.constant_part() >= bound;
}

bool is_below(const Expr& e, int64_t bound) { return e.is_constant() && e.constant_part() < bound; }

/// The position that `bound` names on an axis: negative ones count from the end. One that lies
/// outside the axis stays outside it, on the same side.
Expr from_start(const Expr& bound, const Expr& extent) {
  if (is_at_least(bound, kFar)) return extent;
  if (is_below(bound, -kFar)) return -1;
  if (bound.is_constant()) return is_below(bound, 0) ? bound + extent : bound;
  // Each sign is clamped separately, so that no comparison overflows even at the limits of int64.
  const Expr ahead = sym::min(sym::max(bound, -1), extent);
  const Expr behind = sym::max(sym::min(bound, 0), -extent - 1);
  const Expr is_negative = -sym::max(sym::min(bound, 0), -1);
  return ahead + behind + is_negative * (extent + 1);
}

/// The positions `first + step * i` for `i` below `length`. If there are none, `first` is anything.
struct Run {
  Expr first, length, step;
};

Run run_of(Builder& b, const Slice& slice, const Expr& extent) {
  const bool backward = is_below(slice.step, 0);
  if (!backward)
    b.require(sym::less(0, slice.step),
              "the step is {}. Give a positive one, or a negative constant.", {slice.step});
  // Each bound is clamped only on the side where it could make the run leave the axis.
  Expr first = backward ? extent - 1 : 0, end = backward ? -1 : extent;
  if (slice.start) {
    const Expr start = from_start(*slice.start, extent);
    first = backward ? sym::min(start, first) : sym::max(start, first);
  }
  if (slice.stop) {
    const Expr stop = from_start(*slice.stop, extent);
    end = backward ? sym::max(stop, end) : sym::min(stop, end);
  }
  Expr span = backward ? first - end : end - first;
  if (span != extent) span = sym::max(span, 0);
  if (is_at_least(slice.step, kFar) || is_below(slice.step, -kFar))
    return {first, sym::min(span, 1), 1};
  return {first, sym::ceil_div(span, backward ? -slice.step : slice.step), slice.step};
}

/// A view that changes only axis `dim`, which gets this extent and reads at this position.
Value along(Builder& b, Value value, int dim, const Expr& extent, const Expr& position) {
  Shape shape = b.shape(value);
  if (extent == shape[dim] && position == axis(dim)) return value;
  std::vector<Expr> index = own_axes(b.rank(value));
  shape[dim] = extent;
  index[dim] = position;
  return b.view(value, shape, index);
}

/// A view without the axes `dims`, each of which is read at `position`.
Value without(Builder& b, Value value, const std::vector<int>& dims, const Expr& position) {
  const Shape from = b.shape(value);
  Shape shape;
  std::vector<Expr> index;
  for (int dim = 0; dim < std::ssize(from); ++dim) {
    const bool dropped = std::count(dims.begin(), dims.end(), dim) > 0;
    index.push_back(dropped ? position : axis(static_cast<int>(shape.size())));
    if (!dropped) shape.push_back(from[dim]);
  }
  return b.view(value, shape, index);
}

Expr padded_extent(Builder& b, const Expr& extent, const Expr& before, const Expr& after) {
  Expr total = before + extent + after;
  b.require(sym::at_most(0, total), "widths {} and {} crop more than the extent of {}. Crop less.",
            {before, after, extent});
  return total;
}

}  // namespace

std::vector<Expr> own_axes(int rank) {
  std::vector<Expr> index;
  for (int dim = 0; dim < rank; ++dim) index.emplace_back(axis(dim));
  return index;
}

Value permute(Builder& b, Value value, const std::vector<int>& dims) {
  const Shape from = b.shape(value);
  if (dims.size() != from.size())
    throw b.error("got the order {} for rank {}. Name each axis once.", dims, from.size());
  Shape shape;
  std::vector<Expr> index(from.size());
  for (const int dim : b.axes_among(b.rank(value), dims)) {
    index[dim] = axis(static_cast<int>(shape.size()));
    shape.push_back(from[dim]);
  }
  return b.view(value, shape, index);
}

Value expand(Builder& b, Value value, Shape shape) {
  const int rank = b.rank(value), added = static_cast<int>(shape.size()) - rank;
  if (added < 0)
    throw b.error("cannot expand rank {} to rank {}. Keep every axis.", rank, shape.size());
  std::vector<int> dims;
  for (int dim = 0; dim < rank; ++dim) dims.push_back(added + dim);
  return broadcast_in_dim(b, value, std::move(shape), dims);
}

Value broadcast_in_dim(Builder& b, Value value, Shape shape, const std::vector<int>& dims) {
  const Shape from = b.shape(value);
  if (dims.size() != from.size())
    throw b.error("got the positions {} for rank {}. Give one for each axis.", dims, from.size());
  std::vector<Expr> index;
  for (const int dim : b.axes_among(static_cast<int>(shape.size()), dims)) {
    const Expr& extent = from[index.size()];
    if (shape[dim] == -1) shape[dim] = extent;
    if (extent != 1)
      b.require(sym::equal(extent, shape[dim]),
                format("axis {} ", index.size()) +
                    "has extent {} and cannot become {}. Only an extent declared as 1 can grow.",
                {extent, shape[dim]});
    index.push_back(extent == 1 ? Expr(0) : axis(dim));
  }
  b.require_extents(shape);
  return b.view(value, shape, index);
}

Value unsqueeze(Builder& b, Value value, int dim) {
  dim = b.axis_among(b.rank(value) + 1, dim);
  Shape shape = b.shape(value);
  shape.insert(shape.begin() + dim, 1);
  std::vector<Expr> index = own_axes(b.rank(value) + 1);
  index.erase(index.begin() + dim);
  return b.view(value, shape, index);
}

Value squeeze(Builder& b, Value value, const std::vector<int>& dims) {
  const std::vector<int> axes = b.axes_among(b.rank(value), dims);
  const Shape shape = b.shape(value);
  for (const int dim : axes)
    b.require(sym::equal(shape[dim], 1),
              format("axis {} ", dim) + "has extent {}. Squeeze only axes of extent 1.",
              {shape[dim]});
  return without(b, value, axes, 0);
}

Value slice(Builder& b, Value value, int dim, const Slice& slice) {
  dim = b.axis_among(b.rank(value), dim);
  const Run run = run_of(b, slice, b.shape(value)[dim]);
  return along(b, value, dim, run.length, run.first + run.step * axis(dim));
}

Value slice_scatter(Builder& b, Value base, Value updates, int dim, const Slice& slice) {
  dim = b.axis_among(b.rank(base), dim);
  Shape shape = b.shape(base);
  const Run run = run_of(b, slice, shape[dim]);
  shape[dim] = run.length;
  std::vector<Expr> index = own_axes(b.rank(base));
  index[dim] = run.first + run.step * axis(dim);
  return b.scatter(base, b.broadcast(updates, shape), index);
}

Value narrow(Builder& b, Value value, int dim, const Expr& start, const Expr& length,
             const Expr& step) {
  dim = b.axis_among(b.rank(value), dim);
  const Expr extent = b.shape(value)[dim];
  b.require_extents({length});
  const auto require = [&](const sym::Cond& cond) {
    b.require(cond, "{} elements from {} in steps of {} leave an extent of {}. Stay inside it.",
              {length, start, step, extent});
  };
  if (step == 1) {
    require(sym::at_most(0, start));
    require(sym::at_most(start + length, extent));
  } else {
    const Expr any = sym::min(length, 1);  // an empty run may lie anywhere
    for (const Expr& end : {start, start + (length - 1) * step}) {
      require(sym::at_most(0, any * end));
      require(sym::at_most(any * (end + 1), extent));
    }
  }
  return along(b, value, dim, length, start + step * axis(dim));
}

Value select(Builder& b, Value value, int dim, const Expr& position) {
  dim = b.axis_among(b.rank(value), dim);
  const Expr extent = b.shape(value)[dim], at = from_start(position, extent);
  for (const sym::Cond& cond : {sym::at_most(0, at), sym::less(at, extent)})
    b.require(cond, "position {} is outside an extent of {}. Stay inside it.", {position, extent});
  return without(b, value, {dim}, at);
}

Value flip(Builder& b, Value value, const std::vector<int>& dims) {
  const Shape shape = b.shape(value);
  std::vector<Expr> index = own_axes(b.rank(value));
  for (const int dim : b.axes_among(b.rank(value), dims)) index[dim] = shape[dim] - 1 - axis(dim);
  return b.view(value, shape, index);
}

Value windows(Builder& b, Value value, int dim, const Expr& size, const Expr& step,
              const Expr& dilation) {
  const int rank = b.rank(value);
  dim = b.axis_among(rank, dim);
  Shape shape = b.shape(value);
  const Expr reach = (size - 1) * dilation + 1;
  b.require_extents({size});
  for (const Expr& distance : {step, dilation})
    b.require(sym::less(0, distance), "the step is {} and the dilation {}. Make both positive.",
              {step, dilation});
  b.require(sym::at_most(reach, shape[dim]),
            "a window spans {} elements, more than the extent of {}. Shrink it, or pad the axis.",
            {reach, shape[dim]});
  shape[dim] = (shape[dim] - reach) / step + 1;
  shape.push_back(size);
  std::vector<Expr> index = own_axes(rank);
  index[dim] = step * axis(dim) + dilation * axis(rank);
  return b.view(value, shape, index);
}

Value pad(Builder& b, Value value, int dim, const Expr& before, const Expr& after, Value fill) {
  dim = b.axis_among(b.rank(value), dim);
  Shape shape = b.shape(value);
  const Expr extent = shape[dim], total = padded_extent(b, extent, before, after);
  Expr leading = before, kept = extent;
  if (!is_at_least(before, 0) || !is_at_least(after, 0)) {
    const Expr cut_before = -sym::min(before, 0), cut_after = -sym::min(after, 0);
    leading = sym::min(sym::max(before, 0), total);
    kept = sym::max(extent - cut_before - cut_after, 0);
    value = along(b, value, dim, kept, cut_before + axis(dim));
  }
  fill = b.cast(fill, b.dtype(value));
  const auto margin = [&](const Expr& width) {
    shape[dim] = width;
    return full(b, shape, fill);
  };
  return b.concat({margin(leading), value, margin(total - leading - kept)}, dim);
}

Value pad_from_self(Builder& b, Value value, int dim, const Expr& before, const Expr& after,
                    Edge edge) {
  dim = b.axis_among(b.rank(value), dim);
  const Expr extent = b.shape(value)[dim], total = padded_extent(b, extent, before, after);
  const Expr last = extent - 1, at = axis(dim) - before;
  b.require(sym::less(0, extent), "an empty axis has nothing to pad with. Pad with a constant.");
  if (edge == Edge::Circular) return along(b, value, dim, total, at % extent);
  if (edge == Edge::Replicate) return along(b, value, dim, total, sym::min(sym::max(at, 0), last));
  for (const Expr& width : {before, after})
    b.require(sym::less(width, extent), "cannot reflect {} elements of {}. Pad by less than that.",
              {width, extent});
  return along(b, value, dim, total, sym::min(sym::max(at, -at), 2 * last - at));
}

Value full(Builder& b, const Shape& shape, Value fill) {
  if (b.rank(fill) != 0) throw b.error("the fill has rank {}. Give a scalar.", b.rank(fill));
  b.require_extents(shape);
  return b.broadcast(fill, shape);
}

Value iota(Builder& b, const Expr& length, const Expr& start, const Expr& step) {
  return b.index({length}, start + step * axis(0));
}

}  // namespace fusile::ir
