// The cost of inlining a value, counted down to the stored values that it reads.
#pragma once

#include "fusion/task.h"

namespace fusile::fusion {

/// Recomputing a value of this cost is no slower than storing it and loading it back.
inline constexpr int kCheap = 12;

struct Inlined {
  int cost = 0;        // vector instructions per element, excluding contractions
  int full_reads = 0;  // reads that are not broadcast
  int ops = 0, loads = 0, depth = 0, divisions = 0;
  bool contracts = false;  // whether it contains a contraction
  bool nests = false;      // whether that contraction contains another
};

/// `known` has an entry for each of the node's operands.
Inlined measure(const ir::Graph& graph, std::span<const Inlined> known, const ir::Node& node,
                const sym::Oracle& oracle);

}  // namespace fusile::fusion
