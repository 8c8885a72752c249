// Symbolic integers, always in normal form: a constant plus a sum of products of atoms.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fusile::sym {

struct Symbol {
  enum class Kind : uint8_t {
    Size,  // known when a call starts: an extent, a stride or an integer argument
    Loop,  // a position along an axis
    Data,  // an index read from a tensor
  };
  Kind kind = Kind::Size;
  int id = 0;

  auto operator<=>(const Symbol&) const = default;
};

struct AtomNode;
using Atom = std::shared_ptr<const AtomNode>;

struct Term {
  int64_t coefficient = 1;
  std::vector<Atom> factors;  // sorted, with repeats for powers
};

/// Immutable and cheap to copy. `==` compares forms; to compare values, use a `Cond`.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  Expr(Symbol symbol);                                 // NOLINT(google-explicit-constructor)
  explicit Expr(const Atom& atom);
  /// Normalises: sorts, adds like terms, drops zeros. A term with no factors is a constant.
  explicit Expr(std::vector<Term> terms);

  bool is_constant() const { return sum_ == nullptr; }
  int64_t constant_part() const { return constant_; }
  std::optional<int64_t> constant() const;
  std::optional<Symbol> symbol() const;
  /// Everything but the constant part, highest degree first.
  std::span<const Term> terms() const;

  /// Whether it holds a loop or data symbol, and so varies within a launch.
  bool varies() const;
  bool uses(Symbol symbol) const;
  /// Sorted, without repeats.
  std::span<const Symbol> symbols() const;
  /// The number of atoms in the printed expression.
  int64_t weight() const;
  uint64_t hash() const;

  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);

 private:
  struct Sum;
  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

struct AtomNode {
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max };
  Kind kind;
  Symbol symbol;
  Expr a, b;
  uint64_t hash;

  bool varies() const;
};

bool same(const Atom& a, const Atom& b);

// Coefficients that overflow 64 bits raise an Error.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
/// Division rounds down and `%` takes the divisor's sign, as in Python. Both give 0 for divisor 0.
/// These fold only what needs no facts; `simplify` does the rest.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr product(std::span<const Expr> factors);

/// One of the four operations above, on expressions or on numbers.
Expr apply(AtomNode::Kind kind, const Expr& a, const Expr& b);
int64_t apply(AtomNode::Kind kind, int64_t a, int64_t b);

/// `a == quotient * b + remainder`. The quotient takes every term divisible by `b`'s leading term.
struct Division {
  Expr quotient, remainder;
};
Division divide(const Expr& a, const Expr& b);
/// `a / b` when the remainder above is 0.
std::optional<Expr> divide_exactly(const Expr& a, const Expr& b);

/// The `k` of `e == k * symbol + rest`, when neither `k` nor `rest` uses the symbol.
std::optional<Expr> stride_of(const Expr& e, Symbol symbol);

/// Rebuilds `e` with each of its top-level atoms replaced.
Expr map_atoms(const Expr& e, const std::function<Expr(const Atom&)>& replace);

/// Replaces all symbols at once. A symbol is kept if `replace` returns nothing for it.
using Substitution = std::function<std::optional<Expr>(Symbol)>;
Expr substitute(const Expr& e, const Substitution& replace);
Expr substitute(const Expr& e, Symbol symbol, const Expr& value);

/// Arithmetic wraps at 64 bits.
int64_t evaluate(const Expr& e, const std::function<int64_t(Symbol)>& value);

std::string to_string(const Expr& e);
std::string to_string(const Expr& e, const std::function<std::string(Symbol)>& name);

/// A symbol that stands for a formula over earlier symbols. A formula of more than `kLongFormula`
/// atoms is always referred to by its symbol, since expanding it at each use would be costly.
struct Definition {
  Symbol symbol;
  Expr value;
};
inline constexpr int64_t kLongFormula = 32;

/// A statement about an integer.
struct Cond {
  enum class Relation : uint8_t { NonNegative, Zero, NonZero };
  Expr expr;
  Relation relation = Relation::NonNegative;

  bool holds_at(int64_t value) const;
  bool operator==(const Cond&) const = default;
};

Cond less(const Expr& a, const Expr& b);
Cond at_most(const Expr& a, const Expr& b);
Cond equal(const Expr& a, const Expr& b);
Cond operator!(const Cond& c);
std::string to_string(const Cond& c);
std::string to_string(const Cond& c, const std::function<std::string(Symbol)>& name);

}  // namespace fusile::sym
