#include "fusion/streaming.h"

#include <algorithm>
#include <cmath>

#include "fusion/contractions.h"
#include "fusion/flat_operand.h"
#include "fusion/long_sums.h"
#include "ir/layout.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::Users;

class Streamer {
 public:
  Streamer(const ir::Graph& source, Value value, Node contract, int which, ir::Rewriter& to,
           VaryingAxes& varies, sym::Oracle& oracle)
      : source_(source),
        value_(value),
        contract_(std::move(contract)),
        which_(which),
        to_(to),
        oracle_(oracle),
        operand_(source, source[value], which, to, oracle),
        varies_(varies) {}

  std::optional<Value> run(const Users& users, const Limits& limits) {
    if (!operand_.value) return std::nullopt;
    operand_.add_other_reductions(users);
    if (!is_used_only_here(operand_.scores, users)) return std::nullopt;
    const std::optional<Value> weights = peel(*operand_.value, &moved_out_);
    if (!weights) return std::nullopt;
    const bool shares = !is_used_only_here(operand_.summaries, users);
    for (const auto& [view, reduction] : operand_.reductions) {
      if (!can_fold(reduction) || (shares && !reduction.keeps_order)) return std::nullopt;
    }
    const Expr other = extent_of(to_.graph(), contract_, which_ == 0 ? Role::Column : Role::Row);
    // Folds can only be stored from a kernel whose columns are that other side.
    const bool can_store = other == 1 || (which_ == 0 && contract_.shape.back() == other &&
                                          roles_of(to_.graph(), contract_).back() == Role::Column);
    if ((shares && !can_store) || !oracle_.ask(sym::at_most(other, limits.nested_side))) return {};

    // Each term costs two products and an exponential, so shorter sums are worth splitting.
    Limits eager = limits;
    eager.long_sum /= 4;
    shape_ = contract_.shape;
    const bool is_cut = can_store && cut_into_runs(to_.graph(), contract_, eager, oracle_);
    contract_.operands[which_] = with_folds(*weights);
    contract_.streamed = true;
    for (const auto& [view, _] : operand_.reductions) totals_[view] = fold(view);
    Value sums = to_.add(contract_);
    if (is_cut) sums = combine_runs(sums);
    is_streamed_ = !is_cut;
    const Value result = finish(sums);
    if (!shares) return result;
    const Value stored = is_cut ? result : copy(result);
    share_reductions();
    return stored;
  }

 private:
  bool is_used_only_here(const std::set<Value>& values, const Users& users) const {
    return std::ranges::all_of(values, [&](Value value) {
      return std::ranges::all_of(users[value], [&](Value user) {
        return user == value_ || operand_.scores.contains(user) ||
               operand_.summaries.contains(user);
      });
    });
  }

  // Matching the pattern.

  bool needs_reduction(Value v) {
    if (operand_.reductions.contains(v)) return true;
    if (to_[v].kind != Kind::Map || !to_[v].streamed) return false;
    if (const auto found = needs_.find(v); found != needs_.end()) return found->second;
    const std::vector<Value> operands = to_[v].operands;
    return needs_[v] = std::ranges::any_of(operands, [&](Value o) { return needs_reduction(o); });
  }

  /// Looks through where(m == -inf, 0, m), which programs use to keep a fully masked row at 0, to
  /// `m`.
  Value unguarded(Value shift) {
    const Node& select = to_[shift];
    const bool is_select = select.kind == Kind::Map && select.op == Op::Where;
    const bool is_guard = is_select && is_constant(select.operands[1], 0) &&
                          to_[select.operands[0]].op == Op::Eq &&
                          to_[select.operands[0]].operands[0] == select.operands[2] &&
                          is_constant(to_[select.operands[0]].operands[1], -HUGE_VAL);
    return is_guard ? select.operands[2] : shift;
  }

  /// Whether `node` is exp(x - m), with the same maximum m as every exponential matched so far.
  bool is_exponential(const Node& node) {
    const Node& difference = to_[node.operands[0]];
    if (node.op != Op::Exp || difference.kind != Kind::Map || difference.op != Op::Sub)
      return false;
    const Value x = difference.operands[0], m = unguarded(difference.operands[1]);
    const auto found = operand_.reductions.find(m);
    if (found == operand_.reductions.end() || found->second.terms != x || needs_reduction(x) ||
        source_[found->second.source].op != Op::Max || peak_.value_or(m) != m) {
      return false;
    }
    const bool is_guarded = m != difference.operands[1];
    if (peak_ && is_guarded != is_guarded_) return false;
    peak_ = m;
    is_guarded_ = is_guarded;
    return true;
  }

  bool is_constant(Value v, double number) const {
    const Node& source = ir::is_plain_view(to_[v]) ? to_[to_[v].operands[0]] : to_[v];
    const bool is_cast = source.kind == Kind::Map && source.op == Op::Cast;
    return is_cast ? is_constant(source.operands[0], number)
                   : source.kind == Kind::Constant && source.literal.real() == number;
  }

  /// Whether doubling operand `main` doubles the node.
  bool is_linear_in(const Node& node, size_t main) const {
    if (node.op == Op::Cast) return ir::is_float(node.dtype) && ir::bytes(node.dtype) > 1;
    if (node.op == Op::Where) return main > 0 && is_constant(node.operands[3 - main], 0);
    return node.op == Op::Mul || node.op == Op::Neg || (node.op == Op::Div && main == 0);
  }

  bool is_map(Value v, Op op) const { return to_[v].kind == Kind::Map && to_[v].op == op; }

  /// A softmax is NaN either in a whole row or nowhere in it. So a NaN test of a softmax is
  /// rewritten to test the row's normalising factor. Any other condition is returned unchanged.
  Value for_whole_row(Value condition) {
    Node test = to_[condition];
    if (!is_map(condition, Op::Ne) || test.operands[0] != test.operands[1]) return condition;
    Value weight = test.operands[0];
    while (is_map(weight, Op::Cast) && is_linear_in(to_[weight], 0))
      weight = to_[weight].operands[0];
    if (!is_map(weight, Op::Mul)) return condition;
    const Value term = to_[weight].operands[0], factor = to_[weight].operands[1];
    if (!is_map(term, Op::Exp) || !is_exponential(to_[term]) || is_guarded_ ||
        !is_map(factor, Op::Div) || !is_constant(to_[factor].operands[0], 1)) {
      return condition;
    }
    const auto sum = operand_.reductions.find(to_[factor].operands[1]);
    if (sum == operand_.reductions.end() || sum->second.terms != term ||
        source_[sum->second.source].op != Op::Add) {
      return condition;
    }
    test.operands = {factor, factor};
    return to_.add(std::move(test));
  }

  /// An op that moves from the operand to the result. The result replaces its operand `main`.
  struct Moved {
    Node node;
    size_t main;
  };

  Value uncast(Value v) const { return is_map(v, Op::Cast) ? uncast(to_[v].operands[0]) : v; }

  /// Whether the op changes a weight by a factor of at most the row's length, as a division by the
  /// sum of the exponentials does.
  bool keeps_scale(const Moved& moved) const {
    if (moved.node.op == Op::Where) return true;
    Value divisor = uncast(moved.node.operands[1 - moved.main]);
    if (moved.node.op == Op::Mul) {
      if (!is_map(divisor, Op::Div) || !is_constant(to_[divisor].operands[0], 1)) return false;
      divisor = uncast(to_[divisor].operands[1]);
    }
    const auto sum = operand_.reductions.find(divisor);
    return sum != operand_.reductions.end() && source_[sum->second.source].op == Op::Add &&
           is_map(uncast(sum->second.terms), Op::Exp);
  }

  /// Whether `v` is the exponential times factors that have no outliers along `dim`, as dropout's
  /// has none. Against an early maximum, an outlier would count though its true weight is 0.
  bool has_no_outliers(Value v, int dim) {
    const Node node = to_[v];
    if (!varies_(v, dim) || node.dtype == ir::DType::Bool || node.dtype == ir::DType::F16)
      return true;
    if (ir::is_plain_view(node)) {
      for (int own = 0; own < node.index.size(); ++own) {
        if (node.index[own].uses(ir::axis(dim)) && !has_no_outliers(node.operands[0], own))
          return false;
      }
      return true;
    }
    if (is_map(v, Op::Exp)) return needs_reduction(v);
    if (is_map(v, Op::Div) && varies_(node.operands[1], dim)) return false;
    return std::ranges::any_of(std::array{Op::Cast, Op::Neg, Op::Mul, Op::Div, Op::Where},
                               [&](Op op) { return is_map(v, op); }) &&
           std::ranges::all_of(node.operands, [&](Value o) { return has_no_outliers(o, dim); });
  }

  /// Whether weights stay in float16's range without the ops that were moved out.
  bool fits_float16(Value weights, const std::vector<Moved>* moved) {
    const auto keeps = [&](const Moved& op) { return keeps_scale(op); };
    return is_map(uncast(weights), Op::Exp) ||
           (has_no_outliers(weights, contract_.dims[0]) &&
            (moved == nullptr || std::ranges::all_of(*moved, keeps)));
  }

  /// The value without the ops that need reductions, which go to `moved` if that is given.
  std::optional<Value> peel(Value v, std::vector<Moved>* moved) {
    Node node = to_[v];
    if (node.kind != Kind::Map) return std::nullopt;
    if (is_exponential(node)) return v;
    if (node.op == Op::Where) node.operands[0] = for_whole_row(node.operands[0]);
    const auto is_main = [&](Value o) {
      return needs_reduction(o) && varies_(o, contract_.dims[0]);
    };
    const size_t main = std::ranges::find_if(node.operands, is_main) - node.operands.begin();
    if (std::ranges::count_if(node.operands, is_main) != 1 || !is_linear_in(node, main)) return {};
    const std::optional<Value> inner = peel(node.operands[main], moved);
    if (!inner) return std::nullopt;
    if (node.op == Op::Cast && node.dtype == ir::DType::F16 && !fits_float16(*inner, moved))
      return std::nullopt;
    // A select also hides NaNs, so it must follow the division by the sum, after the loop.
    if (node.op == Op::Where) {
      if (varies_(node.operands[0], contract_.dims[0])) return std::nullopt;
    } else if (std::ranges::count_if(node.operands, [&](Value o) { return needs_reduction(o); }) ==
               1) {
      node.operands[main] = *inner;
      return to_.add(std::move(node));
    }
    if (moved == nullptr) return std::nullopt;
    moved->push_back({std::move(node), main});
    return inner;
  }

  bool can_fold(const FlatOperand::Reduction& reduction) {
    return !needs_reduction(reduction.terms) ||
           (source_[reduction.source].op == Op::Add && peel(reduction.terms, nullptr));
  }

  // Building the streamed form.

  Value add(Node node) {
    node.streamed = is_streamed_;
    node.origin = contract_.origin;
    return to_.add(std::move(node));
  }

  Value map(Op op, std::vector<Value> operands, std::optional<ir::DType> dtype = {}) {
    const Node& last = to_[operands.back()];
    return add({Kind::Map, dtype.value_or(last.dtype), last.shape, std::move(operands), op});
  }

  Value cast(Value v, ir::DType to) { return to_[v].dtype == to ? v : map(Op::Cast, {v}, to); }

  Value view(Value v, const ir::Shape& shape, std::vector<Expr> index) {
    return add({.kind = Kind::View,
                .dtype = to_[v].dtype,
                .shape = shape,
                .operands = {v},
                .index = std::move(index)});
  }

  /// Broadcasts `v` along its axes of extent 1.
  Value spread(Value v, const ir::Shape& shape) {
    return view(v, shape, ir::identity_index(to_[v].shape));
  }

  /// `number` where the maximum is minus infinity (a fully masked row), and `otherwise` elsewhere.
  Value unless_fully_masked(Value peak, double number, Value otherwise) {
    const auto constant = [&](Value like, double value) {
      return to_.fill(to_[like].shape, ir::Literal::of(to_[like].dtype, value));
    };
    const Value is_fully_masked = map(Op::Eq, {peak, constant(peak, -HUGE_VAL)}, ir::DType::Bool);
    return map(Op::Where, {is_fully_masked, constant(otherwise, number), otherwise});
  }

  Value fold(Value reduction) {
    const FlatOperand::Reduction& found = operand_.reductions.at(reduction);
    const Value terms = with_folds(found.terms);
    ir::Shape shape = ir::without(to_[terms].shape, contract_.dims);
    if (!contract_.index.empty()) shape.insert(shape.begin(), contract_.shape[0]);
    return add({.kind = Kind::Fold,
                .dtype = to_[terms].dtype,
                .shape = shape,
                .operands = {terms},
                .op = source_[found.source].op,
                .dims = contract_.dims,
                .index = contract_.index,
                .tf32 = contract_.tf32});
  }

  // Rewrites `v` to use the running maximum. That is minus infinity until a score is finite, and
  // subtracting it would give NaN, so 0 is subtracted instead.
  Value with_folds(Value v) {
    if (!needs_reduction(v)) return v;
    if (const auto found = with_folds_.find(v); found != with_folds_.end()) return found->second;
    Node node = to_[v];
    if (v != peak_) {
      for (Value& operand : node.operands) operand = with_folds(operand);
      return with_folds_[v] = add(std::move(node));
    }
    std::vector<Expr> index = ir::without(ir::identity_index(node.shape), contract_.dims);
    if (!contract_.index.empty())
      index.insert(index.begin(), ir::axis(contract_.dims[0]) / contract_.index[0]);
    const Value so_far = view(fold(v), node.shape, index);
    return with_folds_[v] = unless_fully_masked(so_far, 0, so_far);
  }

  bool is_rescaled(Value reduction) {
    return needs_reduction(operand_.reductions.at(reduction).terms);
  }

  /// Rescales each run's partial results to the overall maximum and adds them. Also combines
  /// `totals_`.
  Value combine_runs(Value sums) {
    sums = partial_results(to_, sums);
    for (auto& [_, total] : totals_) total = partial_results(to_, total);
    is_streamed_ = false;
    const Value peaks = totals_[*peak_], peak = to_.reduce(Op::Max, peaks, {0});
    const ir::Shape runs = to_[peaks].shape;
    const Value all = view(peak, runs, ir::without(ir::identity_index(runs), {0}));
    const Value factors = map(Op::Exp, {map(Op::Sub, {peaks, unless_fully_masked(all, 0, all)})});
    const auto weighted = [&](Value parts) {
      const Value factor = cast(spread(factors, ir::Shape(to_[parts].shape)), to_[parts].dtype);
      return to_.reduce(Op::Add, map(Op::Mul, {parts, factor}), {0});
    };
    for (auto& [view, total] : totals_) {
      const Op op = *source_[operand_.reductions.at(view).source].op;
      total = is_rescaled(view) ? weighted(total) : to_.reduce(op, total, {0});
    }
    return weighted(sums);
  }

  /// The value of the program's exp(x - m) where the maximum is minus infinity.
  double fully_masked_result() const { return is_guarded_ ? 0 : NAN; }

  Value total(Value reduction) {
    const Value plain = totals_[reduction];
    return is_rescaled(reduction)
               ? unless_fully_masked(totals_[*peak_], fully_masked_result(), plain)
               : plain;
  }

  /// Rebuilds a value that is invariant along the depth in the result's shape.
  Value for_result(Value v) {
    if (const auto found = for_result_.find(v); found != for_result_.end()) return found->second;
    if (operand_.reductions.contains(v)) return for_result_[v] = spread(total(v), shape_);
    Node node = to_[v];
    if (needs_reduction(v)) {
      for (Value& operand : node.operands) operand = for_result(operand);
      node.shape = shape_;
      return for_result_[v] = add(std::move(node));
    }
    std::vector<Expr> index = ir::identity_index(ir::without(node.shape, contract_.dims));
    index.insert(index.begin() + contract_.dims[0], 0);
    return for_result_[v] = to_.view(v, shape_, index);
  }

  Value finish(Value sums) {
    const ir::DType dtype = contract_.dtype;
    Value result = unless_fully_masked(for_result(*peak_), fully_masked_result(), sums);
    for (auto [node, main] : moved_out_) {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const Value own = i == main ? result : for_result(node.operands[i]);
        node.operands[i] = node.op == Op::Where && i == 0 ? own : cast(own, dtype);
      }
      result = map(*node.op, node.operands);
    }
    Node last = to_[result];
    last.streamed = false;
    return to_.add(std::move(last));
  }

  Value copy(Value v) {
    const Node node = to_[v];
    return to_.add({.kind = Kind::Copy,
                    .dtype = node.dtype,
                    .shape = node.shape,
                    .operands = {v},
                    .strides = ir::dense_strides(node.shape),
                    .origin = node.origin});
  }

  /// Replaces the reductions by their folds in the rest of the program.
  void share_reductions() {
    if (is_streamed_) {
      for (auto& [_, total] : totals_) total = copy(total);
    }
    is_streamed_ = false;
    std::set<Value> changed;
    for (const auto& [view, reduction] : operand_.reductions) {
      to_.remap(reduction.source, to_.reshape(total(view), source_[reduction.source].shape));
      changed.insert(reduction.source);
    }
    for (Value v = *changed.begin() + 1; v < value_; ++v) {
      Node node = source_[v];
      const auto has_changed = [&](Value operand) { return changed.contains(operand); };
      if ((node.kind != Kind::Map && node.kind != Kind::View) || operand_.scores.contains(v) ||
          std::ranges::none_of(node.operands, has_changed)) {
        continue;
      }
      for (Value& operand : node.operands) operand = to_.moved(operand);
      to_.remap(v, to_.add(std::move(node)));
      changed.insert(v);
    }
  }

  const ir::Graph& source_;
  const Value value_;
  Node contract_;
  const int which_;
  ir::Rewriter& to_;
  sym::Oracle& oracle_;
  FlatOperand operand_;
  VaryingAxes& varies_;
  ir::Shape shape_;            // of the result
  std::optional<Value> peak_;  // the maximum, among the operand's reductions
  bool is_guarded_ = false;
  std::vector<Moved> moved_out_;
  bool is_streamed_ = true;  // whether the nodes that are added now belong to the loop's kernel
  std::map<Value, Value> totals_;  // by reduction
  std::map<Value, bool> needs_;
  std::map<Value, Value> with_folds_, for_result_;
};

}  // namespace

ir::Graph stream_softmaxes(ir::Graph graph, const Limits& limits, sym::Oracle& oracle) {
  const auto is_maximum = [](const Node& n) { return n.kind == Kind::Reduce && n.op == Op::Max; };
  if (std::ranges::count(graph.nodes, Kind::Contract, &Node::kind) < 2 ||
      std::ranges::none_of(graph.nodes, is_maximum)) {
    return graph;
  }
  const Users users = ir::users_of(graph);
  ir::Rewriter to(oracle);
  VaryingAxes varies(to.graph());
  return to.run(graph, [&](Value value, Node node) {
    if (to.moved(value) >= 0) return to.moved(value);
    for (const int which : {0, 1}) {
      if (node.kind != Kind::Contract || node.dims.size() != 1 || !ir::is_float(node.dtype)) break;
      if (const auto streamed =
              Streamer(graph, value, node, which, to, varies, oracle).run(users, limits))
        return *streamed;
    }
    return to.add(std::move(node));
  });
}

}  // namespace fusile::fusion
