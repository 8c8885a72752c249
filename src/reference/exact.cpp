#include "reference/exact.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "reference/reals.h"
#include "support/error.h"

namespace fusile::reference {
namespace {

using ir::DType;
using ir::Literal;
using ir::Op;

/// The least `x >= 0` that is `far_enough`, by bisection over the bit patterns of doubles.
template <class Predicate>
double bisect(Predicate far_enough) {
  uint64_t low = 0, high = std::bit_cast<uint64_t>(30.0);  // erfc(30) underflows
  while (low < high) {
    const uint64_t middle = std::midpoint(low, high);
    if (far_enough(static_cast<long double>(std::bit_cast<double>(middle)))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return std::bit_cast<double>(low);
}

/// The `x` with `erf(x) == y`, where `rest` is `1 - |y|`. Whichever is smaller is the precise one.
double inverse_erf(double y, double rest) {
  if (!(rest > 0)) return rest == 0 ? std::copysign(HUGE_VAL, y) : std::nan("");
  const double size = bisect([&](long double x) {
    return rest < 0.5 ? std::erfc(x) <= rest : std::erf(x) >= std::fabs(y);
  });
  return std::copysign(size, y);
}

// clang-format off
/// float64 has over twice float32's bits, so rounding its + - * / and sqrt again is harmless.
double on_reals(Op op, double a, double b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Exp2: return std::exp2(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Erfinv: return inverse_erf(a, 1 - std::fabs(a));
    case Op::Erfcinv: return inverse_erf(1 - a, std::min(a, 2 - a));
    case Op::Lgamma: { int sign = 0; return lgamma_r(a, &sign); }
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return std::isnan(a) || a < b ? a : b;
    case Op::Max: return std::isnan(a) || a > b ? a : b;
    case Op::Atan2: return std::atan2(a, b);
    case Op::Hypot: return std::hypot(a, b);
    case Op::Copysign: return std::copysign(a, b);
    default: throw InternalError("{} is not defined on floats", op);
  }
}
// clang-format on

/// Wide enough for every integer type, signed or not.
using Wide = __int128;

Wide wide(const Literal& x) { return x.dtype == DType::U64 ? Wide{x.bits} : Wide{x.integer()}; }

Wide magnitude(Wide x) { return x < 0 ? -x : x; }

uint64_t power(Wide base, Wide exponent) {
  if (exponent < 0 && magnitude(base) != 1) return 0;
  if (exponent == 0) return 1;
  const uint64_t root = power(base, magnitude(exponent) / 2);
  return root * root * (exponent % 2 != 0 ? static_cast<uint64_t>(base) : 1);
}

uint32_t philox(uint32_t key, uint32_t left, uint32_t right) {
  for (int round = 0; round < 10; ++round, key += 0x9e3779b9) {
    const uint64_t product = uint64_t{0xd256d193} * left;
    left = static_cast<uint32_t>(product >> 32) ^ key ^ right;
    right = static_cast<uint32_t>(product);
  }
  return left;
}

// clang-format off
Wide on_integers(Op op, Wide a, Wide b, int width) {
  if ((op == Op::Div || op == Op::Rem) && b == 0) throw Error("integer division by zero");
  const bool shifts_out = b < 0 || b >= width;
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return magnitude(a);
    case Op::BitNot: return ~a;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return Wide{static_cast<uint64_t>(a) * static_cast<uint64_t>(b)};
    case Op::Div: return a / b;
    case Op::Rem: return a % b;
    case Op::Pow: return power(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::BitAnd: return a & b;
    case Op::BitOr: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::Shl: return shifts_out ? 0 : a << b;
    case Op::Shr: return a >> (shifts_out ? width : b);
    case Op::Gcd: return std::gcd<uint64_t, uint64_t>(magnitude(a), magnitude(b));
    default: throw InternalError("{} is not defined on integers", op);
  }
}
// clang-format on

template <class Number>
bool relate(Op op, Number a, Number b) {
  if (op == Op::Eq) return a == b;
  if (op == Op::Ne) return a != b;
  return op == Op::Lt ? a < b : a <= b;
}

/// The ops that would give a different result if computed in a wider type.
template <class Float>
double in_own_type(Op op, std::span<const Literal> x) {
  const auto at = [&](size_t i) { return static_cast<Float>(real_of(x[i])); };
  return op == Op::Fma ? std::fma(at(0), at(1), at(2)) : std::nextafter(at(0), at(1));
}

}  // namespace

Literal compute(Op op, DType result, std::span<const Literal> x) {
  const Literal &a = x.front(), &b = x.back();
  switch (op) {
    case Op::Cast:
      return is_float(a.dtype) && a.dtype != result ? literal_of(result, real_of(a))
                                                    : a.cast(result);
    case Op::Bitcast:
      return {result, a.bits};
    case Op::Where:
      return a.bits != 0 ? x[1] : x[2];
    case Op::Signbit:
      return {result, std::signbit(real_of(a))};
    case Op::Philox:
      return {result, philox(x[0].bits, x[1].bits, x[2].bits)};
    case Op::Fma:
    case Op::Nextafter:
      return literal_of(
          result, result == DType::F32 ? in_own_type<float>(op, x) : in_own_type<double>(op, x));
    default:
      break;
  }
  if (info(op).yields == ir::Yields::Bool)
    return {result,
            is_float(a.dtype) ? relate(op, real_of(a), real_of(b)) : relate(op, wide(a), wide(b))};
  if (is_float(result)) return literal_of(result, on_reals(op, real_of(a), real_of(b)));
  if (result == DType::Bool && op == Op::BitNot) return {result, a.bits == 0};
  const Wide value = on_integers(op, wide(a), wide(b), 8 * bytes(result));
  return Literal::of_integer(result, static_cast<int64_t>(value));
}

bool is_exact(Op op) {
  static constexpr std::array kExact{Op::Cast, Op::Bitcast, Op::Neg,      Op::Abs,   Op::Floor,
                                     Op::Ceil, Op::Trunc,   Op::Round,    Op::Sqrt,  Op::Add,
                                     Op::Sub,  Op::Mul,     Op::Div,      Op::Rem,   Op::Min,
                                     Op::Max,  Op::Fma,     Op::Copysign, Op::Where, Op::Nextafter};
  static constexpr auto kTable = [] {
    std::array<bool, ir::kOps.size()> table{};
    for (const Op exact : kExact) table[static_cast<size_t>(exact)] = true;
    return table;
  }();
  return kTable[static_cast<size_t>(op)];
}

}  // namespace fusile::reference
