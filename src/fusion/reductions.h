// Reductions and scans that would leave the machine idle, and reductions that walk down columns,
// are taken in steps.
#pragma once

#include "fusion/limits.h"
#include "fusion/task.h"

namespace fusile::fusion {

/// Adds a node to the graph being materialised. A Reduce or a Scan added with `as_is` is not split
/// again.
using AddNode = std::function<Value(ir::Node, bool as_is)>;

struct ReductionSplitter {
  const ir::Graph& graph;
  const Tasks& tasks;
  const Limits& limits;
  sym::Oracle& oracle;
  AddNode add;

  /// The value of the last step, or nothing if `task` is best left whole. `shares_rows` says
  /// that another reduction visits as many elements, and keeps the rows that this one reduces.
  std::optional<Value> operator()(const ir::Node& node, const Task& task, bool shares_rows) const;

 private:
  Value by_chunks_of_rows(ir::Node node, const Expr& rows) const;
  Value by_pieces(ir::Node node, const Task& task, int64_t piece_length) const;
  Value scan_by_pieces(const ir::Node& node, int64_t piece_length) const;
  Value identities(const ir::Node& node, ir::Shape shape) const;
  Value in_runs(const ir::Node& node, int dim, const Expr& runs, const Expr& run) const;
  Expr positive(const Expr& size) const;
};

}  // namespace fusile::fusion
