#include "fusion/nesting.h"

#include <algorithm>
#include <set>

#include "fusion/contractions.h"
#include "fusion/task.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;

/// The nested value's longest axis must be `kRatio` times the width of each user's result. In a
/// batch of matrices, such as attention's scores, it is enough that two axes are half that long,
/// for widths up to `kWidestHead`.
constexpr int64_t kRatio = 8, kWidestHead = 256;

/// Whether a sum's last reduced axis can be summed first as a contraction, with the remaining axes
/// as its rows and batch.
bool is_sum_of_lines(const ir::Graph& graph, const Node& node) {
  if (node.kind != Kind::Reduce || node.op != ir::Op::Add || node.dims.empty()) return false;
  const ir::Shape& shape = graph[node.operands[0]].shape;
  const ir::Shape lines = ir::without(shape, {node.dims.back()});
  return ir::is_float(node.dtype) && !ir::is_narrow_float(node.dtype) && !lines.empty() &&
         lines.back() != 1 && shape[node.dims.back()] != 1;
}

/// The sums among a contraction's users, if the contraction is worth nesting in all of its other
/// users.
std::set<Value> sums_in_the_way(const ir::Graph& graph, const ir::Users& users, Value contract,
                                const Limits& limits, sym::Oracle& oracle) {
  std::set<Value> met{contract}, sums;
  std::vector<Expr> reuses;
  for (const Value value : met) {
    for (const Value user : users[value]) {
      if (user == ir::kOutside || reuses.size() + sums.size() > kMostUses) return {};
      const Node& node = graph[user];
      if (node.kind == Kind::Map || ir::is_plain_view(node)) {
        met.insert(user);
      } else if (is_sum_of_lines(graph, node)) {
        sums.insert(user);
      } else if (node.kind == Kind::Contract && !node.streamed) {
        if (node.operands[0] == value) reuses.push_back(extent_of(graph, node, Role::Column));
        if (node.operands[1] == value) reuses.push_back(extent_of(graph, node, Role::Row));
      } else {
        return {};
      }
    }
  }
  if (sums.empty() || reuses.empty()) return {};
  reuses.insert(reuses.end(), sums.size(), 1);
  return is_worth_nesting(graph[contract].shape, reuses, limits, oracle) ? sums : std::set<Value>();
}

}  // namespace

bool is_worth_nesting(ir::Shape shape, const std::vector<Expr>& reuses, const Limits& limits,
                      sym::Oracle& oracle) {
  if (reuses.size() > kMostUses || shape.size() < 2) return false;
  std::ranges::stable_sort(shape, std::greater(),
                           [&](const Expr& e) { return estimate(e, oracle); });
  const auto is_at_most = [&](const Expr& a, const Expr& b) {
    return oracle.ask(sym::at_most(a, b));
  };
  const auto is_narrow = [&](const Expr& side) {
    if (!is_at_most(side, limits.nested_side)) return false;
    const bool is_batch_of_squares = shape.size() > 2 && is_at_most(side, kWidestHead);
    return (is_batch_of_squares && is_at_most(kRatio / 2 * side, shape[1])) ||
           (is_at_most(limits.held_row + 1, shape[0]) && is_at_most(kRatio * side, shape[0]));
  };
  return std::ranges::all_of(reuses, is_narrow) &&
         is_at_most(limits.nested_elements, sym::product(shape));
}

ir::Graph nest_in_sums(ir::Graph graph, const Limits& limits, sym::Oracle& oracle) {
  if (std::ranges::count(graph.nodes, Kind::Contract, &Node::kind) < 2) return graph;
  const ir::Users users = ir::users_of(graph);
  std::set<Value> sums;
  for (Value v = 0; v < graph.size(); ++v) {
    if (graph[v].kind == Kind::Contract && !graph[v].streamed)
      sums.merge(sums_in_the_way(graph, users, v, limits, oracle));
  }
  if (sums.empty()) return graph;
  ir::Rewriter to(oracle);
  return to.run(graph, [&](Value value, Node node) {
    if (!sums.contains(value)) return to.add(std::move(node));
    // The result's last axis gives the rows, and the others the batch.
    ir::Shape shape = to[node.operands[0]].shape;
    const std::vector<int> others(node.dims.begin(), node.dims.end() - 1);
    node.dims = {node.dims.back()};
    node.shape = ir::without(shape, node.dims);
    node.strides.clear();
    shape[node.dims[0] == node.rank() ? node.rank() - 1 : node.rank()] = 1;
    node.operands.push_back(to.fill(shape, ir::Literal::of(node.dtype, 1.0)));
    node.kind = Kind::Contract;
    node.op.reset();
    const Value lines = to.add(std::move(node));
    return others.empty() ? lines : to.reduce(ir::Op::Add, lines, others);
  });
}

}  // namespace fusile::fusion
