#include "ir/composites/reductions.h"

#include <algorithm>

#include "ir/composites/tensor.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

/// Reinserts the reduced axes `dims`, with extent 1.
Tensor restore_axes(Tensor reduced, const std::vector<int>& dims) {
  Builder& b = *reduced.b;
  std::vector<int> axes = b.axes_among(reduced.rank() + static_cast<int>(dims.size()), dims);
  std::sort(axes.begin(), axes.end());
  for (const int dim : axes) reduced.value = unsqueeze(b, reduced.value, dim);
  return reduced;
}

Tensor fold(Op combiner, Tensor x, const std::vector<int>& dims, bool keepdim = false) {
  const Tensor reduced(*x.b, x.b->reduce(combiner, x.value, dims));
  return keepdim ? restore_axes(reduced, dims) : reduced;
}

Tensor less_its_max(Builder& b, Value value, int dim) {
  const Tensor x = Tensor(b, value).wide_float();
  return x - fold(Op::Max, x, {dim}, true);
}

Value position_of_extreme(Builder& b, Op extreme, Value value, int dim, bool keepdim) {
  dim = b.axis_among(b.rank(value), dim);
  const Shape shape = b.shape(value);
  b.require(sym::less(0, shape[dim]),
            format("axis {} is empty, so it has no extreme. Give it an element.", dim));
  const Tensor x = Tensor(b, value).wide();
  // The extreme is NaN if any element is, and then equals none of them.
  Tensor matches = eq(x, fold(extreme, x, {dim}, true));
  if (is_float(x.dtype())) matches = matches | ne(x, x);
  const Tensor beyond(b, b.constant(identity(Op::Min, DType::I64)));
  const Tensor candidates = where(matches, positions(b, shape, axis(dim)), beyond);
  return fold(Op::Min, candidates, {dim}, keepdim).value;
}

}  // namespace

Value reduce(Builder& b, Op combiner, Value value, const std::vector<int>& dims, bool keepdim) {
  return fold(combiner, {b, value}, dims, keepdim).value;
}

Value mean(Builder& b, Value value, const std::vector<int>& dims, bool keepdim) {
  const Tensor x = Tensor(b, value).wide_float(), sum = fold(Op::Add, x, dims, keepdim);
  return (sum / x.count(dims)).like(value);
}

std::pair<Value, Value> var_mean(Builder& b, Value value, const std::vector<int>& dims,
                                 double correction, bool keepdim) {
  const Tensor x = Tensor(b, value).wide_float();
  const Tensor centre(b, mean(b, x.value, dims)), kept_centre = restore_axes(centre, dims);
  const Tensor deviation = x - kept_centre;
  const Tensor squares = fold(Op::Add, deviation * deviation, dims, keepdim);
  Tensor divisor = x.count(dims);
  if (correction != 0) divisor = map(Op::Max, {divisor - correction, 0});
  return {(squares / divisor).like(value), (keepdim ? kept_centre : centre).like(value)};
}

Value softmax(Builder& b, Value value, int dim) {
  const Tensor weights = map(Op::Exp, {less_its_max(b, value, dim)});
  const Tensor scale = 1 / fold(Op::Add, weights, {dim});
  return (weights * restore_axes(scale, {dim})).like(value);
}

Value log_softmax(Builder& b, Value value, int dim) {
  const Tensor shifted = less_its_max(b, value, dim);
  const Tensor total = map(Op::Log, {fold(Op::Add, map(Op::Exp, {shifted}), {dim})});
  return (shifted - restore_axes(total, {dim})).like(value);
}

Value argmax(Builder& b, Value value, int dim, bool keepdim) {
  return position_of_extreme(b, Op::Max, value, dim, keepdim);
}

Value argmin(Builder& b, Value value, int dim, bool keepdim) {
  return position_of_extreme(b, Op::Min, value, dim, keepdim);
}

}  // namespace fusile::ir
