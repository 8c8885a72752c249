#include "sym/facts.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "support/error.h"
#include "support/interrupt.h"

namespace fusile::sym {

using Kind = AtomNode::Kind;
using Relation = Cond::Relation;

/// Proves `e >= 0` by eliminating one atom at a time. With `e == k * atom + rest` and the sign of
/// `k` known, the atom can be replaced by one of its bounds, or cancelled against an assumption.
class Facts::Prover {
 public:
  explicit Prover(const Facts& facts) : facts_(facts) {}

  bool non_negative(const Expr& e) {
    if (e.is_constant()) return e.constant_part() >= 0;
    if (--fuel_ < 0) return false;
    const Atom atom = first_to_eliminate(e);
    const auto [k, rest] = divide(e, Expr(atom));
    const bool rising = non_negative(k);
    if ((rising || non_negative(-k)) && by_bounds(*atom, k, rest, rising)) return true;
    return by_assumption(e, atom, k);
  }

 private:
  /// Picks the atom of highest rank. An atom's bounds use only atoms of lower rank.
  static Atom first_to_eliminate(const Expr& e) {
    const auto rank = [](const Atom& atom) {
      return std::tuple(atom->varies(), atom->a.weight() + atom->b.weight(), atom->symbol);
    };
    const Atom* best = nullptr;
    for (const Term& term : e.terms()) {
      for (const Atom& atom : term.factors) {
        if (best == nullptr || rank(atom) > rank(*best)) best = &atom;
      }
    }
    return *best;
  }

  bool by_bounds(const AtomNode& atom, const Expr& k, const Expr& rest, bool rising) {
    const auto at = [&](const Expr& bound) { return non_negative(k * bound + rest); };
    const Expr &a = atom.a, &b = atom.b;
    switch (atom.kind) {
      case Kind::Symbol: {
        const Range range = facts_.range_of(atom.symbol);
        const std::optional<Expr>& bound = rising ? range.low : range.high;
        return bound && at(*bound);
      }
      case Kind::Min:
      case Kind::Max:
        return rising == (atom.kind == Kind::Min) ? at(a) && at(b) : at(a) || at(b);
      case Kind::Mod:
        if (!non_negative(b - 1)) return false;
        return rising ? at(0) : at(b - 1) || (non_negative(a) && at(a));
      case Kind::FloorDiv:
        if (!non_negative(b - 1)) return false;
        return by_quotient(a, b, k, rest, rising);
    }
    return false;
  }

  bool by_quotient(const Expr& a, const Expr& b, const Expr& k, const Expr& rest, bool rising) {
    if (rising && non_negative(rest) && non_negative(a)) return true;
    // k * (a / b) + rest >= 0 says that a / b lies on one side of rest / |k|, and for a whole
    // number w:  a / b >= w  is  a >= b * w,  and  a / b <= w  is  a < b * (w + 1).
    auto [whole, part] = divide(rest, rising ? k : -k);
    if (k.is_constant() && part.is_constant()) {
      whole = whole + part / (rising ? k : -k);
      part = 0;
    }
    if (non_negative(part) && non_negative(rising ? a + b * whole : b * (whole + 1) - 1 - a)) {
      return true;
    }
    // Otherwise b * (a / b) lies between a - b + 1 and a. The result is an integer, so it is enough
    // to prove that it exceeds -1.
    return non_negative(k * (rising ? a - b + 1 : a) + b * rest + b - 1);
  }

  bool by_assumption(const Expr& e, const Atom& atom, const Expr& k) {
    for (const Facts* scope = &facts_; scope != nullptr; scope = scope->outer_) {
      const auto [first, last] = scope->non_negative_.equal_range(atom->hash);
      for (auto it = first; it != last && fuel_ > 0; ++it) {
        if (cancels(e, atom, k, it->second)) return true;
      }
    }
    return false;
  }

  /// Whether `e >= m * known` is provable, for the `m >= 0` that cancels `atom`.
  bool cancels(const Expr& e, const Atom& atom, const Expr& k, const Expr& known) {
    // An assumption about a loop or data symbol would only add that symbol to a claim about sizes.
    if (known.varies() && !e.varies()) return false;
    if (std::ranges::find(in_use_, known) != in_use_.end()) return false;
    const Expr known_k = divide(known, Expr(atom)).quotient;
    const int64_t scale = known_k.is_constant() ? std::abs(known_k.constant_part()) : 1;
    const std::optional<Expr> times = divide_exactly(k * scale, known_k);
    in_use_.push_back(known);
    const bool proved =
        times && non_negative(*times) && non_negative(e * scale - *times * known + (scale - 1));
    in_use_.pop_back();
    return proved;
  }

  const Facts& facts_;
  std::vector<Expr> in_use_;
  int fuel_ = 160;  // the search backtracks; the longest proofs that matter take about 50 steps
};

void Facts::bound(Symbol symbol, const Expr& extent) { ranges_[symbol] = {0, extent - 1}; }

void Facts::assume(const Cond& cond) {
  const Expr& e = cond.expr;
  if (e.is_constant()) return;
  if (cond.relation == Relation::NonZero) {
    if (proves({e})) return assume({e - 1});
    if (proves({-e})) return assume({-e - 1});
  }
  if (cond.relation == Relation::Zero && e.terms()[0].factors.size() == 1) {
    assume({e});
    assume({-e});
  }
  if (cond.relation != Relation::NonNegative) {
    others_.emplace(e.hash(), cond);
    others_.emplace((-e).hash(), Cond{-e, cond.relation});
    return;
  }

  if (e.weight() == 1) {
    const Symbol symbol = e.symbols()[0];
    const int64_t k = e.terms()[0].coefficient;
    Range range = range_of(symbol);
    std::optional<Expr>& side = k > 0 ? range.low : range.high;
    if (!side || side->is_constant()) {
      const Expr limit = k > 0 ? -(e.constant_part() / Expr(k)) : e.constant_part() / Expr(-k);
      side = !side ? limit : k > 0 ? max(*side, limit) : min(*side, limit);
      ranges_[symbol] = range;
      return;
    }
  }
  constexpr size_t kMostTerms = 64;  // a proof would run out of fuel on more
  if (e.terms().size() > kMostTerms) return;
  std::set<uint64_t> atoms;
  for (const Term& term : e.terms()) {
    for (const Atom& atom : term.factors) {
      if (atoms.insert(atom->hash).second) non_negative_.emplace(atom->hash, e);
    }
  }
}

bool Facts::proves(const Cond& cond) const {
  const Expr& e = cond.expr;
  if (e.is_constant()) return cond.holds_at(e.constant_part());
  check_interrupt();
  try {
    const auto non_negative = [&](const Expr& x) { return Prover(*this).non_negative(x); };
    if (cond.relation == Relation::NonNegative) return non_negative(e);
    const Expr negated = -e;
    for (const Facts* scope = this; scope != nullptr; scope = scope->outer_) {
      const auto [first, last] = scope->others_.equal_range(e.hash());
      if (std::any_of(first, last, [&](const auto& known) { return known.second == cond; }))
        return true;
    }
    if (cond.relation == Relation::Zero) return non_negative(e) && non_negative(negated);
    int64_t step = 0;
    for (const Term& term : e.terms()) step = std::gcd(step, term.coefficient);
    return e.constant_part() % step != 0 || non_negative(e - 1) || non_negative(negated - 1);
  } catch (const Error&) {
    return false;  // the proof needed numbers beyond 64 bits
  }
}

std::optional<bool> Facts::decide(const Cond& cond) const {
  if (proves(cond)) return true;
  if (proves(!cond)) return false;
  return std::nullopt;
}

Facts::Range Facts::range_of(Symbol symbol) const {
  if (const auto found = ranges_.find(symbol); found != ranges_.end()) return found->second;
  return outer_ != nullptr ? outer_->range_of(symbol) : Range{};
}

}  // namespace fusile::sym
