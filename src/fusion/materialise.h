// Decides which values are worth storing, and with what strides. The rest are inlined into them.
#pragma once

#include <set>

#include "fusion/limits.h"
#include "fusion/task.h"

namespace fusile::fusion {

/// A value that takes over the memory of another, which can then no longer be read.
struct Overwrite {
  Value by, of;
  /// The node of the source graph to add to `via_temporary` if this overwrite proves unsafe. -1 if
  /// the overwrite is safe as long as it comes last, in a kernel of its own.
  Value source_node;
};

struct Materialised {
  /// Every stored node has `strides`, and each output is a stored node of its own. A Copy with no
  /// operand is memory that nothing has written yet.
  ir::Graph graph;
  /// Small values that are materialised so that they are not recomputed for each element of a large
  /// one.
  std::set<Value> broadcast;
  std::vector<Overwrite> overwrites;
  /// By node: the rough size of its task's code.
  std::vector<int> ops;
};

/// Scatters and updated inputs that are in `via_temporary` go through a temporary.
Materialised materialise(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle,
                         const std::set<Value>& via_temporary);

}  // namespace fusile::fusion
