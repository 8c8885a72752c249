#include "ir/composites/activations.h"

#include <numbers>

#include "ir/composites/tensor.h"

namespace fusile::ir {
namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
constexpr double kNormalPeak = 0.3989422804014327;  // 1 / sqrt(2 * pi)

// GELU's approximation is x * (1 + tanh(u)) / 2 with u = sqrt(2 / pi) * (x + 0.044715 * x^3).
// That equals x * sigmoid(2 * u), which is cheaper; these are the coefficients of 2 * u.
constexpr double kLinear = 4 * kNormalPeak;
constexpr double kCubic = kLinear * 0.044715;

Tensor logistic(Tensor x) { return 1 / (1 + map(Op::Exp, {-x})); }

Tensor normal_cdf(Tensor x) { return (map(Op::Erf, {x * kSqrtHalf}) + 1) * 0.5; }

/// `x` for x >= 0, and `alpha * (exp(exponent) - 1)` otherwise.
Tensor exponential_below_zero(Tensor x, Tensor exponent, double alpha) {
  const Tensor below = map(Op::Expm1, {exponent}) * alpha;
  return where(x < 0, below, x);
}

}  // namespace

Value relu(Builder& b, Value value) {
  const Tensor x(b, value);
  return where(x < 0, 0, x).value;
}

Value leaky_relu(Builder& b, Value value, Value slope) {
  const Tensor x = Tensor(b, value).wide();
  const Tensor below = x * Tensor(b, b.broadcast(x.parameter(slope, "slope").value, x.shape()));
  return where(x < 0, below, x).like(value);
}

Value elu(Builder& b, Value value, double alpha) {
  const Tensor x = Tensor(b, value).wide_float();
  return exponential_below_zero(x, x, alpha).like(value);
}

Value celu(Builder& b, Value value, double alpha) {
  if (alpha == 0) throw b.error("alpha is 0, and the operand is divided by it. Give another.");
  const Tensor x = Tensor(b, value).wide_float();
  return exponential_below_zero(x, x / alpha, alpha).like(value);
}

Value selu(Builder& b, Value value, double alpha, double scale) {
  const Tensor x = Tensor(b, value).wide_float();
  return (exponential_below_zero(x, x, alpha) * scale).like(value);
}

Value sigmoid(Builder& b, Value value) {
  return logistic(Tensor(b, value).wide_float()).like(value);
}

Value silu(Builder& b, Value value) {
  const Tensor x = Tensor(b, value).wide_float();
  return (x / (map(Op::Exp, {-x}) + 1)).like(value);
}

Value gelu(Builder& b, Value value, bool approximate) {
  const Tensor x = Tensor(b, value).wide_float();
  if (!approximate) return (x * normal_cdf(x)).like(value);
  const Tensor exponent = x * map(Op::Fma, {x * x, -kCubic, -kLinear});
  return (x / (map(Op::Exp, {exponent}) + 1)).like(value);
}

Value softplus(Builder& b, Value value) {
  const Tensor x = Tensor(b, value).wide_float();
  const Tensor bend = map(Op::Log1p, {map(Op::Exp, {-map(Op::Abs, {x})})});
  return (map(Op::Max, {x, 0}) + bend).like(value);
}

Value mish(Builder& b, Value value) {
  const Tensor x = Tensor(b, value).wide_float();
  return (x * map(Op::Tanh, {Tensor(b, softplus(b, x.value))})).like(value);
}

Value hardsigmoid(Builder& b, Value value, double slope, double offset) {
  const Tensor line = Tensor(b, value).wide_float() * slope + offset;
  return map(Op::Min, {map(Op::Max, {line, 0}), 1}).like(value);
}

Value hardswish(Builder& b, Value value) {
  const Tensor x = Tensor(b, value).wide_float();
  return (x * Tensor(b, hardsigmoid(b, x.value))).like(value);
}

Value silu_backward(Builder& b, Value grad, Value value) {
  const Tensor x = Tensor(b, value).wide_float(), gate = logistic(x);
  const Tensor gated = x.parameter(grad, "gradient") * gate;
  return (gated * (x * (1 - gate) + 1)).like(value);
}

Value gelu_backward(Builder& b, Value grad, Value value, bool approximate) {
  // The function is x * gate(x), so its derivative is gate + x * slope.
  const Tensor x = Tensor(b, value).wide_float(), square = x * x;
  const Tensor gate =
      approximate ? logistic(x * map(Op::Fma, {square, kCubic, kLinear})) : normal_cdf(x);
  const Tensor slope = approximate ? gate * (1 - gate) * map(Op::Fma, {square, 3 * kCubic, kLinear})
                                   : map(Op::Exp, {square * -0.5}) * kNormalPeak;
  const Tensor derivative = gate + x * slope;
  return (x.parameter(grad, "gradient") * derivative).like(value);
}

}  // namespace fusile::ir
