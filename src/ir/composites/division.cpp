#include "ir/composites/division.h"

#include <bit>

#include "ir/composites/tensor.h"

namespace fusile::ir {
namespace {

/// Whether `rest`, the remainder of a truncating division by `y`, is nonzero and differs from `y`
/// in sign.
Tensor opposes(Tensor rest, Tensor y) { return ne(rest, 0) & ((rest < 0) ^ (y < 0)); }

std::pair<Tensor, Tensor> wide_operands(Builder& b, Value x, Value y) {
  if (b.dtype(x) != b.dtype(y))
    throw b.error("got both {} and {}. Cast the operands to one type.", b.dtype(x), b.dtype(y));
  return {Tensor(b, x).wide(), Tensor(b, y).wide()};
}

/// The n of an integer constant 2^n. Dividing by that is a shift, which is how packed weights are
/// often read.
std::optional<int> exponent_of(const Builder& b, Value divisor) {
  const Node& node = b.graph()[divisor];
  if (node.kind != Kind::Constant || !is_integer(node.dtype) || node.literal.real() <= 0) return {};
  if (!std::has_single_bit(node.literal.bits)) return std::nullopt;
  return std::countr_zero(node.literal.bits);
}

}  // namespace

Value floor_divide(Builder& b, Value dividend, Value divisor) {
  const auto [x, y] = wide_operands(b, dividend, divisor);
  if (const std::optional<int> n = exponent_of(b, divisor))
    return b.map(Op::Shr, {dividend, b.constant(Literal::of_integer(x.dtype(), *n))});
  const Tensor quotient = x / y;
  const Tensor rest = is_float(x.dtype()) ? map(Op::Rem, {x, y}) : x - quotient * y;
  const Tensor excess = opposes(rest, y).to(x.dtype());
  if (!is_float(x.dtype())) return (quotient - excess).value;

  // The floor of the rounded quotient can be one too high, as for 1 // 0.1. Dividing out an exact
  // multiple of y lands within rounding of the right integer.
  const Tensor near = (x - rest) / y - excess, below = map(Op::Floor, {near});
  const Tensor whole = below + (0.5 < near - below).to(x.dtype());
  const Tensor by_zero = eq(y, 0);
  return where(by_zero, quotient, map(Op::Copysign, {whole, quotient})).like(dividend);
}

Value remainder(Builder& b, Value dividend, Value divisor) {
  const auto [x, y] = wide_operands(b, dividend, divisor);
  if (exponent_of(b, divisor)) return (x & (y - 1)).value;
  const Tensor rest = map(Op::Rem, {x, y}), moved = rest + y;
  return where(opposes(rest, y), moved, rest).like(dividend);
}

}  // namespace fusile::ir
