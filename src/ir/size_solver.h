// Settles a graph's sizes for one plan: which extents are equal, which are constants, and how
// the arguments lie in memory.
#pragma once

#include <set>

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::ir {

class SizeSolver {
 public:
  /// Raises an Error if the call breaks a requirement.
  SizeSolver(const Graph& graph, sym::Oracle& oracle);

  /// Equates the extents of outputs whose shapes are unrelated but equal in this call, so that they
  /// can share a kernel.
  void tie_like_outputs();

  /// Pins short innermost extents, such as a head size, other than those that are `changing`.
  /// Returns the call's symbols that it has pinned.
  std::vector<int> pin_short_extents(int64_t limit, const std::set<int>& changing);

  /// Where the seams of a concat along a last axis fall between a few equal parts of it, as those
  /// of a rotary embedding do, writes its pieces as multiples of one size. That size becomes a
  /// constant if it is less than `vector`.
  void tie_seams(int most_parts, int vector);

  /// `e` in the plan's own symbols, with no min or max of sizes left.
  Expr operator()(const Expr& e);
  std::vector<Expr> operator()(const std::vector<Expr>& list);

  /// An argument's strides, written in terms of its extents wherever it is dense.
  std::vector<Expr> strides(const Argument& argument);

 private:
  Expr substituted(const Expr& e);
  void bind(sym::Symbol symbol, const Expr& value);
  void require(const Requirement& requirement);
  bool solve(Expr zero);
  bool solve_for_symbol(const Expr& zero);
  bool solve_divisibility(const Expr& zero);
  std::optional<int> count_parts(const std::vector<Expr>& pieces, const Expr& whole,
                                 int most_parts);
  std::vector<int> memory_order(const Shape& shape, const std::vector<Expr>& strides) const;

  const Graph& graph_;
  sym::Oracle& oracle_;
  std::map<sym::Symbol, Expr> bindings_;
  std::set<sym::Symbol> stride_symbols_;
  std::set<sym::Symbol> unsolved_;  // in an unsolved equation, which is only a guard
};

}  // namespace fusile::ir
