#include "fusion/long_sums.h"

#include <algorithm>

#include "fusion/contractions.h"
#include "ir/layout.h"

namespace fusile::fusion {

using ir::Kind;
using sym::Expr;

Expr positive_size(const Expr& size, sym::Oracle& oracle) {
  Expr named = size.is_constant() ? size : oracle.define(size);
  oracle.imply(sym::less(0, named));
  return named;
}

bool cut_into_runs(const ir::Graph& graph, ir::Node& contract, const Limits& limits,
                   sym::Oracle& oracle) {
  const auto tiles_along = [&](Role role) {
    return ceil_div(extent_of(graph, contract, role), limits.tile_side);
  };
  const Expr tiles =
      extent_of(graph, contract, Role::Batch) * tiles_along(Role::Row) * tiles_along(Role::Column);
  const Expr length = graph[contract.operands[0]].shape[contract.dims[0]];
  const Expr depth = depth_of(graph, contract);
  if (oracle.prefers(sym::at_most(depth, limits.long_sum)) ||
      oracle.prefers(sym::at_most(limits.enough_tiles, tiles))) {
    return false;
  }
  const Expr wanted = min(ceil_div(2 * depth, limits.long_sum), limits.enough_tiles);
  // Rounding the run length keeps vectors aligned and groups of quantised weights whole.
  const int64_t unit = length == depth ? std::min<int64_t>(limits.long_sum / 2, 256) : 1;
  const Expr run = positive_size(ceil_div(length, wanted * unit), oracle) * unit;
  contract.index = {run};
  contract.shape.insert(contract.shape.begin(), positive_size(ceil_div(length, run), oracle));
  return true;
}

ir::Value partial_results(ir::Rewriter& to, ir::Value runs, const std::vector<int>& order) {
  const ir::Node node = to[runs];
  return to.add({.kind = Kind::Copy,
                 .dtype = node.dtype,
                 .shape = node.shape,
                 .operands = {runs},
                 .strides = ir::dense_strides(node.shape, order),
                 .boundary = true,
                 .origin = node.origin});
}

ir::Graph split_long_sums(ir::Graph graph, const Limits& limits, sym::Oracle& oracle) {
  if (std::ranges::count(graph.nodes, Kind::Contract, &ir::Node::kind) == 0) return graph;
  ir::Rewriter to(oracle);
  return to.run(graph, [&](ir::Value, ir::Node node) {
    // An axis of extent 1 cannot be cut.
    if (node.kind == Kind::Contract && !node.streamed) {
      const ir::Shape& shape = to[node.operands[0]].shape;
      std::ranges::stable_partition(node.dims, [&](int dim) { return shape[dim] != 1; });
      if (cut_into_runs(to.graph(), node, limits, oracle))
        return to.reduce(ir::Op::Add, partial_results(to, to.add(std::move(node))), {0});
    }
    return to.add(std::move(node));
  });
}

}  // namespace fusile::fusion
