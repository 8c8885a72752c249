#include "fusion/reduced_results.h"

#include <algorithm>

#include "fusion/contractions.h"
#include "fusion/demand.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;
using ir::Op;

/// A shorter piece would not fill a tile.
constexpr int64_t kShortestPiece = 16;

std::vector<Expr> without_ones(std::vector<Expr> list, const ir::Shape& shape) {
  for (size_t dim = list.size(); dim-- > 0;) {
    if (shape[dim] == 1) list.erase(list.begin() + static_cast<int>(dim));
  }
  return list;
}

class Finder {
 public:
  Finder(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle)
      : graph_(graph),
        limits_(limits),
        oracle_(oracle),
        demands_(find_demands(graph, oracle)),
        users_(ir::users_of(graph)) {}

  std::vector<ReducedResult> run() {
    std::vector<ReducedResult> found;
    std::set<Value> taken;
    for (Value v = 0; v < graph_.size(); ++v) {
      if (graph_[v].kind != Kind::Contract || graph_[v].streamed) continue;
      std::vector<Role> roles = roles_of(graph_, graph_[v]);
      ReducedResult result{end_of_epilogue(v, roles)};
      if (!find_sinks(result) || roles[result.cut] == Role::Batch ||
          taken.contains(result.sinks.begin()->first) || !classify_gathers(result)) {
        continue;
      }
      ReducedResult cut = result;
      if (classify_reductions(cut) && needs_pieces(cut)) {
        result = std::move(cut);
      } else if (is_of_rows(result) && gathers_and_reduces(result)) {
        result.is_whole = true;
      } else {
        continue;
      }
      for (const auto& [sink, _] : result.sinks) taken.insert(sink);
      found.push_back(std::move(result));
    }
    return found;
  }

 private:
  bool leaves(Value value) const { return users_[value].contains(ir::kOutside); }

  /// The last value that every use of a contraction goes through. Updates `roles` to describe its
  /// axes.
  Value end_of_epilogue(Value value, std::vector<Role>& roles) const {
    for (;;) {
      value = demands_[value].root;
      if (users_[value].size() != 1 || leaves(value)) return value;
      const Node& view = graph_[*users_[value].begin()];
      if (!ir::is_plain_view(view)) return value;
      std::vector<Role> moved;
      for (int dim = 0; dim < view.rank(); ++dim) {
        std::set<Role> met;
        for (size_t i = 0; i < view.index.size(); ++i) {
          if (view.index[i].uses(ir::axis(dim))) met.insert(roles[i]);
        }
        if (met.size() != 1 && view.shape[dim] != 1) return value;
        moved.push_back(met.empty() ? Role::Batch : *met.begin());
      }
      roles = std::move(moved);
      value = *users_[value].begin();
    }
  }

  bool find_sinks(ReducedResult& result) const {
    constexpr size_t kMostMaps = 64;  // keeps this pass linear in the graph
    const ir::Shape& shape = graph_[result.value].shape;
    for (std::vector<Value> pending{result.value}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (leaves(value) || result.maps.size() > kMostMaps) return false;
      for (const Value user : users_[value]) {
        if (graph_[user].kind == Kind::Map) {
          if (result.maps.insert(user).second) pending.push_back(user);
          continue;
        }
        std::vector<int> dims = reduced_by(graph_[user], value);
        std::erase_if(dims, [&](int dim) { return shape[dim] == 1; });
        if (dims.empty() || (!result.sinks.empty() && dims != result.dims)) return false;
        result.dims = std::move(dims);
        result.sinks[user] = {.x = value};
      }
    }
    if (result.sinks.empty()) return false;
    result.cut = result.dims.back();
    return true;
  }

  /// The axes of `value` that `user` reduces, or the one from which it gathers one element per row.
  std::vector<int> reduced_by(const Node& user, Value value) const {
    if (user.kind == Kind::Reduce) return user.dims;
    if (user.kind != Kind::View || user.operands.size() != 2 || user.operands[1] == value)
      return {};
    const std::vector<int> dims{static_cast<int>(
        std::ranges::find(user.index, Expr(ir::indirect(0))) - user.index.begin())};
    const ir::Shape rows = ir::without(graph_[value].shape, dims);
    const bool keeps_rows = without_ones(rows, rows) == without_ones(user.shape, user.shape) &&
                            without_ones(ir::without(user.index, dims), rows) ==
                                without_ones(ir::identity_index(user.shape), user.shape);
    return keeps_rows ? dims : std::vector<int>();
  }

  bool classify_gathers(ReducedResult& result) {
    late_.clear();
    for (Value v = result.sinks.begin()->first; v <= result.sinks.rbegin()->first; ++v) {
      const auto needs_sink = [&](Value o) {
        return late_.contains(o) || result.sinks.contains(o);
      };
      if (std::ranges::any_of(graph_[v].operands, needs_sink)) late_.insert(v);
    }
    for (auto& [value, sink] : result.sinks) {
      const Node& node = graph_[value];
      if (node.kind != Kind::View) continue;
      sink.kind = Sink::Kind::Gather;
      constexpr int64_t kLongest = INT32_MAX;  // positions are compared in 32 bits
      if (late_.contains(node.operands[1]) || result.sinks.contains(node.operands[1]) ||
          !ir::is_float(graph_[result.value].dtype) ||
          !oracle_.ask(sym::at_most(graph_[sink.x].shape[result.cut], kLongest))) {
        return false;
      }
    }
    return true;
  }

  bool classify_reductions(ReducedResult& result) {
    for (auto& [value, sink] : result.sinks) {
      const Node& node = graph_[value];
      if (node.kind == Kind::Reduce && late_.contains(sink.x) && !is_shifted(node, result, sink) &&
          !is_difference(node, result, sink) && !is_position(node, result, sink)) {
        return false;
      }
    }
    return true;
  }

  static bool gathers_and_reduces(const ReducedResult& result) {
    const auto gathers = std::ranges::count_if(
        result.sinks, [](const auto& sink) { return sink.second.kind == Sink::Kind::Gather; });
    return 0 < gathers && gathers < std::ssize(result.sinks);
  }

  const Node* as_map(Value value, Op op) const {
    const Node& node = graph_[value];
    return node.kind == Kind::Map && node.op == op ? &node : nullptr;
  }

  bool is_shifted(const Node& reduce, const ReducedResult& result, Sink& sink) {
    const Node *exp = as_map(sink.x, Op::Exp), *square = as_map(sink.x, Op::Mul);
    if (square != nullptr && square->operands[0] != square->operands[1]) return false;
    if (reduce.op != Op::Add || !ir::is_float(reduce.dtype) || (!exp && !square)) return false;
    const Node* difference = as_map((exp ? exp : square)->operands[0], Op::Sub);
    if (difference == nullptr || late_.contains(difference->operands[0])) return false;
    const Value r = difference->operands[1];
    if (std::ranges::any_of(result.dims, [&](int dim) { return varies_(r, dim); })) return false;
    sink = {exp ? Sink::Kind::Exponential : Sink::Kind::Squares, difference->operands[0], r};
    return true;
  }

  bool is_difference(const Node& reduce, const ReducedResult& result, Sink& sink) {
    if (reduce.op != Op::Add || !ir::is_float(reduce.dtype)) return false;
    Value x = sink.x;
    while (late_.contains(x)) {
      const Node* difference = as_map(x, Op::Sub);
      const auto moves = [&](int dim) { return varies_(difference->operands[1], dim); };
      if (difference == nullptr || std::ranges::any_of(result.dims, moves)) return false;
      x = difference->operands[0];
    }
    sink = {.kind = Sink::Kind::Differences, .x = x, .payload = sink.x};
    return true;
  }

  bool is_position(const Node& reduce, const ReducedResult& result, Sink& sink) const {
    const Node* select = as_map(sink.x, Op::Where);
    if (reduce.op != Op::Min || select == nullptr || late_.contains(select->operands[1]))
      return false;
    const Node& otherwise = graph_[select->operands[2]];
    if (!ir::is_plain_view(otherwise) || graph_[otherwise.operands[0]].kind != Kind::Constant ||
        graph_[otherwise.operands[0]].literal != ir::identity(Op::Min, reduce.dtype)) {
      return false;
    }
    // x == r, or for floats also x != x, since a NaN is the extreme but equals nothing.
    const Value test = select->operands[0];
    const Node* either = as_map(test, Op::BitOr);
    const Node* equal = as_map(either ? either->operands[0] : test, Op::Eq);
    if (equal == nullptr || late_.contains(equal->operands[0])) return false;
    const Value x = equal->operands[0], r = equal->operands[1];
    if (either != nullptr) {
      const Node* is_nan = as_map(either->operands[1], Op::Ne);
      if (is_nan == nullptr || is_nan->operands != std::vector{x, x}) return false;
    }
    const Node& spread = graph_[r];
    if (!ir::is_plain_view(spread) || !result.sinks.contains(spread.operands[0])) return false;
    const Node& extreme = graph_[spread.operands[0]];
    if ((extreme.op != Op::Min && extreme.op != Op::Max) || extreme.operands[0] != x ||
        spread.index != ir::without(ir::identity_index(spread.shape), extreme.dims)) {
      return false;
    }
    sink = {Sink::Kind::Position, x, r, test, select->operands[1], *extreme.op};
    return true;
  }

  bool is_of_rows(const ReducedResult& result) const {
    const std::span shape = graph_[result.value].shape;
    return result.dims.size() == 1 && sym::product(shape.subspan(result.cut + 1)) == 1;
  }

  bool needs_pieces(const ReducedResult& result) {
    const int64_t shortest = is_of_rows(result) ? limits_.held_row + 1 : kShortestPiece;
    return oracle_.ask(sym::at_most(shortest, graph_[result.value].shape[result.cut]));
  }

  const ir::Graph& graph_;
  const Limits& limits_;
  sym::Oracle& oracle_;
  const std::vector<Demand> demands_;
  const ir::Users users_;
  std::set<Value> late_;  // values that depend on a sink of the current result
  VaryingAxes varies_{graph_};
};

}  // namespace

std::vector<ReducedResult> find_reduced_results(const ir::Graph& graph, const Limits& limits,
                                                sym::Oracle& oracle) {
  if (std::ranges::count(graph.nodes, Kind::Contract, &Node::kind) == 0) return {};
  return Finder(graph, limits, oracle).run();
}

}  // namespace fusile::fusion
