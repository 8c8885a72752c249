// A large result of a contraction need not be stored if its users are contractions with narrow
// results: each computes it again, a tile at a time, inside its operand.
#pragma once

#include "fusion/limits.h"
#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Attention needs this many: its three gradients, the sum in its softmax's gradient, and the
/// gradients of a trained scale and bias.
inline constexpr size_t kMostUses = 6;

/// Whether to nest a value of this shape in its users. `reuses` has, for each user, how many times
/// it uses each element.
bool is_worth_nesting(ir::Shape shape, const std::vector<sym::Expr>& reuses, const Limits& limits,
                      sym::Oracle& oracle);

/// Rewrites a sum as a contraction with ones, where that sum is the only user that prevents
/// nesting. The gradients of a softmax and of a bias have such sums.
ir::Graph nest_in_sums(ir::Graph graph, const Limits& limits, sym::Oracle& oracle);

}  // namespace fusile::fusion
