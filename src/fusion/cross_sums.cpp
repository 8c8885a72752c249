#include "fusion/cross_sums.h"

#include <algorithm>
#include <numeric>

#include "fusion/contractions.h"
#include "fusion/demand.h"
#include "fusion/long_sums.h"
#include "fusion/nesting.h"
#include "ir/layout.h"
#include "ir/specialise.h"
#include "sym/simplify.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;
using Index = std::vector<Expr>;

/// A cross sum's result is at most this many times as large as its leader's.
constexpr double kLargestShare = 4;

bool is_inlined(const Node& node) { return node.kind == Kind::Map || ir::is_plain_view(node); }

/// The axes that a contraction's operand `which` has to itself.
std::vector<int> side_of(const ir::Graph& graph, const Node& contract, int which) {
  const ir::Shape &own = graph[contract.operands[which]].shape,
                  &other = graph[contract.operands[1 - which]].shape;
  std::vector<int> dims;
  for (int dim = 0; dim < own.size(); ++dim) {
    if (own[dim] != 1 && other[dim] == 1) dims.push_back(dim);
  }
  return dims;
}

/// A contraction's operand that uses each element of the nested product exactly once.
struct Use {
  Value contract;
  int which;
  ir::Shape shape;
  std::vector<Expr> steps;  // by axis, through the product's elements in row-major order

  /// The index into `other` of the element of the product that this use has at its current point.
  Index position_in(const Use& other, const sym::Facts& sizes) const {
    const Expr element = ir::offset_of(ir::identity_index(shape), steps);
    const sym::Facts facts = ir::axis_facts(shape, sizes);
    Index index(other.shape.size());
    for (size_t dim = 0; dim < index.size(); ++dim) {
      if (other.shape[dim] != 1)
        index[dim] = sym::simplify(element / other.steps[dim] % other.shape[dim], facts);
    }
    return index;
  }
};

/// Cross sums are kept in their leader's type, and multiplied with its instructions.
bool sum_alike(const Node& a, const Node& b) { return a.dtype == b.dtype && a.tf32 == b.tf32; }

class Aligner {
 public:
  Aligner(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle)
      : graph_(graph), limits_(limits), oracle_(oracle), to_(oracle) {}

  bool find() {
    const std::vector<Demand> demands = find_demands(graph_, oracle_);
    for (Value v = 0; v < graph_.size(); ++v) {
      const auto& users = demands[v].all_reuses;
      if (graph_[v].kind != Kind::Contract || graph_[v].streamed || !users || users->size() < 2)
        continue;
      std::vector<Expr> reuses;
      std::vector<Use> uses;
      for (const auto& [contract, reuse] : *users) {
        reuses.push_back(reuse);
        if (std::optional<Use> use = use_of(v, contract)) uses.push_back(*std::move(use));
      }
      if (uses.size() < 2 || !is_worth_nesting(graph_[v].shape, reuses, limits_, oracle_)) continue;
      for (size_t i = 0; i < uses.size(); ++i) choose(uses[i], std::span(uses).subspan(i + 1));
    }
    return !leaders_.empty();
  }

  ir::Graph rewrite() {
    return to_.run(graph_, [&](Value v, Node node) {
      if (leaders_.contains(v)) return lead(std::move(node), leaders_.at(v));
      return crossings_.contains(v) ? cross(std::move(node), crossings_.at(v))
                                    : to_.add(std::move(node));
    });
  }

 private:
  struct Crossing {
    Use leader, own;
    Expr runs;
  };

  bool is_taken(Value v) const { return leaders_.contains(v) || crossings_.contains(v); }

  std::optional<Index> index_into(Value product, Value value, const Index& at,
                                  const sym::Facts& facts, std::set<Value>& met) const {
    const Node& node = graph_[value];
    if (value == product) return at;
    if (value < product || !is_inlined(node) || !met.insert(value).second) return std::nullopt;
    for (const Value operand : node.operands) {
      const Index below = node.kind == Kind::Map ? at : ir::index_at(node, at, facts);
      if (std::optional<Index> found = index_into(product, operand, below, facts, met))
        return found;
    }
    return std::nullopt;
  }

  std::optional<Use> use_of(Value product, Value contract) const {
    const Node& node = graph_[contract];
    if (node.streamed || !node.index.empty() || !ir::is_float(node.dtype)) return std::nullopt;
    for (const int which : {0, 1}) {
      const ir::Shape& shape = graph_[node.operands[which]].shape;
      const sym::Facts facts = ir::axis_facts(shape, oracle_.facts());
      std::set<Value> met;
      const Index own = ir::identity_index(shape);
      const std::optional<Index> at = index_into(product, node.operands[which], own, facts, met);
      if (!at) continue;
      const Expr element =
          sym::simplify(ir::offset_of(*at, ir::dense_strides(graph_[product].shape)), facts);
      Use use{contract, which, shape};
      for (int dim = 0; dim < shape.size(); ++dim)
        use.steps.push_back(sym::stride_of(element, ir::axis(dim)).value_or(0));
      Expr covered = 1;
      for (size_t i = 0; i < shape.size(); ++i) {
        const auto next = std::ranges::find(use.steps, covered);
        if (next != use.steps.end()) covered = covered * shape[next - use.steps.begin()];
      }
      if (element == ir::offset_of(own, use.steps) && covered == sym::product(shape) &&
          covered == sym::product(graph_[product].shape)) {
        return use;
      }
    }
    return std::nullopt;
  }

  /// Whether everything that `value` needs is available, or can be inlined, at the position of
  /// `leader`.
  bool is_ready(Value value, Value leader) const {
    std::set<Value, std::greater<>> needed(graph_[value].operands.begin(),
                                           graph_[value].operands.end());
    for (const Value v : needed) {
      if (v < leader) break;
      if (!is_inlined(graph_[v]) && !graph_[v].operands.empty()) return false;
      needed.insert(graph_[v].operands.begin(), graph_[v].operands.end());
    }
    return true;
  }

  bool sums_down_the_rows(const Use& leader, const Use& own) const {
    const std::vector<int> rows = side_of(graph_, graph_[leader.contract], leader.which);
    const Index at = leader.position_in(own, oracle_.facts());
    const ir::Shape& factor = graph_[graph_[own.contract].operands[1 - own.which]].shape;
    const sym::Symbol depth = ir::axis(static_cast<int>(leader.shape.size()) - 1);
    for (int dim = 0; dim < at.size(); ++dim) {
      // The other factor must be the same all along the leader's depth.
      if (factor[dim] != 1 && at[dim].uses(depth)) return false;
      const bool is_summed = std::ranges::count(graph_[own.contract].dims, dim) > 0;
      for (const sym::Symbol symbol : at[dim].symbols()) {
        if (symbol.kind == sym::Symbol::Kind::Loop &&
            is_summed != (std::ranges::count(rows, symbol.id) > 0)) {
          return false;
        }
      }
    }
    return !rows.empty() && leader.shape.back() != 1;
  }

  Expr side_length(const Use& use, int which) const {
    return extent_of(graph_, graph_[use.contract], which == 0 ? Role::Row : Role::Column);
  }

  void choose(const Use& leader, std::span<const Use> later) {
    const Node& node = graph_[leader.contract];
    const auto elements = [&](Value v) { return estimate(sym::product(graph_[v].shape), oracle_); };
    if (is_taken(leader.contract) || node.dims != std::vector{node.rank()} ||
        side_length(leader, 1 - leader.which) == 1) {
      return;
    }
    std::vector<Use> crossing;
    Expr widest = 1;
    for (const Use& use : later) {
      if (is_taken(use.contract) || !sum_alike(graph_[use.contract], node) ||
          elements(use.contract) > kLargestShare * elements(leader.contract) ||
          !is_ready(use.contract, leader.contract) || !sums_down_the_rows(leader, use)) {
        continue;
      }
      crossing.push_back(use);
      widest = max(widest, side_length(use, 1 - use.which));
    }
    if (crossing.empty()) return;
    const Expr matrices = extent_of(graph_, node, Role::Batch);
    const Expr runs = positive_size(
        min(ceil_div(limits_.cross_runs, matrices),
            ceil_div(side_length(leader, leader.which), limits_.cross_run_ratio * widest)),
        oracle_);
    // Too few runs would leave too little parallelism, which costs more than recomputing the
    // product.
    if (!oracle_.prefers(sym::at_most(limits_.cross_runs / 4, matrices * runs))) return;
    leaders_.emplace(leader.contract, leader);
    for (const Use& use : crossing) crossings_.emplace(use.contract, Crossing{leader, use, runs});
  }

  /// Rewrites a leader to have the nested product as its first operand, and its columns fastest in
  /// memory.
  Value lead(Node node, const Use& use) {
    std::swap(node.operands[0], node.operands[use.which]);
    const std::vector<Role> roles = roles_of(to_.graph(), node);
    std::vector<int> order(roles.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(order, [&](int dim) { return roles[dim] != Role::Column; });
    return partial_results(to_, to_.add(std::move(node)), order);
  }

  Value cross(Node node, const Crossing& crossing) {
    const auto& [leader, own, runs] = crossing;
    const std::vector<int> columns = side_of(graph_, graph_[own.contract], 1 - own.which);
    const Value first = node.operands[own.which], second = node.operands[1 - own.which];
    const ir::Shape result = node.shape, widths = to_[second].shape;
    const std::vector<int> summed = node.dims;
    const int last = static_cast<int>(leader.shape.size());

    ir::Shape shape = leader.shape;
    shape.push_back(1);
    Index at = leader.position_in(own, oracle_.facts());
    node.operands[0] = to_.view(first, shape, at);
    Expr column;  // in the axes of `own`
    for (auto dim = columns.rbegin(); dim != columns.rend(); ++dim) {
      at[*dim] = ir::axis(last) / shape[last] % widths[*dim];
      column = column + ir::axis(*dim) * shape[last];
      shape[last] = shape[last] * widths[*dim];
    }
    for (size_t dim = 0; dim < at.size(); ++dim) at[dim] = widths[dim] == 1 ? 0 : at[dim];
    node.dims = side_of(graph_, graph_[leader.contract], leader.which);
    node.shape = ir::without(shape, node.dims);
    shape[last - 1] = 1;
    node.operands[1] = to_.view(second, shape, at);

    Index back = own.position_in(leader, oracle_.facts());
    back.push_back(column);
    back = ir::without(back, node.dims);
    const auto in_result = [&](sym::Symbol symbol) -> std::optional<Expr> {
      if (symbol.kind != sym::Symbol::Kind::Loop) return std::nullopt;
      const auto before = std::ranges::count_if(summed, [&](int dim) { return dim < symbol.id; });
      return ir::axis(symbol.id - static_cast<int>(before));
    };
    for (Expr& entry : back) entry = sym::substitute(entry, in_result);

    std::ranges::stable_sort(node.dims, std::greater(),
                             [&](int dim) { return estimate(shape[dim], oracle_); });
    const Expr run = positive_size(ceil_div(shape[node.dims[0]], runs), oracle_);
    node.index = {run};
    node.shape.insert(node.shape.begin(),
                      positive_size(ceil_div(shape[node.dims[0]], run), oracle_));
    const Value total = to_.reduce(ir::Op::Add, partial_results(to_, to_.add(node)), {0});
    return to_.view(total, result, back);
  }

  const ir::Graph& graph_;
  const Limits& limits_;
  sym::Oracle& oracle_;
  ir::Rewriter to_;
  std::map<Value, Use> leaders_;
  std::map<Value, Crossing> crossings_;
};

bool holds_contraction(const ir::Graph& graph, Value value) {
  std::set<Value, std::greater<>> met{value};
  for (const Value v : met) {
    if (graph[v].kind == Kind::Contract) return true;
    if (!is_stored(graph[v])) met.insert(graph[v].operands.begin(), graph[v].operands.end());
  }
  return false;
}

/// The contraction that a task stores with no epilogue for later kernels, or null.
const Node* stored_sums(const ir::Graph& graph, const Task& task) {
  const Node &copy = graph[task.node], &sums = graph[copy.operands[0]];
  return copy.boundary && sums.kind == Kind::Contract && !sums.streamed ? &sums : nullptr;
}

}  // namespace

ir::Graph align_cross_sums(ir::Graph graph, const Limits& limits, sym::Oracle& oracle) {
  if (limits.cross_runs == 0 || std::ranges::count(graph.nodes, Kind::Contract, &Node::kind) < 3)
    return graph;
  Aligner aligner(graph, limits, oracle);
  return aligner.find() ? aligner.rewrite() : graph;
}

bool is_cross_sum(const ir::Graph& graph, const Group& group, const Task& task) {
  const Node *leader = stored_sums(graph, group.tasks[0]), *own = stored_sums(graph, task);
  if (leader == nullptr || own == nullptr || !leader->index.empty() || own->index.empty() ||
      leader->dims != std::vector{leader->rank()} || !sum_alike(*own, *leader)) {
    return false;
  }
  const std::vector<int> columns = side_of(graph, *leader, 1);
  ir::Shape shape = graph[leader->operands[0]].shape;
  shape.push_back(1);
  ir::Shape factor = shape;
  factor[leader->rank()] = 1;
  factor.back() = own->shape.back();
  const auto has_other_runs = [&](const Task& other) {
    return graph[other.node].shape[0] != own->shape[0];
  };
  const auto is_fastest = [&](int dim) {
    return contains(group.tasks[0].axes[dim], group.tasks[0].order.back().var);
  };
  return graph[own->operands[0]].shape == shape && graph[own->operands[1]].shape == factor &&
         std::ranges::is_permutation(own->dims, side_of(graph, *leader, 0)) &&
         std::ranges::any_of(columns, is_fastest) &&
         std::ranges::none_of(group.cross_sums, has_other_runs) &&
         holds_contraction(graph, leader->operands[0]) &&
         !holds_contraction(graph, leader->operands[1]) &&
         !holds_contraction(graph, own->operands[1]);
}

}  // namespace fusile::fusion
