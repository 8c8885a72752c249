// Arithmetic in float32 and float64, done by the host in the instruction's rounding mode.
#include <cfenv>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"

namespace fusile::sim {
namespace {

void run_rounded(Warp& warp, const Instruction& instruction) {
  static constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[static_cast<int>(instruction.rounding)]);
  instruction.rounded(warp, instruction);
  std::fesetround(FE_TONEAREST);
}

template <class F, class... Args>
void plain(Warp& warp, const Instruction& instruction) {
  map_lanes<Args...>(warp, instruction, [](Args... x) { return canonical(F{}(x...)); });
}

template <class F, class... Args>
void with_modifiers(Warp& warp, const Instruction& instruction) {
  const auto flush = [&](auto x) { return instruction.flush_subnormals ? flushed(x) : x; };
  map_lanes<Args...>(warp, instruction, [&](Args... x) {
    const auto result = flush(F{}(flush(x)...));
    return instruction.saturate ? saturated(result) : canonical(result);
  });
}

template <class T, size_t>
using Repeat = T;

void take_rounding(Decoder& decoder) {
  const int rounding = decoder.take_one_of({"rn", "rz", "rm", "rp"});
  if (rounding >= 0) decoder.instruction.rounding = static_cast<Rounding>(rounding);
}

template <class F, size_t... kSource>
Handler decode_arithmetic(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  take_rounding(decoder);
  instruction.flush_subnormals = decoder.take("ftz");
  instruction.saturate = decoder.take("sat");
  const Handler handler = by_float_type(decoder.take_type(), [&]<class T>(T) -> Handler {
    if (instruction.flush_subnormals || instruction.saturate) {
      return with_modifiers<F, Repeat<T, kSource>...>;
    }
    return plain<F, Repeat<T, kSource>...>;
  });
  return in_rounding_mode(instruction, handler);
}

template <size_t kSources, class F>
void add_row(OpcodeTable& table, std::string_view name, F /*f*/) {
  [&]<size_t... kSource>(std::index_sequence<kSource...>) {
    table.add(name, kSources + 1, decode_arithmetic<F, kSource...>);
  }
  (std::make_index_sequence<kSources>{});
}

// Each 64-bit operand holds two float32 values.
template <class F, class... Args>
void in_pairs(Warp& warp, const Instruction& instruction) {
  const auto flush = [&](float x) { return instruction.flush_subnormals ? flushed(x) : x; };
  map_lanes<Args...>(warp, instruction, [&](Args... x) {
    const auto half = [&](int shift) {
      return to_bits(canonical(flush(F{}(flush(from_bits<float>(x >> shift))...)))) << shift;
    };
    return half(0) | half(32);
  });
}

template <class F, size_t... kSource>
Handler decode_pairs(Decoder& decoder) {
  take_rounding(decoder);
  decoder.instruction.flush_subnormals = decoder.take("ftz");
  return in_rounding_mode(decoder.instruction, in_pairs<F, Repeat<uint64_t, kSource>...>);
}

// For the operations that also have a form for .f32x2.
template <size_t kSources, class F>
void add_rows(OpcodeTable& table, std::string_view name, std::string_view paired_name, F f) {
  add_row<kSources>(table, name, f);
  [&]<size_t... kSource>(std::index_sequence<kSource...>) {
    table.add(paired_name, kSources + 1, decode_pairs<F, kSource...>, kSinceSm100);
  }
  (std::make_index_sequence<kSources>{});
}

// One NaN gives the other operand, and -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}

Handler decode_copysign(Decoder& decoder) {
  return by_float_type(decoder.take_type(), []<class T>(T) -> Handler {
    const auto f = [](T sign, T magnitude) { return std::copysign(magnitude, sign); };
    return lanewise<decltype(f), T, T>;
  });
}

}  // namespace

Handler in_rounding_mode(Instruction& instruction, Handler handler) {
  if (handler == nullptr || instruction.rounding == Rounding::kNearest) return handler;
  instruction.rounded = handler;
  return run_rounded;
}

void add_float_opcodes(OpcodeTable& table) {
  add_rows<2>(table, "add", "add.f32x2", [](auto a, auto b) { return a + b; });
  add_rows<2>(table, "sub", "sub.f32x2", [](auto a, auto b) { return a - b; });
  add_rows<2>(table, "mul", "mul.f32x2", [](auto a, auto b) { return a * b; });
  add_row<2>(table, "div", [](auto a, auto b) { return a / b; });
  add_rows<3>(table, "fma", "fma.f32x2", [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  add_row<1>(table, "neg", [](auto a) { return -a; });
  add_row<1>(table, "abs", [](auto a) { return std::abs(a); });
  add_row<2>(table, "min", [](auto a, auto b) { return minimum(a, b); });
  add_row<2>(table, "max", [](auto a, auto b) { return maximum(a, b); });
  add_row<2>(table, "min.NaN",
             [](auto a, auto b) { return std::isunordered(a, b) ? a + b : minimum(a, b); });
  add_row<2>(table, "max.NaN",
             [](auto a, auto b) { return std::isunordered(a, b) ? a + b : maximum(a, b); });
  add_row<1>(table, "rcp", [](auto a) { return 1 / a; });
  add_row<1>(table, "sqrt", [](auto a) { return std::sqrt(a); });
  table.add("copysign", 3, decode_copysign);
}

}  // namespace fusile::sim
