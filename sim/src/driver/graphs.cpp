#include "driver/graphs.h"

#include <algorithm>
#include <queue>

#include "error.h"

namespace fusile::sim {
namespace {

std::vector<Handle> newest_ready_first(const Graph& graph) {
  std::map<Handle, size_t> awaited;
  std::map<Handle, std::vector<Handle>> dependents;
  std::priority_queue<Handle> ready;
  for (const auto& [handle, node] : graph.nodes) {
    awaited[handle] = node.dependencies.size();
    for (const Handle dependency : node.dependencies) dependents[dependency].push_back(handle);
    if (node.dependencies.empty()) ready.push(handle);
  }
  std::vector<Handle> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const Handle dependent : dependents[order.back()]) {
      if (--awaited[dependent] == 0) ready.push(dependent);
    }
  }
  return order;
}

class DeclaredForRun {
 public:
  DeclaredForRun(const Graph& graph, GlobalMemory& memory) : graph_(graph), memory_(memory) {
    for (const auto& [start, bytes] : graph_.declared) memory_.declare(start, bytes);
  }
  DeclaredForRun(const DeclaredForRun&) = delete;
  DeclaredForRun& operator=(const DeclaredForRun&) = delete;
  ~DeclaredForRun() {
    for (const auto& [start, bytes] : graph_.declared) memory_.undeclare(start, bytes);
  }

 private:
  const Graph& graph_;
  GlobalMemory& memory_;
};

}  // namespace

Handle Graphs::create() { return graphs_.try_emplace(++latest_).first->first; }

Graph& Graphs::graph_at(Handle graph) {
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) fail(Status::kInvalidValue, "the graph does not exist");
  return found->second;
}

Handle Graphs::add_node(Handle graph, std::span<const Handle> dependencies, Work work) {
  auto& nodes = graph_at(graph).nodes;
  for (const Handle dependency : dependencies) {
    if (!nodes.contains(dependency) || std::ranges::count(dependencies, dependency) > 1) {
      fail(Status::kInvalidValue, "a node's dependencies must be distinct nodes of its graph");
    }
  }
  nodes[++latest_] = {std::move(work), {dependencies.begin(), dependencies.end()}};
  return latest_;
}

void Graphs::destroy(Handle graph) {
  graph_at(graph);
  graphs_.erase(graph);
}

Handle Graphs::instantiate(Handle graph) {
  const Graph& source = graph_at(graph);
  instances_[++latest_] = {graph, source, newest_ready_first(source)};
  return latest_;
}

Graphs::Instance& Graphs::instance_at(Handle instance) {
  const auto found = instances_.find(instance);
  if (found == instances_.end()) fail(Status::kInvalidValue, "the executable graph does not exist");
  return found->second;
}

void Graphs::update(Handle instance, Handle node, Work work) {
  Instance& updated = instance_at(instance);
  if (!graphs_.contains(updated.source)) {
    fail(Status::kInvalidValue, "the node has been destroyed with its graph");
  }
  const auto found = updated.graph.nodes.find(node);
  if (found == updated.graph.nodes.end()) {
    fail(Status::kInvalidValue, "the node was not in the graph when that was instantiated");
  }
  found->second.work = std::move(work);
}

void Graphs::run(Handle instance, GlobalMemory& memory) {
  const Instance& running = instance_at(instance);
  const DeclaredForRun declared(running.graph, memory);
  for (const Handle node : running.order) running.graph.nodes.at(node).work();
}

void Graphs::destroy_instance(Handle instance) {
  instance_at(instance);
  instances_.erase(instance);
}

}  // namespace fusile::sim
