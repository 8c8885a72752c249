#include "fusion/demand.h"

#include <algorithm>

#include "ir/layout.h"
#include "ir/specialise.h"
#include "sym/simplify.h"

namespace fusile::fusion {

using ir::Kind;

namespace {

Expr view_offset(const ir::Node& view, const std::vector<Expr>& strides,
                 const sym::Oracle& oracle) {
  return sym::simplify(ir::offset_of(view.index, strides),
                       ir::axis_facts(view.shape, oracle.facts()));
}

bool is_affine(const Expr& offset, int rank) {
  for (int dim = 0; dim < rank; ++dim) {
    const std::optional<Expr> stride = sym::stride_of(offset, ir::axis(dim));
    if (!stride || stride->varies()) return false;
  }
  return true;
}

/// A view is free if its base is in memory, in an order that lets the view have strides.
void want_in_memory(const ir::Graph& graph, Value value, std::vector<Demand>& demands,
                    const sym::Oracle& oracle) {
  const ir::Node& view = graph[value];
  if (!ir::is_plain_view(view)) {
    demands[value].in_memory = true;
    return;
  }
  Demand& base = demands[view.operands[0]];
  const std::vector<Expr> row_major = ir::dense_strides(graph[view.operands[0]].shape);
  if (!is_affine(view_offset(view, row_major, oracle), view.rank())) return;
  base.in_memory = true;
  const auto is_simple = [&](const Expr& e) { return is_affine(e, view.rank()); };
  if (!base.strides && !std::ranges::all_of(view.index, is_simple)) base.strides = row_major;
}

}  // namespace

std::vector<Demand> find_demands(const ir::Graph& graph, const sym::Oracle& oracle) {
  std::vector<Demand> demands(graph.nodes.size());
  for (int i = 0; i < graph.outputs.size(); ++i) {
    Demand& demand = demands[graph.outputs[i].value];
    if (!demand.strides) demand.strides = graph.outputs[i].strides;
    demand.outputs.push_back(i);
    demand.evaluations += 1;
    ++demand.users;
  }
  for (const ir::Update& update : graph.updates) {
    demands[update.value].evaluations += 1;
    ++demands[update.value].users;
  }
  const auto elements = [&](Value v) { return typical(sym::product(graph[v].shape), oracle); };
  for (Value v = graph.size(); v-- > 0;) {
    const ir::Node& node = graph[v];
    const Demand& own = demands[v];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      if (node.kind == Kind::Map &&
          std::ranges::find(node.operands, operand) != node.operands.begin() + i)
        continue;
      Demand& demand = demands[operand];
      ++demand.users;
      if (node.kind == Kind::View && i == 0) {
        // A view that is an output is stored, and its other users read it from there.
        const double uses = own.outputs.empty() ? own.evaluations : 1;
        demand.evaluations += uses * elements(v) / std::max(elements(operand), 1.0);
      } else {
        demand.evaluations += 1;
      }
      if (node.kind == Kind::Matmul || node.kind == Kind::Call)
        want_in_memory(graph, operand, demands, oracle);
      const bool becomes_it = node.kind == Kind::Scatter && i == 0;
      if (becomes_it && !demand.strides) demand.strides = own.strides;
      if (node.kind == Kind::Copy && !node.strides.empty() && !demand.strides)
        demand.strides = node.strides;
    }
  }
  return demands;
}

std::pair<Value, Expr> stored_offset(const ir::Graph& graph, Value value,
                                     const sym::Oracle& oracle) {
  const ir::Node& node = graph[value];
  if (is_stored(node)) return {value, ir::offset_of(ir::identity_index(node.shape), node.strides)};
  return {node.operands[0], view_offset(node, graph[node.operands[0]].strides, oracle)};
}

std::optional<Strided> as_strided(const ir::Graph& graph, Value value, const sym::Oracle& oracle) {
  const ir::Node& node = graph[value];
  if (is_stored(node)) return Strided{value, node.strides, 0};
  if (!ir::is_plain_view(node) || !is_stored(graph[node.operands[0]])) return std::nullopt;
  const auto [base, offset] = stored_offset(graph, value, oracle);
  if (!is_affine(offset, node.rank())) return std::nullopt;
  Strided strided{base, std::vector<Expr>(node.shape.size()), offset};
  Expr dense = 1;
  for (int dim = node.rank(); dim-- > 0;) {
    const Expr stride = node.shape[dim] == 1 ? dense : *sym::stride_of(offset, ir::axis(dim));
    if (!oracle.facts().proves({stride})) return std::nullopt;
    strided.strides[dim] = stride;
    strided.offset = sym::substitute(strided.offset, ir::axis(dim), 0);
    dense = stride * node.shape[dim];
  }
  return strided;
}

}  // namespace fusile::fusion
