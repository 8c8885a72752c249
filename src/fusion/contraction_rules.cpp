#include "fusion/contraction_rules.h"

#include <algorithm>
#include <set>

#include "fusion/contractions.h"
#include "fusion/nesting.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;

/// A slice of a shared product is tiled on its own only if it is this long. Each slice reads the
/// other operand again, so thin ones are costly.
constexpr double kShortestSharedSlice = 128;
constexpr double kSmallestMatrix = 4096;

/// The stored values that an inlined one is made from.
std::set<Value> sources_of(const ir::Graph& graph, Value value) {
  std::set<Value> met{value}, sources;
  for (std::vector<Value> pending{value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (is_stored(graph[next])) {
      sources.insert(next);
      continue;
    }
    for (const Value operand : graph[next].operands) {
      if (met.insert(operand).second) pending.push_back(operand);
    }
  }
  return sources;
}

}  // namespace

// Only a node in the graph has loops, so `node` is added temporarily.
std::optional<Sides> ContractionRules::sides(const Node& node, Task& task) const {
  const size_t size = graph.nodes.size();
  Value value = graph.add(node);
  if (node.kind != Kind::Copy) value = graph.add({Kind::Copy, node.dtype, node.shape, {value}});
  task = tasks.make(value);
  std::optional<Sides> found = sides_of(graph, tasks, task, oracle);
  graph.nodes.resize(size);
  return found;
}

std::vector<int> ContractionRules::places_in_memory(Value value) const {
  const Task task =
      tasks.make(graph.add({Kind::Copy, graph[value].dtype, graph[value].shape, {value}}));
  graph.nodes.pop_back();
  std::vector<int> places;
  for (const Loops& loops : task.axes) {
    const auto place =
        loops.empty() ? task.order.begin() : std::ranges::find(task.order, loops.back()) + 1;
    places.push_back(static_cast<int>(place - task.order.begin()));
  }
  return places;
}

bool ContractionRules::tiles(const Node& node, bool is_shared) const {
  Task task{};
  const std::optional<Sides> found = sides(node, task);
  return found && found->contractions <= limits.max_contractions &&
         (!is_shared || !found->shortest_slice || found->shortest_slice >= kShortestSharedSlice);
}

std::optional<bool> ContractionRules::stores(Value value, const Demand& demand) const {
  // A value computed from very little data, such as a dropout mask, is inlined too: materialising
  // it would cancel the memory that nesting saves.
  constexpr double kNextToNothing = 1.0 / 32;
  if (demand.all_reuses && !demand.all_reuses->empty() &&
      (inlined[value].contracts || (demand.reuses.empty() && share_read(value) < kNextToNothing))) {
    std::vector<Expr> reuses;
    for (const auto& [contract, reuse] : *demand.all_reuses) reuses.push_back(reuse);
    if (is_worth_nesting(value, reuses)) return false;
  }
  const bool is_only_multiplied = demand.reuses.size() >= demand.users;
  if (!demand.reuses.empty()) return !is_only_multiplied || !inlines(value, demand.reuses);
  if (inlined[value].contracts) return demand.separate_evaluations > 1.01;
  return std::nullopt;
}

bool ContractionRules::inlines_operand(const Node& contract, int which) const {
  const Value operand = contract.operands[which];
  if (inlined[operand].ops == 0 || graph[operand].streamed) return true;
  if (contract.streamed && inlined[operand].contracts) return false;
  const Expr reuse = extent_of(graph, contract, which == 0 ? Role::Column : Role::Row);
  return inlines(operand, {reuse}) && (!inlined[operand].contracts || can_nest(contract, which));
}

double ContractionRules::share_read(Value value) const {
  const auto elements = [&](Value v) { return estimate(sym::product(graph[v].shape), oracle); };
  double bytes_read = 0;
  for (const Value source : sources_of(graph, value))
    bytes_read += std::min(elements(source), elements(value)) * ir::bytes(graph[source].dtype);
  return bytes_read / (elements(value) * ir::bytes(graph[value].dtype));
}

bool ContractionRules::inlines(Value operand, const std::vector<Expr>& reuses) const {
  if (inlined[operand].contracts) return is_worth_nesting(operand, reuses);
  // An operand that is larger than its sources, such as a dequantised weight, is never
  // materialised.
  if (share_read(operand) < 0.9) return true;
  // If an earlier kernel computes a source, it can store the operand instead at no extra cost. This
  // does not apply to a source that is just a few indices that select whole matrices.
  const auto elements = [&](Value v) { return estimate(sym::product(graph[v].shape), oracle); };
  const auto is_computed = [&](Value source) {
    return is_task(graph[source]) && (graph[source].dtype != ir::DType::I64 ||
                                      elements(source) * kSmallestMatrix > elements(operand));
  };
  return reuses.size() == 1 && inlined[operand].cost <= kCheap &&
         std::ranges::none_of(sources_of(graph, operand), is_computed) &&
         oracle.prefers(sym::at_most(reuses[0], limits.operand_reuse));
}

bool ContractionRules::is_worth_nesting(Value operand, const std::vector<Expr>& reuses) const {
  return !inlined[operand].nests &&
         fusion::is_worth_nesting(graph[operand].shape, reuses, limits, oracle);
}

// Nesting needs the operand's side and depth to map onto the rows and columns of the contractions
// inside it, so that a tile of the operand is a tile of their result.
bool ContractionRules::can_nest(const Node& contract, int which) const {
  const Value operand = contract.operands[which];
  const ir::Shape other = graph[contract.operands[1 - which]].shape;
  Task task{};
  const std::optional<Sides> inner =
      sides({Kind::Copy, graph[operand].dtype, graph[operand].shape, {operand}}, task);
  if (!inner) return false;
  Loops depth, own;
  for (int dim = 0; dim < task.axes.size(); ++dim) {
    const bool is_depth = std::ranges::count(contract.dims, dim) > 0;
    if (is_depth || other[dim] == 1)
      std::ranges::copy(task.axes[dim], std::back_inserter(is_depth ? depth : own));
  }
  return (includes(inner->rows, own) && includes(inner->columns, depth)) ||
         (includes(inner->columns, own) && includes(inner->rows, depth));
}

}  // namespace fusile::fusion
