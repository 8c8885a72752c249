// Sizes are asked about, never read: each answer becomes a guard of the plan being compiled.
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
  /// As `ask`, where the code for either answer is right at every size. Nothing is proved from the
  /// answer, so an exported plan can serve sizes that would have had the other.
  bool prefers(const Cond& cond);
  /// As `ask`, where the code for a no is right at every size, and that for a yes is a shortcut.
  bool exploits(const Cond& cond);
  /// Guards by a condition that holds, and of which no proof will be needed.
  void guard(const Cond& cond) { guards_.push_back({expand(cond.expr), cond.relation}); }
  /// The value of `e`, which the plan is then tied to.
  int64_t pin(const Expr& e);
  /// The value in this call, with no guard. Only for messages, and to choose between codes that
  /// are right, and about equally fast, at every size.
  int64_t hint(const Expr& e) const;

  /// Simplifies, and settles by questions each min and max of sizes.
  Expr resolve(const Expr& e);
  /// The symbol that stands for `e`.
  Symbol define(const Expr& e);
  /// `e` with the symbols from `define` written out, apart from those of `long_definitions`.
  Expr expand(const Expr& e) const;
  const std::vector<Definition>& long_definitions() const { return long_definitions_; }

  const Facts& facts() const { return facts_; }
  /// Records what the guards so far imply, though no proof of it may be found.
  void imply(const Cond& cond) { facts_.assume(cond); }
  /// Expanded.
  const std::vector<Cond>& guards() const { return guards_; }
  const std::vector<Cond>& preferences() const { return preferences_; }

  /// Whether the plan is to serve as many sizes as it can. It then takes only the shortcuts that
  /// need no guard, and prefers the sizes that have none.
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
