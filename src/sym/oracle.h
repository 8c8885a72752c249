// Passes ask about sizes here. An answer that the code depends on becomes a guard of the plan being
// compiled.
#pragma once

#include "sym/facts.h"

namespace fusile::sym {

class Oracle {
 public:
  /// `hints[id]` is the value of size symbol `id` in the call that started this compilation.
  explicit Oracle(std::vector<int64_t> hints);
  Oracle(const Oracle&) = delete;
  Oracle& operator=(const Oracle&) = delete;

  /// Whether `cond`, over size symbols, holds. Each question can double the number of plans.
  bool ask(const Cond& cond) { return ask(cond, facts_); }
  /// The same, but only `facts`, a scope within `facts()`, learns the answer.
  bool ask(const Cond& cond, Facts& facts);
  /// Like `ask`, for a choice where both branches are correct at every size. The answer is recorded
  /// as a preference and is not used in proofs, so an exported plan can also serve sizes that would
  /// have given the other answer.
  bool prefers(const Cond& cond);
  /// Like `ask`, for a fast path: the code for false is correct at every size, and only the code
  /// for true needs the guard.
  bool exploits(const Cond& cond);
  /// Adds a guard without adding it to the facts. `cond` must hold in this call.
  void guard(const Cond& cond) { guards_.push_back({expand(cond.expr), cond.relation}); }
  /// The value of `e` in this call, with a guard that `e` has that value.
  int64_t pin(const Expr& e);
  /// The value in this call, with no guard. Only for messages, to choose which question to ask,
  /// and to choose among forms that are correct at every size.
  int64_t hint(const Expr& e) const;

  /// Simplifies `e`, and removes each min and max of sizes by asking which operand it selects.
  Expr resolve(const Expr& e);
  /// The symbol that stands for `e`.
  Symbol define(const Expr& e);
  /// `e` with the symbols from `define` written out, apart from those of `long_definitions`.
  Expr expand(const Expr& e) const;
  const std::vector<Definition>& long_definitions() const { return long_definitions_; }

  const Facts& facts() const { return facts_; }
  /// Assumes a condition that the guards so far imply, but that the prover may be unable to derive.
  void imply(const Cond& cond) { facts_.assume(cond); }
  /// With defined symbols written out, as by `expand`.
  const std::vector<Cond>& guards() const { return guards_; }
  const std::vector<Cond>& preferences() const { return preferences_; }

  /// Whether the plan should serve as many sizes as possible. If so, `exploits` takes only the fast
  /// paths that need no guard, and records a preference for sizes at which the others do not apply.
  bool is_general = false;

 private:
  bool answer(const Cond& cond, Facts& facts, std::vector<Cond>& answers);

  std::vector<int64_t> hints_;
  std::map<Symbol, Expr> definitions_;
  std::map<uint64_t, Symbol> defined_;  // by the hash of the definition
  std::vector<Definition> long_definitions_;
  Facts facts_;
  Facts preferred_{&facts_};  // only so that no preference is recorded twice
  std::vector<Cond> guards_, preferences_;
};

}  // namespace fusile::sym
