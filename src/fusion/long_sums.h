// Split-K: splits a long sum whose result is too small to keep the machine busy.
#pragma once

#include "fusion/limits.h"
#include "ir/rewriter.h"

namespace fusile::fusion {

/// Cuts a Contract node that is not yet in the graph into runs, if that pays, and says whether it
/// did. The runs depend on the sizes alone, so the order of the sum does not depend on the threads.
bool cut_into_runs(const ir::Graph& graph, ir::Node& contract, const Limits& limits,
                   sym::Oracle& oracle);

/// Materialises the runs' partial results, with their axes in `order`, for a later kernel to
/// combine.
ir::Value partial_results(ir::Rewriter& to, ir::Value runs, const std::vector<int>& order = {});

/// A symbol for `size` (a number of runs, or their length), which the oracle then assumes is at
/// least 1.
sym::Expr positive_size(const sym::Expr& size, sym::Oracle& oracle);

/// Applies `cut_into_runs` to every contraction that is not streamed.
ir::Graph split_long_sums(ir::Graph graph, const Limits& limits, sym::Oracle& oracle);

}  // namespace fusile::fusion
