// What handlers and their decoders share: typed views of registers, and loops over lanes.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "machine/warp.h"
#include "ptx/decoder.h"

namespace fusile::sim {

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

// Signed integers are extended, as ld and cvt must when their register is wider than their type.
template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

constexpr uint64_t low_bits(uint64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

// Sets operand 0 to f(operand 1, operand 2, ...), read as Args. Inactive lanes are computed too,
// which lets the loop be vectorised, so `f` must accept any bits.
template <class... Args, class F>
void map_lanes(Warp& warp, const Instruction& instruction, F f) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const Row* sources[] = {&warp.read(instruction[kIndex + 1])...};
    Row result;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      result[lane] = to_bits(f(from_bits<Args>((*sources[kIndex])[lane])...));
    }
    warp.write(instruction[0], result);
  }
  (std::index_sequence_for<Args...>{});
}

// The handler made of a lambda without captures.
template <class F, class... Args>
void lanewise(Warp& warp, const Instruction& instruction) {
  map_lanes<Args...>(warp, instruction, F{});
}

// These return choose(T{}) for the C++ type T that stands for `type`, or null if there is none.
template <class Choose>
Handler by_integer_type(Type type, Choose choose) {
  if (!type.is_integer()) return nullptr;
  const bool is_signed = type.kind == Kind::kSigned;
  if (type.bits == 16) return is_signed ? choose(int16_t{}) : choose(uint16_t{});
  if (type.bits == 32) return is_signed ? choose(int32_t{}) : choose(uint32_t{});
  if (type.bits == 64) return is_signed ? choose(int64_t{}) : choose(uint64_t{});
  return nullptr;
}

template <class Choose>
Handler by_float_type(Type type, Choose choose) {
  if (!type.is_float()) return nullptr;
  return type.bits == 32 ? choose(float{}) : choose(double{});
}

// The decoder of an instruction that has no modifiers beyond those in its row.
template <Handler kHandler>
Handler always(Decoder& /*decoder*/) {
  return kHandler;
}

template <class T>
T flushed(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
}

// NaN becomes 0.
template <class T>
T saturated(T value) {
  return value > 0 ? std::min(value, T{1}) : T{0};
}

// A float32 instruction never keeps the sign or payload of a NaN.
inline float canonical(float value) {
  return value != value ? from_bits<float>(0x7fffffff) : value;
}
inline double canonical(double value) { return value; }

// Returns a handler that runs `handler` in the instruction's rounding mode.
Handler in_rounding_mode(Instruction& instruction, Handler handler);

}  // namespace fusile::sim
