// Prints index arithmetic as source text. Launch-invariant terms become parameters that the host
// computes.
#pragma once

#include "sym/facts.h"

namespace fusile::kernel {

/// The integer parameters of a kernel, which generated code calls n0, n1 and so on.
class Sizes {
 public:
  /// A literal for a constant, or else the name of a parameter. `size` must not vary.
  std::string name(const sym::Expr& size);
  const std::vector<sym::Expr>& all() const { return sizes_; }

 private:
  std::vector<sym::Expr> sizes_;
};

/// Prints C++. A target overrides how symbols and divisions are spelt.
class IndexPrinter {
 public:
  IndexPrinter(Sizes& sizes, const sym::Facts& facts) : sizes_(sizes), facts_(facts) {}
  virtual ~IndexPrinter() = default;

  /// The text is not parenthesised; see `operand`.
  std::string operator()(const sym::Expr& index);
  std::string operator()(const sym::Cond& cond);
  /// The same, in parentheses unless it is a single word.
  std::string operand(const sym::Expr& index);

 protected:
  /// Loop variable 3 is `j3`, since `i8` is a type; the value of instruction 3 is `v3`.
  virtual std::string symbol(sym::Symbol symbol);
  /// `/` and `%` where the facts show that truncation is right, and otherwise calls of
  /// `floor_div`, `floor_mod`, `index_min` and `index_max`.
  virtual std::string atom(const sym::AtomNode& atom);

  Sizes& sizes_;
  const sym::Facts& facts_;
};

}  // namespace fusile::kernel
