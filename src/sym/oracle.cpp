#include "sym/oracle.h"

#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::sym {

Oracle::Oracle(std::vector<int64_t> hints) : hints_(std::move(hints)) {}

bool Oracle::ask(const Cond& cond, Facts& facts) { return answer(cond, facts, guards_); }

bool Oracle::prefers(const Cond& cond) { return answer(cond, preferred_, preferences_); }

bool Oracle::exploits(const Cond& cond) {
  if (!is_general || cond.expr.is_constant()) return ask(cond);
  if (facts_.proves({simplify(cond.expr, facts_), cond.relation})) return true;
  preferences_.push_back(!Cond{expand(cond.expr), cond.relation});
  return false;
}

bool Oracle::answer(const Cond& cond, Facts& facts, std::vector<Cond>& answers) {
  ensure(!cond.expr.varies(), "a question is about sizes");
  if (cond.expr.is_constant()) return cond.holds_at(cond.expr.constant_part());
  const Cond question{simplify(cond.expr, facts), cond.relation};
  const bool holds = cond.holds_at(hint(cond.expr));
  const Cond found = holds ? question : !question;
  if (!facts.proves(found)) {
    answers.push_back({expand(found.expr), found.relation});
    facts.assume(found);
  }
  return holds;
}

int64_t Oracle::pin(const Expr& e) {
  const int64_t value = hint(e);
  ask(equal(e, value));
  return value;
}

int64_t Oracle::hint(const Expr& e) const {
  return evaluate(e, [&](Symbol symbol) { return hints_.at(symbol.id); });
}

Expr Oracle::resolve(const Expr& e) {
  using Kind = AtomNode::Kind;
  if (e.is_constant() || e.symbol()) return e;
  const Expr settled = map_atoms(e, [&](const Atom& atom) {
    if (atom->kind == Kind::Symbol) return Expr(atom);
    const Expr a = resolve(atom->a), b = resolve(atom->b);
    if (atom->varies() || atom->kind == Kind::FloorDiv || atom->kind == Kind::Mod) {
      return apply(atom->kind, a, b);
    }
    // On a tie either operand is correct. The constant gives simpler code, so it wins ties.
    const auto [x, y] = b.is_constant() ? std::pair(b, a) : std::pair(a, b);
    const auto wins = [&](const Expr& p, const Expr& q) {
      return atom->kind == Kind::Min ? at_most(p, q) : at_most(q, p);
    };
    if (facts_.proves(wins(y, x))) return y;
    return ask(wins(x, y)) ? x : y;
  });
  return simplify(settled, facts_);
}

Symbol Oracle::define(const Expr& e) {
  const Expr value = expand(e);
  const auto known = defined_.find(value.hash());
  if (known != defined_.end() && definitions_[known->second] == value) return known->second;
  const Symbol symbol{Symbol::Kind::Size, static_cast<int>(hints_.size())};
  hints_.push_back(hint(e));
  definitions_[symbol] = value;
  defined_[value.hash()] = symbol;
  if (value.weight() > kLongFormula) long_definitions_.push_back({symbol, value});
  return symbol;
}

Expr Oracle::expand(const Expr& e) const {
  return substitute(e, [&](Symbol symbol) {
    const auto found = definitions_.find(symbol);
    const bool is_short = found != definitions_.end() && found->second.weight() <= kLongFormula;
    return is_short ? std::optional(found->second) : std::nullopt;
  });
}

}  // namespace fusile::sym
