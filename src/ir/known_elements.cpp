#include "ir/known_elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "support/error.h"
#include "support/float_mode.h"
#include "sym/simplify.h"

namespace fusile::ir {
namespace {

/// Thrown when an element cannot be evaluated.
struct Unknown {};

/// A number that depends on sizes. Only a float has a denominator other than 1.
struct Fraction {
  Expr numerator;
  int64_t denominator = 1;

  /// If not exact, the float has been rounded, and only its floor and ceiling can be trusted.
  bool is_exact() const { return std::has_single_bit(static_cast<uint64_t>(denominator)); }
};
using Number = std::variant<Literal, Fraction>;
using Numbers = std::vector<Number>;
using Position = std::vector<int64_t>;

/// A float is read as a fraction only where its products with sizes are exact.
constexpr int64_t kFinestFraction = 256, kLargestFactor = 1 << 24;
constexpr int kDeepest = 500;

Fraction as_fraction(const Number& number) {
  if (const auto* fraction = std::get_if<Fraction>(&number)) return *fraction;
  const auto& literal = std::get<Literal>(number);
  if (!is_float(literal.dtype)) return {literal.integer()};
  for (int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double scaled = literal.real() * static_cast<double>(denominator);
    if (scaled == std::floor(scaled) && std::abs(scaled) <= kLargestFactor)
      return {static_cast<int64_t>(scaled), denominator};
  }
  throw Unknown{};
}

int64_t as_constant(const Expr& e) { return e.is_constant() ? e.constant_part() : throw Unknown{}; }

/// 1 or 0.
Expr is_positive(const Expr& e) { return sym::min(sym::max(e, 0), 1); }
Expr is_nonzero(const Expr& e) { return is_positive(e) + is_positive(-e); }

Expr truncated(const Expr& a, int64_t b) {
  const Expr dividend = b < 0 ? -a : a;
  return sym::max(dividend, 0) / std::abs(b) - sym::max(-dividend, 0) / std::abs(b);
}

/// For floats of 32 or 64 bits. Computing a float32 in float64 and rounding it is at least as
/// accurate.
Literal apply_to_floats(Op op, DType dtype, double a, double b) {
  // clang-format off
  switch (op) {
    case Op::Neg: return Literal::of(dtype, -a);
    case Op::Abs: return Literal::of(dtype, std::abs(a));
    case Op::Floor: return Literal::of(dtype, std::floor(a));
    case Op::Ceil: return Literal::of(dtype, std::ceil(a));
    case Op::Round: return Literal::of(dtype, std::nearbyint(a));
    case Op::Exp: return Literal::of(dtype, std::exp(a));
    case Op::Log: return Literal::of(dtype, std::log(a));
    case Op::Pow: return Literal::of(dtype, std::pow(a, b));
    case Op::Rem: return Literal::of(dtype, std::fmod(a, b));
    case Op::Min: return Literal::of(dtype, a < b || std::isnan(a) ? a : b);
    case Op::Max: return Literal::of(dtype, a > b || std::isnan(a) ? a : b);
    case Op::Sqrt: return Literal::of(dtype, std::sqrt(a));
    case Op::Add: return Literal::of(dtype, a + b);
    case Op::Sub: return Literal::of(dtype, a - b);
    case Op::Mul: return Literal::of(dtype, a * b);
    case Op::Div: return Literal::of(dtype, a / b);
    case Op::Eq: return {dtype, a == b};
    case Op::Ne: return {dtype, a != b};
    case Op::Lt: return {dtype, a < b};
    case Op::Le: return {dtype, a <= b};
    default: throw Unknown{};
  }
  // clang-format on
}

Fraction divide(Op op, DType dtype, const Fraction& x, const Fraction& y) {
  if (y.numerator == 0) throw Unknown{};
  if (is_float(dtype)) {
    const int64_t divisor = as_constant(y.numerator);
    if (op != Op::Div || std::abs(divisor) > kLargestFactor) throw Unknown{};
    return {x.numerator * (divisor < 0 ? -y.denominator : y.denominator),
            x.denominator * std::abs(divisor)};
  }
  const Expr& a = x.numerator;
  const Expr sign = is_positive(y.numerator) - is_positive(-y.numerator), size = sign * y.numerator;
  const Expr quotient = sign * (sym::max(a, 0) / size - sym::max(-a, 0) / size);
  return {op == Op::Div ? quotient : a - quotient * y.numerator};
}

int64_t power_of_two(const Expr& exponent) {
  const int64_t bits = as_constant(exponent);
  return 0 <= bits && bits < 31 ? int64_t{1} << bits : throw Unknown{};
}

Expr masked(const Expr& a, const Expr& mask) {
  const int64_t bits = as_constant(mask);
  const bool takes_low_bits =
      0 < bits && bits < kLargestFactor && std::has_single_bit(static_cast<uint64_t>(bits + 1));
  return takes_low_bits ? a % (bits + 1) : as_constant(a) & bits;
}

Fraction apply_to_fractions(Op op, DType dtype, const Fraction& x, const Fraction& y) {
  if (x.denominator > kLargestFactor || y.denominator > kLargestFactor) throw Unknown{};
  if ((!x.is_exact() || !y.is_exact()) && op != Op::Floor && op != Op::Ceil) throw Unknown{};
  const int64_t common = x.denominator * y.denominator;
  const Expr a = x.numerator * y.denominator, b = y.numerator * x.denominator;
  const bool is_bool = dtype == DType::Bool;
  // clang-format off
  switch (op) {
    case Op::Neg: return {-x.numerator, x.denominator};
    case Op::Abs: return {sym::max(x.numerator, -x.numerator), x.denominator};
    case Op::Floor: return {x.numerator / x.denominator};
    case Op::Ceil: return {sym::ceil_div(x.numerator, x.denominator)};
    case Op::Add: return {a + b, common};
    case Op::Sub: return {a - b, common};
    case Op::Mul: return {x.numerator * y.numerator, common};
    case Op::Div:
    case Op::Rem: return divide(op, dtype, x, y);
    case Op::Min: return {sym::min(a, b), common};
    case Op::Max: return {sym::max(a, b), common};
    case Op::Eq: return {1 - is_nonzero(a - b)};
    case Op::Ne: return {is_nonzero(a - b)};
    case Op::Lt: return {is_positive(b - a)};
    case Op::Le: return {1 - is_positive(a - b)};
    case Op::BitNot: return {is_bool ? 1 - a : -1 - a};
    case Op::BitAnd: return {is_bool ? sym::min(a, b) : masked(a, b)};
    case Op::Shl: return {a * power_of_two(b)};
    case Op::Shr: return {a / power_of_two(b)};
    case Op::BitOr: return {is_bool ? sym::max(a, b) : as_constant(a) | as_constant(b)};
    case Op::BitXor: return {is_bool ? is_nonzero(a - b) : as_constant(a) ^ as_constant(b)};
    default: throw Unknown{};
  }
  // clang-format on
}

/// Whether a formula is likely to wrap or be rounded in its type, as a hash of a size is.
bool may_outgrow(const Expr& formula, DType dtype) {
  if (formula.is_constant() || dtype == DType::Bool) return false;
  if (bytes(dtype) < 4 || info(dtype).category == Category::Unsigned) return true;
  const bool is_wide = dtype == DType::I64;
  const auto exceeds = [](int64_t n, int bits) { return n > 1LL << bits || n < -(1LL << bits); };
  const auto is_steep = [&](const sym::Term& t) {
    // An image's area can pass 2^24, where float32 stops counting by ones.
    const int64_t odd = t.coefficient >> std::countr_zero(static_cast<uint64_t>(t.coefficient));
    const bool is_area = t.factors.size() > 1 || exceeds(odd, 8);
    return exceeds(t.coefficient, is_wide ? 32 : 16) || (dtype == DType::F32 && is_area);
  };
  return std::ranges::any_of(formula.terms(), is_steep) ||
         (!is_wide && exceeds(formula.constant_part(), 22));
}

class Reader {
 public:
  Reader(const Graph& graph, const std::function<Elements(Value)>& weights, const Pin& pin)
      : graph_(graph), weights_(weights), pin_(pin) {
    for (const Argument& argument : graph.arguments) {
      for (int dim = 0; dim < argument.rank; ++dim) facts_.assume({argument.extent(dim)});
    }
  }

  Number pinned(const Number& number, DType dtype) const {
    const auto* fraction = std::get_if<Fraction>(&number);
    if (fraction == nullptr) return number;
    if (!pin_) throw Unknown{};
    return typed({pin_(fraction->numerator), fraction->denominator}, dtype);
  }

  const Numbers& read(Value value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    if (++depth_ > kDeepest) throw Unknown{};
    const Node& node = graph_[value];
    const std::vector<Position> all = positions_in(node.shape);
    Numbers numbers = node.kind == Kind::Weight ? weight(value) : Numbers();
    for (size_t i = 0; node.kind != Kind::Weight && i < all.size(); ++i)
      numbers.push_back(element(node, all[i], i));
    --depth_;
    return known_[value] = std::move(numbers);
  }

 private:
  static std::vector<Position> positions_in(const Shape& shape) {
    std::vector<Position> all(1);
    for (const Expr& given : shape) {
      const int64_t extent = as_constant(given);
      if (extent > kMostKnownElements || extent * std::ssize(all) > kMostKnownElements)
        throw Unknown{};
      std::vector<Position> longer;
      for (const Position& position : all) {
        for (int64_t i = 0; i < extent; ++i) longer.emplace_back(position).push_back(i);
      }
      all = std::move(longer);
    }
    return all;
  }

  Numbers weight(Value value) const {
    const Elements given = weights_(value);
    if (!given) throw Unknown{};
    const DType dtype = graph_[value].dtype;
    Numbers numbers;
    for (const Element& element : *given) {
      const auto* real = std::get_if<double>(&element);
      numbers.emplace_back(real != nullptr
                               ? Literal::of(dtype, *real)
                               : Literal::of_integer(dtype, as_constant(std::get<Expr>(element))));
    }
    return numbers;
  }

  Number at(Value value, const Position& position) {
    const Numbers& numbers = read(value);
    int64_t offset = 0;
    for (size_t dim = 0; dim < position.size(); ++dim) {
      const int64_t extent = as_constant(graph_[value].shape[dim]);
      if (position[dim] < 0 || position[dim] >= extent) throw Unknown{};
      offset = offset * extent + position[dim];
    }
    return numbers[offset];
  }

  Number element(const Node& node, Position position, size_t offset) {
    switch (node.kind) {
      case Kind::Constant:
        return node.literal;
      case Kind::Index:
        return typed({index_at(node, node.index[0], position)}, node.dtype);
      case Kind::Reshape:
      case Kind::Copy:
        return read(node.operands[0]).at(offset);
      case Kind::View:
        return viewed(node, position);
      case Kind::Concat:
        for (const Value piece : node.operands) {
          int64_t& along = position[node.dims[0]];
          const int64_t length = as_constant(graph_[piece].shape[node.dims[0]]);
          if (along < length) return at(piece, position);
          along -= length;
        }
        throw Unknown{};
      case Kind::Map:
        return mapped(node, offset);
      case Kind::Reduce:
        return reduced(node, position);
      default:
        throw Unknown{};
    }
  }

  Expr index_at(const Node& node, const Expr& entry, const Position& position) {
    return sym::substitute(entry, [&](sym::Symbol symbol) -> std::optional<Expr> {
      if (symbol.kind == sym::Symbol::Kind::Size) return std::nullopt;
      if (symbol.kind == sym::Symbol::Kind::Loop) return position[symbol.id];
      return as_fraction(at(node.operands[1 + symbol.id], position)).numerator;
    });
  }

  Number viewed(const Node& node, const Position& position) {
    Position source;
    for (const Expr& entry : node.index) {
      const int64_t index = as_constant(index_at(node, entry, position));
      const Expr& extent = graph_[node.operands[0]].shape[source.size()];
      source.push_back(node.wraps && index < 0 ? index + as_constant(extent) : index);
    }
    return at(node.operands[0], source);
  }

  Number mapped(const Node& node, size_t offset) {
    const auto operand = [&](size_t i) { return read(node.operands[i]).at(offset); };
    const auto compute = [&](const Number& first, const Number& last) {
      if (node.op == Op::Cast) return cast(first, node.dtype);
      if (node.op != Op::Where) return apply(node.op.value(), node.dtype, first, last);
      if (const auto* chooses = std::get_if<Literal>(&first))
        return operand(chooses->bits != 0 ? 1 : 2);
      if (is_float(node.dtype)) throw Unknown{};
      const Expr chosen = as_fraction(operand(1)).numerator,
                 otherwise = as_fraction(operand(2)).numerator;
      return typed({otherwise + as_fraction(first).numerator * (chosen - otherwise)}, node.dtype);
    };
    const size_t other = node.op == Op::Where ? 0 : node.operands.size() - 1;
    const Number first = operand(0), last = operand(other);
    try {
      return compute(first, last);
    } catch (const Unknown&) {
      const DType dtype = graph_[node.operands[0]].dtype;
      return compute(pinned(first, dtype), pinned(last, dtype));
    }
  }

  Number reduced(const Node& node, const Position& kept) {
    if (is_float(node.dtype)) throw Unknown{};
    std::optional<Number> result;
    for (const Position& position : positions_in(graph_[node.operands[0]].shape)) {
      Position rest = position;
      for (size_t i = node.dims.size(); i-- > 0;) rest.erase(rest.begin() + node.dims[i]);
      if (rest != kept) continue;
      const Number term = at(node.operands[0], position);
      result = result ? apply(node.op.value(), node.dtype, *result, term) : term;
    }
    return result.value_or(identity(node.op.value(), node.dtype));
  }

  Number cast(const Number& number, DType to) const {
    if (const auto* literal = std::get_if<Literal>(&number)) return literal->cast(to);
    const auto& [numerator, denominator] = std::get<Fraction>(number);
    if (to == DType::Bool) return typed({is_nonzero(numerator)}, to);
    if (bytes(to) < 4 || info(to).category == Category::Unsigned) throw Unknown{};
    if (is_float(to) && !std::get<Fraction>(number).is_exact()) throw Unknown{};
    if (may_outgrow(numerator, to)) throw Unknown{};
    return is_float(to) ? number : typed({truncated(numerator, denominator)}, to);
  }

  Number apply(Op op, DType result, const Number& x, const Number& y) const {
    const auto *a = std::get_if<Literal>(&x), *b = std::get_if<Literal>(&y);
    if (a != nullptr && a->dtype == DType::U64) throw Unknown{};
    if (a != nullptr && b != nullptr && is_float(a->dtype))
      return apply_to_floats(op, result, a->real(), b->real());
    const Fraction exact = apply_to_fractions(op, result, as_fraction(x), as_fraction(y));
    return may_outgrow(exact.numerator, result) ? throw Unknown{} : typed(exact, result);
  }

  Number typed(const Fraction& fraction, DType dtype) const {
    const Expr numerator = sym::simplify(fraction.numerator, facts_);
    if (numerator.weight() > sym::kLongFormula * sym::kLongFormula) throw Unknown{};
    if (!numerator.is_constant()) {
      const auto whole = sym::divide_exactly(numerator, fraction.denominator);
      return whole ? Fraction{*whole} : Fraction{numerator, fraction.denominator};
    }
    if (!is_float(dtype)) return Literal::of_integer(dtype, numerator.constant_part());
    return Literal::of(dtype, static_cast<double>(numerator.constant_part()) /
                                  static_cast<double>(fraction.denominator));
  }

  const Graph& graph_;
  const std::function<Elements(Value)>& weights_;
  const Pin& pin_;
  sym::Facts facts_;
  std::map<Value, Numbers> known_;
  int depth_ = 0;
};

}  // namespace

Elements known_elements(const Graph& graph, Value value,
                        const std::function<Elements(Value)>& weights, const Pin& pin) {
  const FloatMode exact;
  try {
    Reader reader(graph, weights, pin);
    std::vector<Element> elements;
    for (Number number : reader.read(value)) {
      if (const auto* part = std::get_if<Fraction>(&number); part && part->denominator != 1)
        number = reader.pinned(number, graph[value].dtype);
      const auto* literal = std::get_if<Literal>(&number);
      const bool is_real = literal != nullptr && is_float(literal->dtype);
      elements.push_back(is_real ? Element(literal->real()) : as_fraction(number).numerator);
    }
    return elements;
  } catch (const Unknown&) {
    return std::nullopt;
  } catch (const Error&) {  // Arithmetic that overflows is left to the kernels, where it wraps.
    return std::nullopt;
  }
}

}  // namespace fusile::ir
