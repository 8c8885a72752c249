#include "ir/random.h"

#include <cmath>
#include <numbers>

#include "ir/layout.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

/// The bits of a float's significand: how many random bits it holds evenly in [0, 1).
int precision_of(DType type) {
  int bits = 1;
  while (Literal::of(type, 1 - std::ldexp(1.0, -bits - 1)).real() < 1) ++bits;
  return bits;
}

/// Successive independent draws for every element of a shape.
class Stream {
 public:
  Stream(Builder& b, const Shape& shape, DType type, Value seed, Value offset) : b_(b) {
    if (!is_float(type)) throw b.error("random numbers are floats, not {}. Cast them.", type);
    for (const Value scalar : {seed, offset}) {
      if (b.rank(scalar) != 0 || !is_integer(b.dtype(scalar)))
        throw b.error("the seed or offset is {} of rank {}. Give integer scalars.", b.dtype(scalar),
                      b.rank(scalar));
    }
    key_ = b.map(Op::Philox, {low(seed), high(seed), high(offset)});
    offset_ = low(offset);
    const Expr position = offset_of(own_axes(static_cast<int>(shape.size())), dense_strides(shape));
    position_ = low(b.index(shape, position));
    // The counter is 32 bits wide, so the keys change each time it wraps (a lap). `laps` is decided
    // by a guard, so the 64-bit division is gone unless the tensor is that large.
    constexpr int64_t kLap = int64_t{1} << 32;
    const Expr laps = sym::min(sym::max(sym::product(shape) - kLap, 0), 1);
    lap_ = low(b.index(shape, laps * (position / kLap) * kMaxDraws));
  }

  /// Evenly spread over the multiples of 2^-bits in [0, 1), as float32 or float64.
  Value fraction(DType type, int bits) {
    const int first = std::min(bits, 31);
    const Value mask = b_.constant(Literal::of_integer(DType::I32, (int64_t{1} << first) - 1));
    Value sum = b_.cast(b_.map(Op::BitAnd, {word(), mask}), type);
    if (bits > first) sum = b_.map(Op::Add, {sum, fraction(type, bits - first)});
    return b_.map(Op::Mul, {sum, b_.constant(Literal::of(type, std::ldexp(1.0, -first)))});
  }

 private:
  static constexpr int kMaxDraws = 4;  // a float64 normal takes two fractions of two words

  Value low(Value integer) { return b_.cast(integer, DType::I32); }
  Value high(Value integer) {
    const Value shift = b_.constant(Literal::of_integer(DType::I64, 32));
    return low(b_.map(Op::Shr, {b_.cast(integer, DType::I64), shift}));
  }
  Value word() {
    const Value key =
        b_.map(Op::Add, {key_, b_.constant(Literal::of_integer(DType::I32, draws_++))});
    return b_.map(Op::Philox, {b_.map(Op::Add, {key, lap_}), position_, offset_});
  }

  Builder& b_;
  Value key_, offset_, position_, lap_;
  int draws_ = 0;
};

}  // namespace

Value uniform(Builder& b, const Shape& shape, DType dtype, Value seed, Value offset) {
  Stream stream(b, shape, dtype, seed, offset);
  return b.cast(stream.fraction(arithmetic_type(dtype), precision_of(dtype)), dtype);
}

// The Box-Muller transform.
Value normal(Builder& b, const Shape& shape, DType dtype, Value seed, Value offset) {
  Stream stream(b, shape, dtype, seed, offset);
  const DType type = arithmetic_type(dtype);
  const auto number = [&](double value) { return b.constant(Literal::of(type, value)); };
  const Value above_zero = b.map(Op::Sub, {number(1), stream.fraction(type, precision_of(type))});
  const Value radius =
      b.map(Op::Sqrt, {b.map(Op::Mul, {number(-2), b.map(Op::Log, {above_zero})})});
  const Value turn = stream.fraction(type, precision_of(type));
  const Value angle = b.map(Op::Mul, {turn, number(2 * std::numbers::pi)});
  return b.cast(b.map(Op::Mul, {radius, b.map(Op::Cos, {angle})}), dtype);
}

}  // namespace fusile::ir
