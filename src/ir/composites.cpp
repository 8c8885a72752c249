#include "ir/composites.h"

#include <algorithm>

#include "ir/views.h"

namespace fusile::ir {
namespace {

Value widen(Builder& b, Value value) { return b.cast(value, arithmetic_type(b.dtype(value))); }

Value widen_float(Builder& b, Value value) {
  if (!is_float(b.dtype(value)))
    throw b.error("expected floats, but got {}. Cast the operand.", b.dtype(value));
  return widen(b, value);
}

/// A constant of the type of `model`.
Value like(Builder& b, Value model, double number) {
  return b.constant(Literal::of(b.dtype(model), number));
}

/// Gives `reduced` back the axes `dims` that it lost, with extent 1.
Value restore_axes(Builder& b, Value reduced, const std::vector<int>& dims) {
  std::vector<int> axes = b.axes_among(b.rank(reduced) + static_cast<int>(dims.size()), dims);
  std::sort(axes.begin(), axes.end());
  for (const int dim : axes) reduced = unsqueeze(b, reduced, dim);
  return reduced;
}

/// How many elements a reduction of `value` combines, in its type.
Value count_of(Builder& b, Value value, const std::vector<int>& dims) {
  Expr count = 1;
  for (const int dim : b.axes_among(b.rank(value), dims)) count = count * b[value].shape[dim];
  return b.cast(b.index({}, count), b.dtype(value));
}

Value less_its_max(Builder& b, Value value, int dim) {
  const Value x = widen_float(b, value);
  return b.map(Op::Sub, {x, reduce(b, Op::Max, x, {dim}, true)});
}

Value position_of_extreme(Builder& b, Op extreme, Value value, int dim, bool keepdim) {
  dim = b.axis_among(b.rank(value), dim);
  const Shape shape = b.shape(value);
  b.require(sym::less(0, shape[dim]),
            format("axis {} is empty, so it has no extreme. Give it an element.", dim));
  const Value x = widen(b, value);
  // The extreme is NaN if any element is, and then equals none of them.
  Value matches = b.map(Op::Eq, {x, reduce(b, extreme, x, {dim}, true)});
  if (is_float(b.dtype(x))) matches = b.map(Op::BitOr, {matches, b.map(Op::Ne, {x, x})});
  const Value beyond = b.constant(identity(Op::Min, DType::I64));
  const Value positions = b.map(Op::Where, {matches, b.index(shape, axis(dim)), beyond});
  return reduce(b, Op::Min, positions, {dim}, keepdim);
}

/// Whether `rest`, left by a truncating division by `y`, is on the other side of zero from it.
Value opposes(Builder& b, Value rest, Value y) {
  const Value zero = like(b, y, 0);
  const Value differ = b.map(Op::BitXor, {b.map(Op::Lt, {rest, zero}), b.map(Op::Lt, {y, zero})});
  return b.map(Op::BitAnd, {b.map(Op::Ne, {rest, zero}), differ});
}

void check_same_type(const Builder& b, Value x, Value y) {
  if (b.dtype(x) != b.dtype(y))
    throw b.error("got both {} and {}. Cast the operands to one type.", b.dtype(x), b.dtype(y));
}

}  // namespace

Value reduce(Builder& b, Op combiner, Value value, const std::vector<int>& dims, bool keepdim) {
  const Value reduced = b.reduce(combiner, value, dims);
  return keepdim ? restore_axes(b, reduced, dims) : reduced;
}

Value mean(Builder& b, Value value, const std::vector<int>& dims, bool keepdim) {
  const Value x = widen_float(b, value);
  const Value sum = reduce(b, Op::Add, x, dims, keepdim);
  return b.cast(b.map(Op::Div, {sum, count_of(b, x, dims)}), b.dtype(value));
}

std::pair<Value, Value> var_mean(Builder& b, Value value, const std::vector<int>& dims,
                                 double correction, bool keepdim) {
  const Value x = widen_float(b, value);
  const Value centre = mean(b, x, dims), kept_centre = restore_axes(b, centre, dims);
  const Value deviation = b.map(Op::Sub, {x, kept_centre});
  const Value squares = reduce(b, Op::Add, b.map(Op::Mul, {deviation, deviation}), dims, keepdim);
  Value divisor = count_of(b, x, dims);
  if (correction != 0)
    divisor = b.map(Op::Max, {b.map(Op::Sub, {divisor, like(b, x, correction)}), like(b, x, 0)});
  return {b.cast(b.map(Op::Div, {squares, divisor}), b.dtype(value)),
          b.cast(keepdim ? kept_centre : centre, b.dtype(value))};
}

Value softmax(Builder& b, Value value, int dim) {
  const Value weights = b.map(Op::Exp, {less_its_max(b, value, dim)});
  const Value scale = b.map(Op::Div, {like(b, weights, 1), b.reduce(Op::Add, weights, {dim})});
  return b.cast(b.map(Op::Mul, {weights, unsqueeze(b, scale, dim)}), b.dtype(value));
}

Value log_softmax(Builder& b, Value value, int dim) {
  const Value shifted = less_its_max(b, value, dim);
  const Value total = b.map(Op::Log, {b.reduce(Op::Add, b.map(Op::Exp, {shifted}), {dim})});
  return b.cast(b.map(Op::Sub, {shifted, unsqueeze(b, total, dim)}), b.dtype(value));
}

Value argmax(Builder& b, Value value, int dim, bool keepdim) {
  return position_of_extreme(b, Op::Max, value, dim, keepdim);
}

Value argmin(Builder& b, Value value, int dim, bool keepdim) {
  return position_of_extreme(b, Op::Min, value, dim, keepdim);
}

Value sigmoid(Builder& b, Value value) {
  const Value x = widen_float(b, value), one = like(b, x, 1);
  const Value divisor = b.map(Op::Add, {one, b.map(Op::Exp, {b.map(Op::Neg, {x})})});
  return b.cast(b.map(Op::Div, {one, divisor}), b.dtype(value));
}

Value floor_divide(Builder& b, Value x, Value y) {
  check_same_type(b, x, y);
  const DType type = b.dtype(x);
  x = widen(b, x);
  y = widen(b, y);
  const Value quotient = b.map(Op::Div, {x, y});
  const Value rest =
      is_float(type) ? b.map(Op::Rem, {x, y}) : b.map(Op::Sub, {x, b.map(Op::Mul, {quotient, y})});
  const Value excess = b.cast(opposes(b, rest, y), b.dtype(x));
  if (!is_float(type)) return b.map(Op::Sub, {quotient, excess});

  // The floor of the rounded quotient can be one too high, as for 1 // 0.1. Dividing out an exact
  // multiple of y lands within rounding of the right integer.
  const Value near = b.map(Op::Sub, {b.map(Op::Div, {b.map(Op::Sub, {x, rest}), y}), excess});
  const Value below = b.map(Op::Floor, {near});
  const Value is_high = b.map(Op::Lt, {like(b, x, 0.5), b.map(Op::Sub, {near, below})});
  const Value whole = b.map(Op::Add, {below, b.cast(is_high, b.dtype(x))});
  const Value by_zero = b.map(Op::Eq, {y, like(b, y, 0)});
  return b.cast(b.map(Op::Where, {by_zero, quotient, b.map(Op::Copysign, {whole, quotient})}),
                type);
}

Value remainder(Builder& b, Value x, Value y) {
  check_same_type(b, x, y);
  const Value divisor = widen(b, y), rest = b.map(Op::Rem, {widen(b, x), divisor});
  const Value moved = b.map(Op::Add, {rest, divisor});
  return b.cast(b.map(Op::Where, {opposes(b, rest, divisor), moved, rest}), b.dtype(x));
}

}  // namespace fusile::ir
