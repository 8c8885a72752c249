#include "fusion/siblings.h"

#include <algorithm>
#include <map>

#include "fusion/contractions.h"
#include "ir/layout.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;
using ir::Value;
using sym::Expr;

/// The concat of more would be too large to inline as one select.
constexpr size_t kMostSiblings = 8;

class SiblingJoiner {
 public:
  SiblingJoiner(const ir::Graph& graph, const sym::Oracle& oracle)
      : graph_(graph), users_(users_of(graph)), to_(oracle) {
    std::map<std::pair<Value, std::vector<int>>, std::vector<Chain>> by_input;
    for (Value v = 0; v < graph.size(); ++v) {
      if (const std::optional<Chain> chain = projection_from(v))
        by_input[{graph[v].operands[0], graph[v].dims}].push_back(*chain);
    }
    for (auto& [input, chains] : by_input) {
      std::erase_if(chains, [&, first = chains[0]](const Chain& c) { return !is_like(c, first); });
      if (chains.size() < 2 || chains.size() > kMostSiblings) continue;
      for (const Chain& chain : chains) family_of_[chain.back()] = families_.size();
      families_.push_back(std::move(chains));
    }
  }

  bool has_work() const { return !families_.empty(); }

  ir::Graph run() {
    return to_.run(graph_, [&](Value v, Node node) {
      const auto found = family_of_.find(v);
      if (found == family_of_.end()) return to_.add(std::move(node));
      const std::vector<Chain>& family = families_[found->second];
      std::vector<Expr> index = ir::identity_index(node.shape);
      for (auto chain = family.begin(); chain->back() != v; ++chain)
        index.back() = index.back() + graph_[chain->back()].shape.back();
      return to_.view(joined(family), node.shape, index);
    });
  }

 private:
  /// A Contract node and the maps that follow it. Their other operands are per-column weights.
  using Chain = std::vector<Value>;

  /// A weight, perhaps viewed or cast.
  bool is_weight(Value v) const {
    const Node& node = graph_[v];
    const bool passes =
        ir::is_plain_view(node) || (node.kind == Kind::Map && node.op == ir::Op::Cast);
    return passes ? is_weight(node.operands[0]) : node.kind == Kind::Weight;
  }

  bool is_of_columns(Value v) const {
    const Node& node = graph_[v];
    const auto is_column = [&](const Expr& e) {
      return e.is_constant() || e == ir::axis(node.rank() - 1);
    };
    return ir::is_plain_view(node) && is_weight(v) && std::ranges::all_of(node.index, is_column);
  }

  std::optional<Chain> projection_from(Value v) const {
    const Node& node = graph_[v];
    if (node.kind != Kind::Contract || node.rank() != 2 || node.dims != std::vector{2} ||
        is_weight(node.operands[0]) || !is_weight(node.operands[1])) {
      return std::nullopt;
    }
    // Skip weights that are widened from a narrower type: they are packed as they are, not as a
    // concat.
    const Node &a = graph_[node.operands[0]], &b = graph_[node.operands[1]];
    if (a.shape[1] != 1 || b.shape[0] != 1 || !b.shape[1].is_constant() ||
        bytes(base_of(node.operands[1]).dtype) < bytes(b.dtype)) {
      return std::nullopt;
    }
    Chain chain{v};
    while (users_[chain.back()].size() == 1 && *users_[chain.back()].begin() != ir::kOutside) {
      const Value next = *users_[chain.back()].begin();
      const auto fits = [&](Value operand) {
        return operand == chain.back() || is_of_columns(operand);
      };
      if (graph_[next].kind != Kind::Map || !std::ranges::all_of(graph_[next].operands, fits))
        break;
      chain.push_back(next);
    }
    const auto splits = [&](Value user) {
      return user != ir::kOutside && ir::is_plain_view(graph_[user]) &&
             std::ranges::count(graph_[user].shape, node.shape[1]) == 0;
    };
    return std::ranges::all_of(users_[chain.back()], splits) ? std::optional(chain) : std::nullopt;
  }

  const Node& base_of(Value v) const {
    return graph_[v].operands.empty() ? graph_[v] : base_of(graph_[v].operands[0]);
  }

  bool is_like(const Chain& a, const Chain& b) const {
    const auto form = [&](const Chain& chain, size_t i) {
      const Node& node = graph_[chain[i]];
      std::vector<std::optional<ir::DType>> weights;
      for (const Value operand : node.operands) {
        const bool is_chained = i > 0 && operand == chain[i - 1];
        weights.push_back(is_chained ? std::nullopt : std::optional(graph_[operand].dtype));
      }
      return std::tuple(node.op, node.dtype, node.tf32, weights);
    };
    for (size_t i = 0; i < a.size() && a.size() == b.size(); ++i) {
      if (form(a, i) != form(b, i)) return false;
    }
    return a.size() == b.size();
  }

  /// Copies `v` to the new graph on demand, since a later sibling's weight has not been visited
  /// yet.
  Value moved(Value v) {
    if (to_.moved(v) >= 0) return to_.moved(v);
    Node node = graph_[v];
    for (Value& operand : node.operands) operand = moved(operand);
    return to_.add(std::move(node));
  }

  /// Concatenates operand `which` of each chain's node at `step` along the columns. Axis 0 has
  /// extent 1.
  Value side_by_side(const std::vector<Chain>& family, size_t step, size_t which) {
    Node all{.kind = Kind::Concat, .dims = {1}};
    Expr columns = 0;
    for (const Chain& chain : family) {
      const Value piece = moved(graph_[chain[step]].operands[which]);
      all.dtype = to_[piece].dtype;
      all.shape = to_[piece].shape;
      all.shape[0] = 1;
      std::vector<Expr> index = ir::identity_index(all.shape);
      all.operands.push_back(to_.view(piece, all.shape, index));
      columns = columns + all.shape[1];
    }
    all.shape[1] = columns;
    return to_.store(to_.add(std::move(all)));
  }

  // The joined product. Equal nodes are shared, so every sibling gets the same value.
  Value joined(const std::vector<Chain>& family) {
    const Chain& first = family[0];
    Node contract = graph_[first[0]];
    contract.operands = {moved(contract.operands[0]), side_by_side(family, 0, 1)};
    contract.shape[1] = to_[contract.operands[1]].shape[1];
    const ir::Shape shape = contract.shape;
    Value value = to_.add(std::move(contract));
    for (size_t step = 1; step < first.size(); ++step) {
      Node map = graph_[first[step]];
      for (size_t i = 0; i < map.operands.size(); ++i) {
        map.operands[i] = map.operands[i] == first[step - 1]
                              ? value
                              : to_.view(side_by_side(family, step, i), shape, {0, ir::axis(1)});
      }
      map.shape = shape;
      value = to_.add(std::move(map));
    }
    return to_.store(value);
  }

  const ir::Graph& graph_;
  const ir::Users users_;
  ir::Rewriter to_;
  std::vector<std::vector<Chain>> families_;
  std::map<Value, size_t> family_of_;  // by the end of a chain
};

}  // namespace

ir::Graph join_siblings(ir::Graph graph, const sym::Oracle& oracle) {
  if (graph.weights.empty()) return graph;
  SiblingJoiner joiner(graph, oracle);
  return joiner.has_work() ? joiner.run() : graph;
}

}  // namespace fusile::fusion
