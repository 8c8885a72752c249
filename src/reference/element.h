// A number, and its slack: how far from it an answer may lie and still be right.
//
// Most ops have one right answer. Math functions are allowed a few ulp, and sums may be taken in
// any order. The effect of that on later ops is tracked here, so no tolerance has to be guessed.
#pragma once

#include <limits>
#include <span>

#include "ir/literal.h"

namespace fusile::reference {

/// The slack of an element that rounding can decide either way, such as `exp(x) < y` at a tie.
inline constexpr double kUnknown = std::numeric_limits<double>::infinity();

struct Element {
  ir::Literal value;
  double slack = 0;

  bool is_unknown() const { return slack == kUnknown; }
  /// All NaNs count as equal. Zeros of opposite sign differ, but by the smallest possible distance.
  bool admits(const ir::Literal& answer) const;
};

/// The gap between 1 and the next number of a float type.
double epsilon(ir::DType type);

Element apply(ir::Op op, ir::DType result, std::span<const Element> operands);

/// Combines elements by Add, Mul, Min or Max, allowing for every order of doing so.
class Accumulator {
 public:
  Accumulator(ir::Op combiner, ir::DType type);

  void add(const Element& element);
  /// For a sum. A product of floats may or may not be rounded first.
  void add_product(const Element& a, const Element& b);
  /// The same for `count` finite products, given their sum and those of their magnitudes and
  /// slacks.
  void add_products(int64_t count, double sum, double magnitudes, double slack);
  Element result() const;

 private:
  bool rounds() const;
  void add_term(long double term, long double slack);
  void add_factor(long double factor, long double slack);

  ir::Op combiner_;
  Element running_;  // the result, where no rounding is involved
  int64_t count_ = 0;
  long double total_;      // the sum or product
  long double reach_;      // the same for the finite magnitudes, each plus its slack
  long double slack_ = 0;  // of the terms together
  long double largest_ = 1, smallest_ = 1;  // bounds on any partial product
};

}  // namespace fusile::reference
