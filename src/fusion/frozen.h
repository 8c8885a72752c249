// A value is frozen if it follows from weights and constants alone. The kernels that store such
// values run once, before the plan's first call.
#pragma once

#include "fusion/limits.h"
#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Whether the node is frozen, provided that all its operands are.
bool keeps_frozen(const ir::Node& node);

/// For each value of the graph, whether it is frozen.
std::vector<bool> frozen_values(const ir::Graph& graph);

/// Materialises the frozen values that the rest of the graph uses. A value that is larger than its
/// sources, such as a dequantised weight, stays inlined, and its operands are materialised instead.
ir::Graph precompute_weights(ir::Graph graph, const Limits& limits, const sym::Oracle& oracle);

}  // namespace fusile::fusion
