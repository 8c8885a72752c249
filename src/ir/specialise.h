// The clean-up pass that comes before fusion.
#pragma once

#include "ir/size_solver.h"

namespace fusile::ir {

/// The graph for one plan. In it sizes are settled and Inputs have `strides`; reshapes are views,
/// and views of views are composed; equal nodes are shared and unused ones are gone. An empty
/// value has the constant 0 among its extents, and only calls and outputs use one. Every other
/// extent is at least 1.
Graph specialise(const Graph& graph, SizeSolver& solve, sym::Oracle& oracle);

bool is_empty(const Node& node);
/// A View with no index tensors.
bool is_plain_view(const Node& node);

/// `axis(i)` for each axis, or 0 where it has one element.
std::vector<Expr> identity_index(const Shape& shape);
/// `outer`, with the range of each `axis(i)`.
sym::Facts axis_facts(const Shape& shape, const sym::Facts& outer);
/// A node's `index` at the position `at`, simplified. `tensors` stand for its index tensors.
std::vector<Expr> index_at(const Node& node, const std::vector<Expr>& at, const sym::Facts& facts,
                           const std::vector<Expr>& tensors = {});

}  // namespace fusile::ir
