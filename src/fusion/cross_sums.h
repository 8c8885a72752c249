// Lets contractions that nest the same product share a kernel, though they sum it along different
// axes, as the gradients of attention's queries and keys do. The product is then computed once.
//
// The first contraction is the leader: its kernel computes a block of the product's rows at a time,
// and sums along each row. Each of the others is a cross sum, which sums down the rows. Every block
// of rows contributes to a cross sum's whole result, so the rows are divided among a few runs. Each
// run writes a partial result, and a later kernel adds those up.
#pragma once

#include "fusion/group.h"

namespace fusile::fusion {

/// Materialises each leader with no epilogue, and rewrites its cross sums over the leader's axes
/// plus one axis for their columns. Until they join the leader's group, they are ordinary split
/// sums.
ir::Graph align_cross_sums(ir::Graph graph, const Limits& limits, sym::Oracle& oracle);

/// Whether the task stores the partial results of a cross sum of the group's contraction.
bool is_cross_sum(const ir::Graph& graph, const Group& group, const Task& task);

}  // namespace fusile::fusion
