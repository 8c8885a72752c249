// A loop whose indices divide its variable by a small number, as upsampling and the gradients of
// strided windows do, would gather every element. Fusion splits such an axis if the number provably
// divides its extent. Otherwise the loop is unrolled by that number here, and a remainder is left.
#pragma once

#include "cpu/inner_loop.h"

namespace fusile::cpu {

struct Phases {
  int count;
  sym::Symbol quotient;         // of the loop's variable by `count`
  std::vector<Effect> effects;  // each of them at every remainder
};

/// Nothing unless this leaves no gather in the loop.
std::optional<Phases> unroll_phases(const Emitter& block, const Range& range,
                                    std::span<const Effect> effects);

}  // namespace fusile::cpu
