#include "fusion/sides.h"

#include <algorithm>

#include "fusion/contractions.h"

namespace fusile::fusion {

std::optional<Sides> sides_of(const ir::Graph& graph, const Tasks& tasks, const Task& task,
                              const sym::Oracle& oracle) {
  if (task.order.empty()) return std::nullopt;
  Sides sides;
  for (const Read& element : tasks.contractions(task)) {
    const ir::Node& node = graph[element.value];
    const std::vector<Role> roles = roles_of(graph, node);
    std::map<Role, Loops> loops;
    Role fastest = Role::Batch;
    for (const Loop& loop : task.order) {
      std::optional<Role> role;
      for (size_t dim = 0; dim < roles.size(); ++dim) {
        if (!element.index[dim].uses(loop.var)) continue;
        if (role && role != roles[dim]) return std::nullopt;
        role = roles[dim];
      }
      if (!role) return std::nullopt;
      loops[fastest = *role].push_back(loop);
    }
    const Loops& rows = loops[fastest == Role::Row ? Role::Column : Role::Row];
    if (fastest == Role::Batch ||
        (sides.contractions > 0 && (rows != sides.rows || loops[fastest] != sides.columns))) {
      return std::nullopt;
    }
    if (sides.streams || (node.streamed && sides.contractions > 0)) return std::nullopt;
    sides.streams = node.streamed;
    sides.streams_columns = graph[node.operands[fastest == Role::Row ? 0 : 1]].streamed;
    sides.has_frozen_operand =
        std::ranges::any_of(node.operands, [&](Value v) { return graph[v].frozen; });
    sides.rows = rows;
    sides.columns = loops[fastest];
    ++sides.contractions;
    sides.words += ir::bytes(node.dtype) / 4;
    sides.depth = sides.depth + depth_of(graph, node);
    for (const Role role : {Role::Row, Role::Column}) {
      const double length = estimate(count(loops[role]), oracle);
      if (length < estimate(extent_of(graph, node, role), oracle))
        sides.shortest_slice = std::min(length, sides.shortest_slice.value_or(length));
    }
  }
  return sides;
}

bool includes(const Loops& loops, const Loops& part) {
  return std::ranges::all_of(part, [&](const Loop& loop) { return contains(loops, loop.var); });
}

}  // namespace fusile::fusion
