// The elementwise ops: one row each, shared by typing, printing, fusion costs and both emitters.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace fusile::ir {

/// The operand types that an op takes. Its operands all have one type, except for `where`'s
/// condition.
enum class Domain : uint8_t { Any, Number, Float, Integer, Bits /* integer or bool */, Int32 };
/// Its result type: that of its operands, bool, or one that the caller names.
enum class Yields : uint8_t { Same, Bool, Given };

// Each target's prelude has a function of the op's name. Cost is in vector instructions, roughly.
// Integers wrap; `div` truncates them and `rem` has the dividend's sign; an integer divisor of
// zero is an error. `min` and `max` propagate NaN. `round` ties to even. Shifts by a count out of
// range give 0 or the sign. An integer `pow` with a negative exponent is 0 unless the base is +-1.
// `philox(key, c0, c1)` is the first word of Philox2x32-10.
// clang-format off
#define FUSILE_OPS(ROW)                       \
  /*  op        name       arity domain   yields cost */ \
  ROW(Cast,     "cast",     1, Any,     Given, 1)  \
  ROW(Bitcast,  "bitcast",  1, Number,  Given, 0)  \
  ROW(Neg,      "neg",      1, Number,  Same,  1)  \
  ROW(Abs,      "abs",      1, Number,  Same,  1)  \
  ROW(BitNot,   "bit_not",  1, Bits,    Same,  1)  \
  ROW(Signbit,  "signbit",  1, Float,   Bool,  1)  \
  ROW(Floor,    "floor",    1, Float,   Same,  1)  \
  ROW(Ceil,     "ceil",     1, Float,   Same,  1)  \
  ROW(Trunc,    "trunc",    1, Float,   Same,  1)  \
  ROW(Round,    "round",    1, Float,   Same,  1)  \
  ROW(Sqrt,     "sqrt",     1, Float,   Same,  16) \
  ROW(Rsqrt,    "rsqrt",    1, Float,   Same,  24) \
  ROW(Exp,      "exp",      1, Float,   Same,  16) \
  ROW(Exp2,     "exp2",     1, Float,   Same,  16) \
  ROW(Expm1,    "expm1",    1, Float,   Same,  20) \
  ROW(Log,      "log",      1, Float,   Same,  20) \
  ROW(Log2,     "log2",     1, Float,   Same,  20) \
  ROW(Log10,    "log10",    1, Float,   Same,  24) \
  ROW(Log1p,    "log1p",    1, Float,   Same,  24) \
  ROW(Sin,      "sin",      1, Float,   Same,  30) \
  ROW(Cos,      "cos",      1, Float,   Same,  30) \
  ROW(Tan,      "tan",      1, Float,   Same,  36) \
  ROW(Asin,     "asin",     1, Float,   Same,  36) \
  ROW(Acos,     "acos",     1, Float,   Same,  36) \
  ROW(Atan,     "atan",     1, Float,   Same,  30) \
  ROW(Sinh,     "sinh",     1, Float,   Same,  36) \
  ROW(Cosh,     "cosh",     1, Float,   Same,  36) \
  ROW(Tanh,     "tanh",     1, Float,   Same,  24) \
  ROW(Asinh,    "asinh",    1, Float,   Same,  70) \
  ROW(Acosh,    "acosh",    1, Float,   Same,  60) \
  ROW(Atanh,    "atanh",    1, Float,   Same,  50) \
  ROW(Erf,      "erf",      1, Float,   Same,  24) \
  ROW(Erfc,     "erfc",     1, Float,   Same,  70) \
  ROW(Erfinv,   "erfinv",   1, Float,   Same,  50) \
  ROW(Erfcinv,  "erfcinv",  1, Float,   Same,  50) \
  ROW(Lgamma,   "lgamma",   1, Float,   Same,  99) \
  ROW(Add,      "add",      2, Number,  Same,  1)  \
  ROW(Sub,      "sub",      2, Number,  Same,  1)  \
  ROW(Mul,      "mul",      2, Number,  Same,  1)  \
  ROW(Div,      "div",      2, Number,  Same,  10) \
  ROW(Rem,      "rem",      2, Number,  Same,  99) \
  ROW(Pow,      "pow",      2, Number,  Same,  99) \
  ROW(Min,      "min",      2, Number,  Same,  2)  \
  ROW(Max,      "max",      2, Number,  Same,  2)  \
  ROW(Atan2,    "atan2",    2, Float,   Same,  40) \
  ROW(Hypot,    "hypot",    2, Float,   Same,  36) \
  ROW(Nextafter, "nextafter", 2, Float, Same,  12) \
  ROW(Copysign, "copysign", 2, Float,   Same,  1)  \
  ROW(BitAnd,   "bit_and",  2, Bits,    Same,  1)  \
  ROW(BitOr,    "bit_or",   2, Bits,    Same,  1)  \
  ROW(BitXor,   "bit_xor",  2, Bits,    Same,  1)  \
  ROW(Shl,      "shl",      2, Integer, Same,  1)  \
  ROW(Shr,      "shr",      2, Integer, Same,  1)  \
  ROW(Gcd,      "gcd",      2, Integer, Same,  99) \
  ROW(Eq,       "eq",       2, Any,     Bool,  1)  \
  ROW(Ne,       "ne",       2, Any,     Bool,  1)  \
  ROW(Lt,       "lt",       2, Number,  Bool,  1)  \
  ROW(Le,       "le",       2, Number,  Bool,  1)  \
  ROW(Where,    "where",    3, Any,     Same,  1)  \
  ROW(Fma,      "fma",      3, Float,   Same,  1)  \
  ROW(Philox,   "philox",   3, Int32,   Same,  70)
// clang-format on

enum class Op : uint8_t {
#define FUSILE_ROW(op, name, arity, domain, yields, cost) op,
  FUSILE_OPS(FUSILE_ROW)
#undef FUSILE_ROW
};

struct OpInfo {
  Op op;
  std::string_view name;
  int arity;
  Domain domain;
  Yields yields;
  int cost;
};

inline constexpr std::array kOps{
#define FUSILE_ROW(op, name, arity, domain, yields, cost) \
  OpInfo{Op::op, name, arity, Domain::domain, Yields::yields, cost},
    FUSILE_OPS(FUSILE_ROW)
#undef FUSILE_ROW
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }
inline std::string to_string(Op op) { return std::string(info(op).name); }

}  // namespace fusile::ir
