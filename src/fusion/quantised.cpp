#include "fusion/quantised.h"

#include "fusion/frozen.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::Value;

/// The byte tensor in `(bytes - zero) * scale`, looking through views and casts.
std::optional<Value> bytes_behind(const ir::Graph& graph, Value value, int ops_left = 2) {
  const Node& node = graph[value];
  if (ir::is_plain_view(node) || node.kind == Kind::Reshape)
    return bytes_behind(graph, node.operands[0], ops_left);
  if (ir::is_integer(node.dtype) && ir::bytes(node.dtype) == 1) return value;
  if (node.kind != Kind::Map) return std::nullopt;
  if (node.op == Op::Cast) return bytes_behind(graph, node.operands[0], ops_left);
  if (ops_left == 0 || (node.op != Op::Sub && node.op != Op::Mul)) return std::nullopt;
  const std::optional<Value> first = bytes_behind(graph, node.operands[0], ops_left - 1);
  return first || node.op == Op::Sub ? first : bytes_behind(graph, node.operands[1], ops_left - 1);
}

}  // namespace

ir::Graph store_quantised_activations(ir::Graph graph, const sym::Oracle& oracle) {
  if (graph.weights.empty()) return graph;
  const std::vector<bool> is_frozen = frozen_values(graph);
  std::set<Value> stored;
  for (const Node& node : graph.nodes) {
    if (node.kind != Kind::Contract || !ir::is_float(node.dtype)) continue;
    const Value a = node.operands[0], b = node.operands[1];
    if (is_frozen[a] || !is_frozen[b] || !bytes_behind(graph, b)) continue;
    const std::optional<Value> bytes = bytes_behind(graph, a);
    if (bytes && !is_frozen[*bytes] && !graph[*bytes].streamed) stored.insert(*bytes);
  }
  if (stored.empty()) return graph;
  ir::Rewriter to(oracle);
  return to.run(graph, [&](Value v, Node node) {
    const Value moved = to.add(std::move(node));
    return stored.contains(v) ? to.store(moved) : moved;
  });
}

}  // namespace fusile::fusion
