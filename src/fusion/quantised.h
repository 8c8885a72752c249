// Exposes the integer form of both operands to a product of quantised activations and weights.
#pragma once

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Activations that are quantised and immediately dequantised for a product with weights would be
/// stored as floats. This stores their bytes instead, so that the product dequantises them itself.
ir::Graph store_quantised_activations(ir::Graph graph, const sym::Oracle& oracle);

}  // namespace fusile::fusion
