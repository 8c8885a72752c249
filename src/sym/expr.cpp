#include "sym/expr.h"

#include <algorithm>

#include "support/error.h"
#include "support/hash.h"

namespace fusile::sym {

struct Expr::Sum {
  std::vector<Term> terms;
  std::vector<Symbol> symbols;
  uint64_t hash = 0;
  int64_t weight = 0;
};

namespace {

using Kind = AtomNode::Kind;

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw Error("the size {} + {} exceeds 64 bits", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw Error("the size {} * {} exceeds 64 bits", a, b);
  return result;
}

std::strong_ordering compare(const Expr& a, const Expr& b);

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Kind::Symbol) return a->symbol <=> b->symbol;
  if (a->hash != b->hash) return a->hash <=> b->hash;
  const auto first = compare(a->a, b->a);
  return first != 0 ? first : compare(a->b, b->b);
}

bool before(const Atom& a, const Atom& b) { return compare(a, b) < 0; }

// Graded lexicographic order. Multiplication preserves it, so long division terminates.
std::strong_ordering compare(const std::vector<Atom>& a, const std::vector<Atom>& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  for (size_t i = 0; i < a.size(); ++i) {
    if (const auto order = compare(a[i], b[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (a.constant_part() != b.constant_part()) return a.constant_part() <=> b.constant_part();
  const auto x = a.terms(), y = b.terms();
  if (x.size() != y.size()) return x.size() <=> y.size();
  for (size_t i = 0; i < x.size() && x.data() != y.data(); ++i) {
    if (x[i].coefficient != y[i].coefficient) return x[i].coefficient <=> y[i].coefficient;
    if (const auto order = compare(x[i].factors, y[i].factors); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

bool comes_first(const Term& a, const Term& b) { return compare(a.factors, b.factors) < 0; }

/// The terms, with the constant part as the last of them.
std::vector<Term> all_terms(const Expr& e) {
  std::vector<Term> terms;
  terms.reserve(e.terms().size() + 1);
  terms.assign(e.terms().begin(), e.terms().end());
  if (e.constant_part() != 0) terms.push_back({e.constant_part(), {}});
  return terms;
}

Expr compound(Kind kind, const Expr& a, const Expr& b) {
  const uint64_t hash = mix(mix(static_cast<uint64_t>(kind), a.hash()), b.hash());
  return Expr(std::make_shared<const AtomNode>(AtomNode{kind, {}, a, b, hash}));
}

Atom leaf(Symbol symbol) {
  const uint64_t hash = mix(mix(77, static_cast<uint64_t>(symbol.kind)), symbol.id);
  return std::make_shared<const AtomNode>(AtomNode{Kind::Symbol, symbol, {}, {}, hash});
}

std::optional<Term> divide_term(const Term& a, const Term& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::includes(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                     before)) {
    return std::nullopt;
  }
  Term quotient{apply(Kind::FloorDiv, a.coefficient, b.coefficient), {}};
  std::set_difference(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                      std::back_inserter(quotient.factors), before);
  return quotient;
}

Expr extreme(Kind kind, const Expr& a, const Expr& b) {
  if (std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
        return x.coefficient == y.coefficient && compare(x.factors, y.factors) == 0;
      })) {
    return (a.constant_part() < b.constant_part()) == (kind == Kind::Min) ? a : b;
  }
  return compare(a, b) > 0 ? compound(kind, a, b) : compound(kind, b, a);
}

}  // namespace

Expr::Expr(Symbol symbol) : Expr(leaf(symbol)) {}

Expr::Expr(const Atom& atom) : Expr(std::vector<Term>{{1, {atom}}}) {}

Expr::Expr(std::vector<Term> terms) {
  for (Term& term : terms) std::sort(term.factors.begin(), term.factors.end(), before);
  if (!std::ranges::is_sorted(terms, comes_first)) std::ranges::sort(terms, comes_first);
  Sum sum;
  sum.terms.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!sum.terms.empty() && compare(sum.terms.back().factors, term.factors) == 0) {
      sum.terms.back().coefficient = checked_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  if (sum.terms.empty()) return;

  sum.symbols.reserve(2 * sum.terms.size());
  for (const Term& term : sum.terms) {
    sum.hash = mix(sum.hash, term.coefficient);
    for (const Atom& atom : term.factors) {
      sum.hash = mix(sum.hash, atom->hash);
      sum.weight += 1 + atom->a.weight() + atom->b.weight();
      if (atom->kind == Kind::Symbol) sum.symbols.push_back(atom->symbol);
      for (const auto inner : {atom->a.symbols(), atom->b.symbols()}) {
        sum.symbols.insert(sum.symbols.end(), inner.begin(), inner.end());
      }
    }
  }
  std::sort(sum.symbols.begin(), sum.symbols.end());
  sum.symbols.erase(std::unique(sum.symbols.begin(), sum.symbols.end()), sum.symbols.end());
  sum_ = std::make_shared<const Sum>(std::move(sum));
}

std::optional<int64_t> Expr::constant() const {
  return is_constant() ? std::optional(constant_) : std::nullopt;
}

std::optional<Symbol> Expr::symbol() const {
  if (weight() != 1 || constant_ != 0 || terms()[0].coefficient != 1) return std::nullopt;
  return sum_->symbols[0];
}

std::span<const Term> Expr::terms() const { return sum_ ? sum_->terms : std::span<const Term>(); }

std::span<const Symbol> Expr::symbols() const {
  return sum_ ? sum_->symbols : std::span<const Symbol>();
}

bool Expr::varies() const { return sum_ && sum_->symbols.back().kind != Symbol::Kind::Size; }

bool Expr::uses(Symbol symbol) const {
  return sum_ && std::binary_search(sum_->symbols.begin(), sum_->symbols.end(), symbol);
}

int64_t Expr::weight() const { return sum_ ? sum_->weight : 0; }

uint64_t Expr::hash() const { return mix(sum_ ? sum_->hash : 1, constant_); }

bool operator==(const Expr& a, const Expr& b) { return a.hash() == b.hash() && compare(a, b) == 0; }

bool AtomNode::varies() const {
  return kind == Kind::Symbol ? symbol.kind != Symbol::Kind::Size : a.varies() || b.varies();
}

bool same(const Atom& a, const Atom& b) { return compare(a, b) == 0; }

Expr operator+(const Expr& a, const Expr& b) {
  Expr sum = a.is_constant() ? b : a;
  if (!a.is_constant() && !b.is_constant()) {
    std::vector<Term> terms;
    terms.reserve(a.terms().size() + b.terms().size());
    std::ranges::merge(a.terms(), b.terms(), std::back_inserter(terms), comes_first);
    sum = Expr(std::move(terms));
  }
  sum.constant_ = checked_add(a.constant_, b.constant_);
  return sum;
}

Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr operator-(const Expr& a) { return a * -1; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) {
    return checked_multiply(a.constant_part(), b.constant_part());
  }
  if (a.constant() == 1) return b;
  if (b.constant() == 1) return a;
  if (a.constant() == 0 || b.constant() == 0) return 0;
  if (a.is_constant()) return b * a;
  std::vector<Term> terms;
  if (b.is_constant()) {
    terms = all_terms(a);
    for (Term& term : terms)
      term.coefficient = checked_multiply(term.coefficient, b.constant_part());
    return Expr(std::move(terms));
  }
  const std::vector<Term> right = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(x);
      term.coefficient = checked_multiply(x.coefficient, y.coefficient);
      term.factors.insert(term.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Expr(std::move(terms));
}

Expr operator/(const Expr& a, const Expr& b) {
  if (b.constant() == 0) return 0;
  if (a.is_constant() && b.is_constant()) {
    return apply(Kind::FloorDiv, a.constant_part(), b.constant_part());
  }
  if (auto quotient = divide_exactly(a, b)) return *quotient;
  return compound(Kind::FloorDiv, a, b);
}

Expr operator%(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) {
    return apply(Kind::Mod, a.constant_part(), b.constant_part());
  }
  if (b.constant() == 0 || divide_exactly(a, b)) return 0;
  return compound(Kind::Mod, a, b);
}

Expr min(const Expr& a, const Expr& b) { return extreme(Kind::Min, a, b); }

Expr max(const Expr& a, const Expr& b) { return extreme(Kind::Max, a, b); }

Expr ceil_div(const Expr& a, const Expr& b) {
  if (auto quotient = divide_exactly(a, b)) return *quotient;
  return (a + b - 1) / b;
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

Expr apply(Kind kind, const Expr& a, const Expr& b) {
  if (kind == Kind::FloorDiv) return a / b;
  return kind == Kind::Mod ? a % b : extreme(kind, a, b);
}

int64_t apply(Kind kind, int64_t a, int64_t b) {
  if (kind == Kind::Min) return std::min(a, b);
  if (kind == Kind::Max) return std::max(a, b);
  if (b == 0) return 0;
  if (b == -1) return kind == Kind::Mod ? 0 : static_cast<int64_t>(-static_cast<uint64_t>(a));
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return kind == Kind::Mod ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
}

Division divide(const Expr& a, const Expr& b) {
  if (b.constant() == 1) return {a, 0};
  Division result{0, a};
  if (b.constant() == 0) return result;
  const Term leading = all_terms(b).front();
  const Expr trailing = b.terms().size() + (b.constant_part() != 0) > 1 ? b - Expr({leading}) : 0;
  do {
    std::vector<Term> quotients, rest = all_terms(result.remainder);
    std::erase_if(rest, [&](const Term& term) {
      std::optional<Term> quotient = divide_term(term, leading);
      if (quotient) quotients.push_back(std::move(*quotient));
      return quotient.has_value();
    });
    if (quotients.empty()) break;
    const Expr step(std::move(quotients));
    result = {result.quotient + step, Expr(std::move(rest)) - step * trailing};
  } while (trailing != 0);
  return result;
}

std::optional<Expr> divide_exactly(const Expr& a, const Expr& b) {
  if (b.constant() == 0) return std::nullopt;
  Division division = divide(a, b);
  if (division.remainder.constant() != 0) return std::nullopt;
  return std::move(division.quotient);
}

std::optional<Expr> stride_of(const Expr& e, Symbol symbol) {
  if (!e.uses(symbol)) return 0;
  Division division = divide(e, symbol);
  if (division.quotient.uses(symbol) || division.remainder.uses(symbol)) return std::nullopt;
  return std::move(division.quotient);
}

Expr map_atoms(const Expr& e, const std::function<Expr(const Atom&)>& replace) {
  if (e.is_constant()) return e;
  std::vector<Term> terms{{e.constant_part(), {}}};
  for (const Term& term : e.terms()) {
    Expr value = term.coefficient;
    for (const Atom& atom : term.factors) value = value * replace(atom);
    for (Term& part : all_terms(value)) terms.push_back(std::move(part));
  }
  return Expr(std::move(terms));
}

Expr substitute(const Expr& e, const Substitution& replace) {
  if (std::ranges::none_of(e.symbols(), [&](Symbol s) { return replace(s).has_value(); })) return e;
  return map_atoms(e, [&](const Atom& atom) {
    if (atom->kind != Kind::Symbol) {
      return apply(atom->kind, substitute(atom->a, replace), substitute(atom->b, replace));
    }
    std::optional<Expr> value = replace(atom->symbol);
    return value ? std::move(*value) : Expr(atom);
  });
}

Expr substitute(const Expr& e, Symbol symbol, const Expr& value) {
  return substitute(e, [&](Symbol s) { return s == symbol ? std::optional(value) : std::nullopt; });
}

int64_t evaluate(const Expr& e, const std::function<int64_t(Symbol)>& value) {
  auto sum = static_cast<uint64_t>(e.constant_part());
  for (const Term& term : e.terms()) {
    auto part = static_cast<uint64_t>(term.coefficient);
    for (const Atom& atom : term.factors) {
      part *= atom->kind == Kind::Symbol
                  ? value(atom->symbol)
                  : apply(atom->kind, evaluate(atom->a, value), evaluate(atom->b, value));
    }
    sum += part;
  }
  return static_cast<int64_t>(sum);
}

bool Cond::holds_at(int64_t value) const {
  if (relation == Relation::NonNegative) return value >= 0;
  return (value == 0) == (relation == Relation::Zero);
}

Cond less(const Expr& a, const Expr& b) { return {b - a - 1}; }

Cond at_most(const Expr& a, const Expr& b) { return {b - a}; }

Cond equal(const Expr& a, const Expr& b) { return {a - b, Cond::Relation::Zero}; }

Cond operator!(const Cond& c) {
  using enum Cond::Relation;
  if (c.relation == NonNegative) return {-c.expr - 1};
  return {c.expr, c.relation == Zero ? NonZero : Zero};
}

}  // namespace fusile::sym
