// What materialisation decides about contractions: how far their results are inlined into their
// users, and which of their operands are computed inside them.
#pragma once

#include "fusion/demand.h"
#include "fusion/inlined.h"
#include "fusion/limits.h"
#include "fusion/sides.h"

namespace fusile::fusion {

struct ContractionRules {
  ir::Graph& graph;  // the one being materialised, which is left as it was
  const std::vector<Inlined>& inlined;
  Tasks& tasks;
  const Limits& limits;
  sym::Oracle& oracle;

  /// Whether `node`, which is not yet in the graph, could be stored by a tiled kernel. `is_shared`
  /// says that it is a view of a value that has other users.
  bool tiles(const ir::Node& node, bool is_shared) const;
  /// Whether to materialise a value that contains a contraction or is an operand of one. Nothing
  /// for other values.
  std::optional<bool> stores(Value value, const Demand& demand) const;
  /// Whether a Contract node that is not yet in the graph computes its operand itself.
  bool inlines_operand(const ir::Node& contract, int which) const;
  /// For each axis of a value, its position in the order in which the value is read, slowest first.
  /// Axes of extent 1 come first.
  std::vector<int> places_in_memory(Value value) const;

 private:
  std::optional<Sides> sides(const ir::Node& node, Task& task) const;
  /// The bytes of the stored values that `value` is computed from, divided by its own bytes.
  double share_read(Value value) const;
  bool inlines(Value operand, const std::vector<Expr>& reuses) const;
  bool is_worth_nesting(Value operand, const std::vector<Expr>& reuses) const;
  bool can_nest(const ir::Node& contract, int which) const;
};

}  // namespace fusile::fusion
