// What mma and wgmma share: the types that they multiply, and how they accumulate.
//
// Both sum an instruction's products in float32. That is exact for 8-bit integers too, since 32 of
// their products stay below 2^24.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "instructions/lanewise.h"

namespace fusile::sim {

inline constexpr int kDepthBytes = 32;  // The bytes of each row of A that one instruction reads.
inline constexpr uint32_t kTf32Mask = ~uint32_t{0} << 13;

// Consumes the types of D, A and B, which must be the next modifiers, and sets `type`,
// `source_type` and `second_source_type`, where float32 stands for tf32. Returns whether they go
// with each other, with `saturate` and with a K of `depth`.
bool take_product_types(Decoder& decoder, int depth);

// Decodes the elements of A or B.
class Multiplicand {
 public:
  explicit Multiplicand(Type type);

  // Element `index` of the `kBits`-bit ones that are packed in a word.
  template <int kBits>
  float element(uint32_t word, int index) const {
    if constexpr (kBits == 32) {
      return from_bits<float>(word & kTf32Mask);
    } else {
      return values_[word >> index * kBits & low_bits(kBits)];
    }
  }

 private:
  const float* values_ = nullptr;
};

// Adds a sum of products to an accumulator of type float or int32_t.
template <class T>
T accumulated(T old, float sum, bool saturates) {
  if constexpr (std::is_same_v<T, float>) {
    return canonical(old + sum);
  } else {
    using Limits = std::numeric_limits<T>;
    const int64_t exact = int64_t{old} + static_cast<T>(sum);
    return static_cast<T>(saturates ? std::clamp<int64_t>(exact, Limits::min(), Limits::max())
                                    : exact);
  }
}

// Returns choose(T{}, bits) for the accumulator's type T and the width of A's elements, which is a
// std::integral_constant.
template <class Choose>
Handler by_product_types(const Instruction& instruction, Choose choose) {
  const int bits = instruction.source_type.bits;
  if (bits == 32) return choose(float{}, std::integral_constant<int, 32>{});
  if (bits == 16) return choose(float{}, std::integral_constant<int, 16>{});
  const std::integral_constant<int, 8> eight;
  return instruction.type == kF32 ? choose(float{}, eight) : choose(int32_t{}, eight);
}

}  // namespace fusile::sim
