// Takes apart an operand of a contraction that is dequantised from small integers.
#pragma once

#include "kernel/kernel.h"

namespace fusile::kernel {

/// A float that is `(codes - zero) * scale`, apart from roundings to its own type.
struct Quantised {
  Id codes;  // integers, from `lowest` up to but not including `lowest + 2^bits`
  int64_t lowest;
  int bits;                       // 4 or 8
  std::optional<Id> zero, scale;  // each in the narrowest type that it is cast from
};

std::optional<Quantised> as_quantised(const Body& body, Id value);

}  // namespace fusile::kernel
