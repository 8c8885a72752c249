// Joins projections of one input by frozen weights, such as attention's queries, keys and values,
// into one wider product. Their biases are joined with them.
#pragma once

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Applies only to projections whose results are then viewed in another shape. Any other projection
/// is better off with its own epilogue.
ir::Graph join_siblings(ir::Graph graph, const sym::Oracle& oracle);

}  // namespace fusile::fusion
