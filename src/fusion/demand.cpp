#include "fusion/demand.h"

#include <algorithm>

#include "fusion/contractions.h"
#include "fusion/nesting.h"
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

/// The demand of the value to store so that `value` is a strided tensor. For a view that is its
/// base, whose strides are set if the view needs them to be. Null if the view cannot have strides.
Demand* to_store(const ir::Graph& graph, Value value, std::vector<Demand>& demands,
                 const sym::Oracle& oracle) {
  const ir::Node& view = graph[value];
  if (!ir::is_plain_view(view)) return &demands[value];
  Demand& base = demands[view.operands[0]];
  const std::vector<Expr> row_major = ir::dense_strides(graph[view.operands[0]].shape);
  if (!is_affine(view_offset(view, row_major, oracle), view.rank())) return nullptr;
  const auto is_simple = [&](const Expr& e) { return is_affine(e, view.rank()); };
  if (!base.strides && !std::ranges::all_of(view.index, is_simple)) base.strides = row_major;
  return &base;
}

}  // namespace

std::vector<Demand> find_demands(const ir::Graph& graph, const sym::Oracle& oracle) {
  std::vector<Demand> demands(graph.nodes.size());
  const auto use = [&](Value value, Value root, double times = 1, double separate_times = 1) {
    Demand& demand = demands[value];
    demand.root = demand.users++ == 0 || demand.root == root ? root : value;
    demand.evaluations += times;
    demand.separate_evaluations += separate_times;
  };
  for (int i = 0; i < graph.outputs.size(); ++i) {
    const Value value = graph.outputs[i].value;
    if (!demands[value].strides) demands[value].strides = graph.outputs[i].strides;
    demands[value].outputs.push_back(i);
    demands[value].all_reuses.reset();
    use(value, value);
  }
  for (const ir::Update& update : graph.updates) {
    demands[update.value].all_reuses.reset();
    use(update.value, update.value);
  }

  const auto elements = [&](Value v) { return estimate(sym::product(graph[v].shape), oracle); };
  // A view's elements as a fraction of its operand's: exactly, and with a small overlap (as between
  // pieces) ignored.
  const auto share = [&](Value view) {
    const double ratio = elements(view) / std::max(elements(graph[view].operands[0]), 1.0);
    return std::pair(ratio, ratio < 1.3 ? std::min(ratio, 1.0) : ratio);
  };
  for (Value v = graph.size(); v-- > 0;) {
    const ir::Node& node = graph[v];
    Demand& own = demands[v];
    if (own.users == 0) own.root = v;
    if (own.root != v) own.separate_evaluations = 1;
    for (int i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      if (node.kind == Kind::Map &&
          std::ranges::find(node.operands, operand) != node.operands.begin() + i)
        continue;
      Demand& demand = demands[operand];
      if (node.kind == Kind::View && i == 0) {
        // A view that is an output is stored, and its other users read it from there.
        const auto [ratio, rough_ratio] = share(v);
        use(operand, operand, ratio * (own.outputs.empty() ? own.evaluations : 1),
            rough_ratio * (own.outputs.empty() ? own.separate_evaluations : 1));
      } else {
        use(operand, node.kind == Kind::Map ? own.root : operand);
      }
      if (node.kind == Kind::Call) {
        if (Demand* stored = to_store(graph, operand, demands, oracle)) stored->in_memory = true;
      }
      if (node.kind == Kind::Contract) {
        // The reuse of a small slice, or of overlapping windows, says little about the reuse of
        // their base.
        const double ratio = ir::is_plain_view(graph[operand]) ? share(operand).first : 1;
        const Expr reuse = extent_of(graph, node, i == 0 ? Role::Column : Role::Row);
        if (Demand* stored =
                ratio < 0.25 || ratio > 1.3 ? nullptr : to_store(graph, operand, demands, oracle))
          stored->reuses.push_back(reuse);
        if (demand.all_reuses) demand.all_reuses->emplace(v, reuse);
      } else if (own.all_reuses && demand.all_reuses && own.all_reuses->size() <= kMostUses &&
                 (node.kind == Kind::Map || (ir::is_plain_view(node) && share(v).second <= 1))) {
        demand.all_reuses->insert(own.all_reuses->begin(), own.all_reuses->end());
      } else {
        demand.all_reuses.reset();
      }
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
