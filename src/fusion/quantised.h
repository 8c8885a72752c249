// Lets a product of two quantised operands see the integers of both.
#pragma once

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Activations that are quantised and at once dequantised for a product with weights would be
/// stored as floats. This stores their bytes instead, so that the product dequantises them itself.
ir::Graph store_quantised_activations(ir::Graph graph, const sym::Oracle& oracle);

}  // namespace fusile::fusion
