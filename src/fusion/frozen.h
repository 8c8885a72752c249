// A value is frozen if it follows from weights and constants alone. The kernels that store such
// values run once, before the plan's first call.
#pragma once

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Whether the node is frozen, provided that all its operands are.
bool keeps_frozen(const ir::Node& node);

/// Whether each of the graph's values is.
std::vector<bool> frozen_values(const ir::Graph& graph);

/// Stores the frozen values that the rest of the graph uses. One that is larger than what it is
/// made from, as a dequantised weight is, stays an expression, and its operands are stored.
ir::Graph fold_weights(ir::Graph graph, const sym::Oracle& oracle);

}  // namespace fusile::fusion
