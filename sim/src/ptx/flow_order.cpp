#include "ptx/flow_order.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace fusile::sim {
namespace {

using Edges = std::vector<std::vector<int>>;

Edges successors_of(const std::vector<Instruction>& code) {
  Edges successors(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    const bool leaves = code[i].stops || code[i].target >= 0;
    if (code[i].target >= 0) successors[i].push_back(code[i].target);
    if (!leaves || code[i].is_guarded) successors[i].push_back(static_cast<int>(i) + 1);
  }
  return successors;
}

std::vector<int> reverse_postorder(const Edges& successors) {
  std::vector<int> order;
  std::vector<bool> seen(successors.size());
  std::vector<std::pair<int, size_t>> path{{0, 0}};
  seen[0] = true;
  while (!path.empty()) {
    auto& [node, edge] = path.back();
    if (edge == successors[node].size()) {
      order.push_back(node);
      path.pop_back();
    } else if (const int next = successors[node][edge++]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
  std::reverse(order.begin(), order.end());
  return order;
}

// Renumbers the nodes by their place in `order`, so that back edges are those that descend.
Edges predecessors_in(const std::vector<int>& order, const Edges& successors) {
  std::vector<int> place(successors.size());
  for (size_t i = 0; i < order.size(); ++i) place[order[i]] = static_cast<int>(i);
  Edges predecessors(order.size());
  for (const int node : order) {
    for (const int next : successors[node]) predecessors[place[next]].push_back(place[node]);
  }
  return predecessors;
}

// For each node, the headers of the loops around it, outermost first, and then its own place.
std::vector<std::vector<int>> nesting_keys(const Edges& predecessors) {
  std::vector<std::vector<int>> keys(predecessors.size());
  for (int header = 0; header < std::ssize(keys); ++header) {
    bool heads_loop = false;
    std::vector<int> pending = predecessors[header];
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      if (node < header) continue;
      heads_loop = true;
      if (node == header || (!keys[node].empty() && keys[node].back() == header)) continue;
      keys[node].push_back(header);
      pending.insert(pending.end(), predecessors[node].begin(), predecessors[node].end());
    }
    keys[header].push_back(header);
    if (heads_loop) keys[header].push_back(INT_MAX);
  }
  return keys;
}

void mark_block_ends(std::vector<Instruction>& code) {
  for (Instruction& instruction : code) {
    if (instruction.stops || instruction.target >= 0) instruction.ends_block = true;
    if (instruction.target > 0) code[instruction.target - 1].ends_block = true;
  }
}

}  // namespace

void order_control_flow(std::vector<Instruction>& code) {
  mark_block_ends(code);
  const Edges successors = successors_of(code);
  const std::vector<int> order = reverse_postorder(successors);
  const std::vector<std::vector<int>> keys = nesting_keys(predecessors_in(order, successors));
  std::vector<int> places(order.size());
  for (size_t i = 0; i < places.size(); ++i) places[i] = static_cast<int>(i);
  std::sort(places.begin(), places.end(), [&](int a, int b) { return keys[a] < keys[b]; });
  int rank = 0;
  for (const int place : places) code[order[place]].rank = rank++;
}

}  // namespace fusile::sim
