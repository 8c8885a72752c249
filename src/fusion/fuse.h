// Which ops share a kernel, and why not.
#pragma once

#include "fusion/group.h"
#include "fusion/materialise.h"

namespace fusile::fusion {

struct Fused {
  Materialised materialised;
  std::vector<Group> groups;  // in the order they run
  /// By node: whether it must be written to memory, and the value that owns that memory (the first
  /// to use it).
  std::vector<bool> is_written;
  std::vector<Value> owner;
};

inline bool is_frozen(const ir::Graph& graph, const Group& group) {
  return group.call < 0 && graph[group.tasks[0].node].frozen;
}

/// Takes a specialised graph.
Fused fuse(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle);

}  // namespace fusile::fusion
