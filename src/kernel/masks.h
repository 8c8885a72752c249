// Finds the masked parts of a contraction's operand. They contribute nothing, so their tiles can be
// skipped.
#pragma once

#include "kernel/builder.h"

namespace fusile::kernel {

/// An element is masked wherever one of these conditions is false. Other elements may be masked
/// too.
struct Mask {
  /// Each has stride 1 or -1 along the depth, and a constant stride along the operand's side.
  std::vector<sym::Cond> bounds;
  /// A bool that depends on no contraction, to be tested tile by tile.
  std::optional<Id> test;

  bool is_empty() const { return bounds.empty() && !test; }
};

/// The value of a masked element.
enum class Masked : uint8_t { Zero, MinusInfinity };

/// Bools that are all true wherever `value` is not masked. Anything that a masked element is
/// multiplied by or added to is assumed to be finite.
std::vector<Id> conditions_of(Builder& builder, Id value, Masked masked);

/// The condition that such a bool tests, if it has the form that `Mask::bounds` needs.
std::optional<sym::Cond> as_bound(const Body& body, Id condition, sym::Symbol depth,
                                  sym::Symbol side);

/// The range [begin, end) of the depth that covers every unmasked element from `low` to `high`
/// along `side`.
struct Steps {
  Expr begin, end;
};
Steps unmasked_steps(const Mask& mask, sym::Symbol depth, const Expr& terms, sym::Symbol side,
                     const Expr& low, const Expr& high);

}  // namespace fusile::kernel
