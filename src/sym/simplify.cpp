#include "sym/simplify.h"

#include <algorithm>
#include <numeric>

#include "support/interrupt.h"

namespace fusile::sym {
namespace {

using Kind = AtomNode::Kind;
using Rewritten = std::optional<Expr>;

class Simplifier;

/// A rule for one kind of atom, `a op b`. Rules for division and modulo may rely on `b >= 1`.
struct Rule {
  std::string_view name;
  Kind kind;
  Rewritten (*rewrite)(Simplifier&, const Expr& a, const Expr& b);
};

constexpr std::string_view kRejoin = "quotient and remainder rejoin";

class Simplifier {
 public:
  Simplifier(const Facts& facts, RuleCounts* fired) : facts_(facts), fired_(fired) {}

  Expr operator()(const Expr& e);
  /// `a op b`, of operands that are simplified already.
  Expr apply(Kind kind, const Expr& a, const Expr& b);
  Expr div(const Expr& a, const Expr& b) { return apply(Kind::FloorDiv, a, b); }
  Expr mod(const Expr& a, const Expr& b) { return apply(Kind::Mod, a, b); }

  bool proves(const Cond& cond) const { return facts_.proves(cond); }
  bool positive(const Expr& e) const { return proves(less(0, e)); }
  bool below(const Expr& e, const Expr& end) const { return facts_.proves_within(e, end); }

 private:
  Expr rejoin(const Expr& e);
  void count(std::string_view rule) {
    if (fired_ != nullptr) ++(*fired_)[rule];
  }

  const Facts& facts_;
  RuleCounts* fired_;
};

std::vector<Atom> atoms_of(const Expr& e, Kind kind) {
  std::vector<Atom> atoms;
  for (const Term& term : e.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom->kind == kind) atoms.push_back(atom);
    }
  }
  return atoms;
}

/// `a == quotient * b + remainder` with the remainder provably in [0, b).
std::optional<Division> split(Simplifier& s, const Expr& a, const Expr& b) {
  if (s.below(a, b)) return Division{0, a};
  const auto [quotient, remainder] = divide(a, b);
  const int64_t carry = b.is_constant() ? (remainder.constant_part() / b).constant_part() : 0;
  // An index that runs backwards leaves a remainder just under zero, hence the borrow.
  for (const int64_t shift : {carry, carry - 1}) {
    const Expr rest = remainder - b * shift;
    if (s.below(rest, b)) return Division{quotient + shift, rest};
  }
  return std::nullopt;
}

/// Divides the multiples of `b` out of `a`. Nothing if the remainder would have more terms than
/// `a`, or would no longer be provably non-negative.
std::optional<Division> multiples(Simplifier& s, const Expr& a, const Expr& b) {
  Division parts = divide(a, b);
  if (parts.quotient == 0 || parts.remainder.terms().size() > a.terms().size()) return std::nullopt;
  if (!s.proves({parts.remainder}) && s.proves({a})) return std::nullopt;
  return parts;
}

/// `b == factor * cofactor` and `a == factor * high + low`, with `low` in [0, factor).
struct Digits {
  Expr factor, cofactor, high, low;
};

std::optional<Digits> digits(Simplifier& s, const Expr& a, const Expr& b) {
  int64_t content = b.constant_part();
  for (const Term& term : b.terms()) content = std::gcd(content, term.coefficient);
  std::vector<Expr> factors;
  for (const Term& term : a.terms()) {
    // Candidate factors: this term's common factor with b, and the full stride of each varying atom
    // in it.
    Expr common = std::gcd(content, term.coefficient);
    for (const Atom& atom : term.factors) {
      if (atom->varies()) {
        const Expr stride = divide(a, Expr(atom)).quotient;
        factors.push_back(s.positive(stride) ? stride : -stride);
      } else if (divide_exactly(b, common * Expr(atom))) {
        common = common * Expr(atom);
      }
    }
    factors.push_back(common);
  }
  for (const Expr& factor : factors) {
    const std::optional<Expr> cofactor = divide_exactly(b, factor);
    if (factor == 1 || !cofactor || *cofactor == 1 || !s.positive(factor)) continue;
    if (const auto parts = split(s, a, factor)) {
      return Digits{factor, *cofactor, parts->quotient, parts->remainder};
    }
  }
  return std::nullopt;
}

// (q * b + r) / b is q, and (q * b + r) % b is r, when 0 <= r < b.
Rewritten row_of_flat_index(Simplifier& s, const Expr& a, const Expr& b) {
  const auto parts = split(s, a, b);
  return parts ? Rewritten(parts->quotient) : std::nullopt;
}

Rewritten column_of_flat_index(Simplifier& s, const Expr& a, const Expr& b) {
  const auto parts = split(s, a, b);
  return parts ? Rewritten(parts->remainder) : std::nullopt;
}

// (q * b + r) / b is q + r / b, and (q * b + r) % b is r % b.
Rewritten multiples_leave_division(Simplifier& s, const Expr& a, const Expr& b) {
  const auto parts = multiples(s, a, b);
  return parts ? Rewritten(parts->quotient + s.div(parts->remainder, b)) : std::nullopt;
}

Rewritten multiples_leave_modulo(Simplifier& s, const Expr& a, const Expr& b) {
  const auto parts = multiples(s, a, b);
  return parts ? Rewritten(s.mod(parts->remainder, b)) : std::nullopt;
}

// (f * h + l) / (f * c) is h / c, and (f * h + l) % (f * c) is f * (h % c) + l, when 0 <= l < f.
Rewritten low_digit_is_dropped(Simplifier& s, const Expr& a, const Expr& b) {
  const auto d = digits(s, a, b);
  return d ? Rewritten(s.div(d->high, d->cofactor)) : std::nullopt;
}

Rewritten low_digit_is_kept(Simplifier& s, const Expr& a, const Expr& b) {
  const auto d = digits(s, a, b);
  return d ? Rewritten(d->factor * s.mod(d->high, d->cofactor) + d->low) : std::nullopt;
}

// (x / c + y) / b is (x + c * y) / (c * b), when c >= 1.
Rewritten nested_division(Simplifier& s, const Expr& a, const Expr& b) {
  for (const Atom& inner : atoms_of(a, Kind::FloorDiv)) {
    const auto [k, y] = divide(a, Expr(inner));
    // Leave a division of sizes inside an index alone: the host already computes it.
    if (k == 1 && inner->varies() == a.varies() && y.is_constant() && s.positive(inner->b)) {
      return s.div(inner->a + inner->b * y, inner->b * b);
    }
  }
  return std::nullopt;
}

// x % (b * c) / b is x / b % c, when c >= 1.
Rewritten division_goes_first(Simplifier& s, const Expr& a, const Expr& b) {
  for (const Atom& inner : atoms_of(a, Kind::Mod)) {
    const std::optional<Expr> c = divide_exactly(inner->b, b);
    if (a == Expr(inner) && c && s.positive(*c)) return s.mod(s.div(inner->a, b), *c);
  }
  return std::nullopt;
}

// (k * (x % m) + y) % b is (k * x + y) % b, when b divides k * m and m >= 1.
Rewritten nested_modulo(Simplifier& s, const Expr& a, const Expr& b) {
  for (const Atom& inner : atoms_of(a, Kind::Mod)) {
    const auto [k, y] = divide(a, Expr(inner));
    if (divide_exactly(k * inner->b, b) && s.positive(inner->b)) return s.mod(k * inner->a + y, b);
  }
  return std::nullopt;
}

Rewritten known_minimum(Simplifier& s, const Expr& a, const Expr& b) {
  if (s.proves(at_most(a, b))) return a;
  return s.proves(at_most(b, a)) ? Rewritten(b) : std::nullopt;
}

Rewritten known_maximum(Simplifier& s, const Expr& a, const Expr& b) {
  const Rewritten least = known_minimum(s, a, b);
  return least ? Rewritten(*least == a ? b : a) : std::nullopt;
}

constexpr Rule kRules[] = {
    {"row of a flat index", Kind::FloorDiv, row_of_flat_index},
    {"multiples leave a division", Kind::FloorDiv, multiples_leave_division},
    {"a low digit is dropped", Kind::FloorDiv, low_digit_is_dropped},
    {"nested division", Kind::FloorDiv, nested_division},
    {"division goes first", Kind::FloorDiv, division_goes_first},
    {"column of a flat index", Kind::Mod, column_of_flat_index},
    {"multiples leave a modulo", Kind::Mod, multiples_leave_modulo},
    {"a low digit is kept", Kind::Mod, low_digit_is_kept},
    {"nested modulo", Kind::Mod, nested_modulo},
    {"known minimum", Kind::Min, known_minimum},
    {"known maximum", Kind::Max, known_maximum},
};

Expr Simplifier::operator()(const Expr& e) {
  const auto is_plain = [](const Term& term) {
    return std::ranges::all_of(term.factors, [](const Atom& f) { return f->kind == Kind::Symbol; });
  };
  if (std::ranges::all_of(e.terms(), is_plain)) return e;
  return rejoin(map_atoms(e, [&](const Atom& atom) {
    return atom->kind == Kind::Symbol ? Expr(atom)
                                      : apply(atom->kind, (*this)(atom->a), (*this)(atom->b));
  }));
}

Expr Simplifier::apply(Kind kind, const Expr& a, const Expr& b) {
  const bool divides = kind == Kind::FloorDiv || kind == Kind::Mod;
  const bool is_trivial = (a.is_constant() && b.is_constant()) || (divides && b == 1);
  if (!is_trivial && (!divides || positive(b))) {
    for (const Rule& rule : kRules) {
      if (rule.kind != kind) continue;
      if (Rewritten result = rule.rewrite(*this, a, b)) {
        count(rule.name);
        return std::move(*result);
      }
    }
  }
  return sym::apply(kind, a, b);
}

// b * (a / b) + a % b is a. Writing every a % b as a - b * (a / b) makes such pairs cancel,
// whatever multiplies them and however many digits there are; what is left is written back.
Expr Simplifier::rejoin(const Expr& e) {
  const size_t remainders = atoms_of(e, Kind::Mod).size();
  if (remainders == 0 || remainders + atoms_of(e, Kind::FloorDiv).size() < 2) return e;
  Expr joined = map_atoms(e, [&](const Atom& atom) {
    if (atom->kind != Kind::Mod || !positive(atom->b)) return Expr(atom);
    return atom->a - atom->b * div(atom->a, atom->b);
  });
  for (const Atom& quotient : atoms_of(joined, Kind::FloorDiv)) {
    const auto [k, rest] = divide(joined, Expr(quotient));
    const std::optional<Expr> times = divide_exactly(k, quotient->b);
    if (!times || !positive(quotient->b)) continue;
    Expr written_back = rest + *times * (quotient->a - mod(quotient->a, quotient->b));
    if (written_back.weight() < joined.weight()) joined = std::move(written_back);
  }
  if (joined.weight() >= e.weight()) return e;
  count(kRejoin);
  return joined;
}

}  // namespace

Expr simplify(const Expr& e, const Facts& facts, RuleCounts* fired) {
  check_interrupt();  // every pass of the compiler comes here often
  return Simplifier(facts, fired)(e);
}

Expr without_clamps(const Expr& index) {
  return map_atoms(index, [](const Atom& atom) {
    const bool clamps = atom->kind == Kind::Min || atom->kind == Kind::Max;
    if (!clamps || atom->a.varies() == atom->b.varies()) return Expr(atom);
    return without_clamps(atom->a.varies() ? atom->a : atom->b);
  });
}

RuleCounts all_rules() {
  RuleCounts rules{{kRejoin, 0}};
  for (const Rule& rule : kRules) rules[rule.name] = 0;
  return rules;
}

}  // namespace fusile::sym
