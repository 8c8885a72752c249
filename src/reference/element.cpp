#include "reference/element.h"

#include <algorithm>
#include <cmath>

#include "reference/exact.h"
#include "reference/reals.h"

namespace fusile::reference {
namespace {

using ir::DType;
using ir::Literal;
using ir::Op;

/// The distance between -0 and +0.
constexpr double kSignOfZero = std::numeric_limits<double>::denorm_min();

double distance(const Literal& a, const Literal& b) {
  if (a == b) return 0;
  if (!is_float(a.dtype)) return kUnknown;
  const double x = real_of(a), y = real_of(b);
  if (std::isnan(x) && std::isnan(y)) return 0;
  if (!std::isfinite(x) || !std::isfinite(y)) return kUnknown;
  return std::max(std::fabs(x - y), kSignOfZero);
}

double least_positive(DType type) { return real_of({type, 1}); }
double largest_finite(DType type) { return real_of({type, literal_of(type, HUGE_VAL).bits - 1}); }

/// What a math function may be off by: its 4 ulp, and as much for the C library's own error.
double approximation_error(const Literal& value) {
  constexpr double kUlps = 8;
  const double size = std::fabs(real_of(value));
  if (!std::isfinite(size)) return 0;
  return kUlps * std::max(size * epsilon(value.dtype), least_positive(value.dtype));
}

bool fits(double value, DType integer) {
  const double whole = std::trunc(value);
  return whole >= identity(Op::Max, integer).real() &&
         whole < identity(Op::Min, integer).real() + 1;
}

/// The slack that the op itself adds for these exact operands, where its result is not fully
/// specified.
double freedom(Op op, const Literal& result, std::span<const Literal> x) {
  if (!is_float(x.back().dtype)) return 0;
  const double first = real_of(x.front()), last = real_of(x.back());
  if (op == Op::Bitcast || op == Op::Signbit || op == Op::Copysign)
    return std::isnan(last) ? kUnknown : 0;
  if (op == Op::Cast) return is_integer(result.dtype) && !fits(last, result.dtype) ? kUnknown : 0;
  if (op == Op::Min || op == Op::Max) return first == last ? distance(x[0], x[1]) : 0;
  return is_float(result.dtype) && !is_exact(op) ? approximation_error(result) : 0;
}

/// The values within an element's slack at which a monotonic op, or one that turns at zero, reaches
/// its extremes.
struct Samples {
  std::array<Literal, 4> values;
  int count = 1;
};

Samples samples_of(const Element& element) {
  if (element.slack == 0) return {{element.value}};
  const DType type = element.value.dtype;
  const double middle = real_of(element.value);
  return {{literal_of(type, middle - element.slack), literal_of(type, middle + element.slack),
           literal_of(type, -0.0), literal_of(type, 0.0)},
          std::fabs(middle) <= element.slack ? 4 : 2};
}

/// Of `tan` or `lgamma`. For the first it is exact only near a pole.
double distance_to_pole(Op op, double x) {
  return std::fabs(op == Op::Tan ? std::cos(x) : x - std::min(std::round(x), 0.0));
}

/// How far `result` moves when the operands move within their slack.
double spread(Op op, const Literal& result, std::span<const Element> operands) {
  const Element &a = operands.front(), &b = operands.back();
  if (op == Op::Rem || op == Op::Bitcast) return kUnknown;
  if (op == Op::Sin || op == Op::Cos)
    return a.slack + approximation_error(literal_of(result.dtype, 1));
  if (op == Op::Eq || op == Op::Ne)
    return std::fabs(real_of(a.value) - real_of(b.value)) <= a.slack + b.slack ? kUnknown : 0;
  // The samples must not step over a pole, and these functions turn between their poles.
  if ((op == Op::Tan || op == Op::Lgamma) &&
      (a.slack > 0.01 || distance_to_pole(op, real_of(a.value)) <= a.slack)) {
    return kUnknown;
  }
  // A negative base gives NaN at the samples, but not at an integer between them.
  if (op == Op::Pow && b.slack > 0 && std::signbit(real_of(a.value)) &&
      std::fabs(std::remainder(real_of(b.value), 1)) <= b.slack) {
    return kUnknown;
  }

  std::array<Samples, 3> samples;
  int combinations = 1;
  for (size_t i = 0; i < operands.size(); ++i) {
    samples[i] = samples_of(operands[i]);
    combinations *= samples[i].count;
  }
  double furthest = 0;
  for (int combination = 0; combination < combinations; ++combination) {
    std::array<Literal, 3> chosen;
    for (int i = 0, rest = combination; i < std::ssize(operands); rest /= samples[i++].count)
      chosen[i] = samples[i].values[rest % samples[i].count];
    const std::span<const Literal> x(chosen.data(), operands.size());
    const Literal moved = compute(op, result.dtype, x);
    furthest = std::max(furthest, distance(result, moved) + freedom(op, moved, x));
  }
  return furthest;
}

}  // namespace

bool Element::admits(const Literal& answer) const { return distance(value, answer) <= slack; }

double epsilon(DType type) { return real_of({type, literal_of(type, 1).bits + 1}) - 1; }

Element apply(Op op, DType result, std::span<const Element> operands) {
  if (op == Op::Where && operands[0].slack == 0) return operands[operands[0].value.bits ? 1 : 2];
  std::array<Literal, 3> values;
  double most_slack = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    values[i] = operands[i].value;
    most_slack = std::max(most_slack, operands[i].slack);
  }
  const std::span<const Literal> x(values.data(), operands.size());
  if (most_slack == kUnknown && is_integer(result)) return {{result}, kUnknown};  // do not divide
  const Literal value = compute(op, result, x);
  if (most_slack == kUnknown) return {value, kUnknown};
  return {value, std::max(freedom(op, value, x), most_slack > 0 ? spread(op, value, operands) : 0)};
}

Accumulator::Accumulator(Op combiner, DType type)
    : combiner_(combiner),
      running_{identity(combiner, type)},
      total_(combiner == Op::Mul ? 1 : 0),
      reach_(total_) {}

bool Accumulator::rounds() const {
  return is_float(running_.value.dtype) && (combiner_ == Op::Add || combiner_ == Op::Mul);
}

void Accumulator::add(const Element& element) {
  if (!rounds()) {
    running_ = apply(combiner_, running_.value.dtype, std::array{running_, element});
  } else if (combiner_ == Op::Add) {
    add_term(real_of(element.value), element.slack);
  } else {
    add_factor(real_of(element.value), element.slack);
  }
}

void Accumulator::add_product(const Element& a, const Element& b) {
  if (!rounds()) {
    const DType type = running_.value.dtype;
    const std::array wide{apply(Op::Cast, type, {&a, 1}), apply(Op::Cast, type, {&b, 1})};
    return add(apply(Op::Mul, type, wide));
  }
  const long double x = real_of(a.value), y = real_of(b.value);
  long double slack = 0;
  if (a.slack > 0) slack += a.slack * (std::fabs(y) + b.slack);
  if (b.slack > 0) slack += b.slack * std::fabs(x);
  add_term(x * y, slack + least_positive(running_.value.dtype));  // it may underflow
}

void Accumulator::add_products(int64_t count, double sum, double magnitudes, double slack) {
  const double with_underflow =
      slack + static_cast<double>(count) * least_positive(running_.value.dtype);
  count_ += count;
  total_ += sum;
  slack_ += with_underflow;
  reach_ += magnitudes + with_underflow;
}

void Accumulator::add_term(long double term, long double slack) {
  ++count_;
  total_ += term;
  slack_ += slack;
  if (std::isfinite(term)) reach_ += std::fabs(term) + slack;
}

void Accumulator::add_factor(long double factor, long double slack) {
  ++count_;
  total_ *= factor;
  slack_ += slack;
  if (!std::isfinite(factor) || (factor == 0 && slack == 0)) return;
  const long double size = std::fabs(factor);
  reach_ *= size + slack;
  largest_ *= std::max(size + slack, 1.0L);
  smallest_ *= std::clamp(size - slack, 0.0L, 1.0L);
}

Element Accumulator::result() const {
  if (!rounds() || count_ == 0) return running_;
  const DType type = running_.value.dtype;
  const Literal value = literal_of(type, static_cast<double>(total_));
  // Some orders would overflow or underflow on the way, and others not.
  const bool leaves_range = std::max(reach_, largest_) > largest_finite(type) / 2 ||
                            smallest_ < least_positive(type) / epsilon(type);
  if (leaves_range || !std::isfinite(slack_)) return {value, kUnknown};
  if (!std::isfinite(total_) || (combiner_ == Op::Mul && total_ == 0)) return {value};
  const auto count = static_cast<double>(count_);
  if (combiner_ == Op::Mul)
    return {value, static_cast<double>(reach_ * (1 + count * epsilon(type)) - std::fabs(total_))};
  // A blocked sum of n terms rounds far fewer than n times in a row.
  const double roundings = std::min(count, 32 + std::sqrt(count));
  return {value, static_cast<double>(slack_ + roundings * epsilon(type) * reach_) + kSignOfZero};
}

}  // namespace fusile::reference
