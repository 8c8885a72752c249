#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// The same int8 elements, read from a copy that has two in each byte. Making that copy fails if an
/// element lies outside [-8, 7]. A last axis of odd length is left as it is.
Value in_four_bits(Builder& b, Value bytes);

}  // namespace fusile::ir
