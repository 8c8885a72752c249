// Finds the sums of products that are worth tiling, however they are written.
//
// A Contract node sums, over `dims`, the product of two operands of one rank. Along each of its
// other axes one operand may have extent 1: the axes that only the first has are its rows, those
// that only the second has are its columns, and those that both have are its batch. The operands
// have types that `ir::can_multiply`, and the products are not rounded.
//
// `dims` are listed in the order in which the sum runs through them, slowest first. With `index`,
// axis dims[0] is cut into runs of index[0], and a new axis 0 counts the runs.
#pragma once

#include <bitset>

#include "fusion/limits.h"
#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// Takes a specialised graph, and leaves no Matmul in it. Those that are too small for a tile
/// become plain reductions.
ir::Graph find_contractions(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle);

enum class Role : uint8_t { Row, Column, Batch };

/// For each axis of a Contract node's result.
std::vector<Role> roles_of(const ir::Graph& graph, const ir::Node& contract);
/// The number of rows, columns or matrices of a Contract node, according to `role`.
sym::Expr extent_of(const ir::Graph& graph, const ir::Node& contract, Role role);
/// The number of terms in each sum of a Contract node. This and `operand_index` also accept a Fold.
sym::Expr depth_of(const ir::Graph& graph, const ir::Node& contract);
/// Where it reads operand `which`, for the result at `index` and the position `along` its `dims`.
std::vector<sym::Expr> operand_index(const ir::Graph& graph, const ir::Node& contract, int which,
                                     const std::vector<sym::Expr>& index,
                                     const std::vector<sym::Expr>& along);

/// The axes along which each value of a graph can change. The graph may grow between queries.
class VaryingAxes {
 public:
  explicit VaryingAxes(const ir::Graph& graph) : graph_(graph) {}
  bool operator()(ir::Value value, int dim);

 private:
  const ir::Graph& graph_;
  std::vector<std::bitset<2 * ir::kMaxRank>> axes_;
};

}  // namespace fusile::fusion
