// Graphs of work, and the executable instances that are made of them.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "machine/global_memory.h"

namespace fusile::sim {

// A launch, a copy or a fill. It holds copies of its arguments, taken when it was made.
using Work = std::function<void()>;

// Handles are numbers that are never used twice, so a stale one is always refused.
using Handle = uint64_t;

struct Graph {
  struct Node {
    Work work;
    std::vector<Handle> dependencies;
  };
  std::map<Handle, Node> nodes;
  // The starts and sizes of the host memory that is declared whenever the graph runs.
  std::vector<std::pair<uint64_t, uint64_t>> declared;
};

class Graphs {
 public:
  Handle create();
  Graph& graph_at(Handle graph);
  Handle add_node(Handle graph, std::span<const Handle> dependencies, Work work);
  void destroy(Handle graph);

  // An instance is a copy, which later changes to the graph leave alone.
  Handle instantiate(Handle graph);
  // The node must still be in the graph that the instance was made of.
  void update(Handle instance, Handle node, Work work);
  // Among the ready nodes the newest runs first, to expose a missing dependency.
  void run(Handle instance, GlobalMemory& memory);
  void destroy_instance(Handle instance);

 private:
  struct Instance {
    Handle source;
    Graph graph;
    std::vector<Handle> order;
  };

  Instance& instance_at(Handle instance);

  Handle latest_ = 0;
  std::map<Handle, Graph> graphs_;
  std::map<Handle, Instance> instances_;
};

}  // namespace fusile::sim
