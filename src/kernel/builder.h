// Adds instructions to a body, with constant folding (using the facts) and value numbering.
#pragma once

#include <unordered_map>

#include "kernel/kernel.h"
#include "sym/facts.h"

namespace fusile::kernel {

class Builder {
 public:
  /// The body may already hold instructions, and must only grow through this builder. Indices
  /// that are `narrow` have fewer than 64 bits, so int64 arithmetic is not folded into them.
  explicit Builder(Body& body, bool narrow = false);

  /// Adding may move instructions: do not hold the reference across it.
  const Instr& operator[](Id id) const { return body_[static_cast<size_t>(id)]; }
  const Body& body() const { return body_; }

  /// An instruction with the same value wherever the facts hold.
  Id add(Instr instr, const sym::Facts& facts);

  Id constant(ir::Literal literal);
  Id apply(Op op, DType dtype, std::vector<Id> args);
  Id cast(Id value, DType to);
  /// `id` as a symbolic expression, if it is an int64 computed only from loop variables and sizes.
  std::optional<Expr> as_index(Id id) const;
  /// Whether a float32 is known to hold a value of the narrow float type.
  bool is_exact_in(Id value, DType narrow, int depth = 0) const;

 private:
  Id intern(Instr instr);
  Id add_index(Instr instr);
  std::optional<Id> fold_cast(Id value, DType to);
  std::optional<Id> fold_indices(Op op, DType dtype, const std::vector<Id>& args);

  Body& body_;
  bool narrow_;
  std::unordered_multimap<uint64_t, Id> known_;
};

/// Re-expresses values with some loop variables replaced, under new facts. This is how a loop is
/// split, cut at a seam or unrolled: conditions that the facts decide fold away with their
/// dead branches.
class Rewriter {
 public:
  /// `source` may be the builder's own body.
  Rewriter(const Body& source, Builder& builder, sym::Substitution loops, const sym::Facts& facts);

  Id operator()(Id value);
  Expr operator()(const Expr& index);
  Effect operator()(Effect effect);
  std::vector<Effect> operator()(std::span<const Effect> effects);

  /// From now on `value` is rewritten to `replacement`.
  void replace(Id value, Id replacement) { done_[value] = replacement; }

 private:
  const Body& source_;
  Builder& builder_;
  sym::Substitution loops_;
  const sym::Facts& facts_;
  std::unordered_map<Id, Id> done_;
};

}  // namespace fusile::kernel
