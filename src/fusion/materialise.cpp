#include "fusion/materialise.h"

#include <algorithm>
#include <numeric>

#include "fusion/contraction_rules.h"
#include "fusion/demand.h"
#include "fusion/frozen.h"
#include "fusion/inlined.h"
#include "fusion/reductions.h"
#include "ir/layout.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;

// Bounds the recursion of whatever walks an inlined expression.
constexpr int kMaxDepth = 100;
// Each view that divides can multiply the size of an index by its rank.
constexpr int kMaxDivisions = 4;
// A select tests every piece, so a longer concat is written in runs of this many.
constexpr size_t kMaxPieces = 12;
// Or with this many unrelated lengths, since proofs about their seams grow costly.
constexpr size_t kMaxUnrelated = 4;
// A value that is read this many times is broadcast, and not merely under overlapping windows.
constexpr double kWideBroadcast = 32;

class Materialiser {
 public:
  Materialiser(const ir::Graph& source, const Limits& limits, sym::Oracle& oracle,
               const std::set<Value>& via_temporary)
      : source_(source),
        limits_(limits),
        oracle_(oracle),
        via_temporary_(via_temporary),
        demands_(find_demands(source, oracle)),
        tasks_(graph_, oracle),
        contractions_{graph_, inlined_, tasks_, limits, oracle} {
    for (const Node& node : source.nodes) {
      if (node.kind == Kind::Reduce)
        reductions_.insert(key(node, sym::product(node.shape), source));
      if (node.kind == Kind::Contract && limits.stores_bytes_depth_major)
        ask_for_depth_major_bytes(node);
    }
    for (const ir::Update& update : source.updates) {
      Value base = update.value;
      while (source[base].kind == Kind::Scatter) base = source[base].operands[0];
      if (base != source.arguments[update.argument].value) continue;
      for (Value v = update.value; v != base; v = source[v].operands[0]) in_place_.insert(v);
    }
  }

  Materialised run() && {
    graph_.arguments = source_.arguments;
    graph_.outputs = source_.outputs;
    graph_.size_outputs = source_.size_outputs;
    for (Value v = 0; v < source_.size(); ++v) moved_.push_back(keep_if_worthwhile(v, place(v)));
    for (const ir::Update& update : source_.updates) write_back(update);
    return std::move(result_);
  }

 private:
  static std::pair<uint64_t, uint64_t> key(const Node& reduce, const Expr& part,
                                           const ir::Graph& graph) {
    return {sym::product(graph[reduce.operands[0]].shape).hash(), part.hash()};
  }

  Value place(Value v) {
    Node node = source_[v];
    for (Value& operand : node.operands) operand = moved_[operand];
    if (node.kind != Kind::Contract && node.kind != Kind::Copy) store_contractions(v, node);
    const std::optional<std::vector<Expr>>& wanted = demands_[v].strides;
    switch (node.kind) {
      case Kind::Call:
        for (Value& operand : node.operands) {
          const std::optional<Strided> found = as_strided(graph_, operand, oracle_);
          if (graph_[found ? found->base : operand].frozen) {
            operand = unfrozen(store(operand, {}));
          } else if (!found) {
            operand = held(operand);
          }
        }
        return add(std::move(node));
      case Kind::Contract:
        for (const int i : {0, 1}) {
          if (!contractions_.inlines_operand(node, i)) node.operands[i] = held(node.operands[i]);
        }
        order_depth(node);
        node.strides = ir::dense_strides(node.shape);
        return add(std::move(node));
      case Kind::Copy:
        if (!node.boundary && has_strides(node.operands[0], node.strides)) return node.operands[0];
        return add_copy(std::move(node));
      case Kind::Concat:
        return node.operands.size() > kMaxPieces ? concat_in_runs(node, wanted)
                                                 : add(std::move(node));
      case Kind::Scatter:
        return scatter(v, std::move(node));
      case Kind::Reduce:
      case Kind::Scan:
        // A scan's loop cannot be split, so it would divide for every element.
        if (node.kind == Kind::Scan && inlined_[node.operands[0]].divisions > 0)
          node.operands[0] = store_before_cast(node.operands[0]);
        if (wanted) node.strides = *wanted;
        return reduce(std::move(node));
      default:
        return add(std::move(node));
    }
  }

  Value keep_if_worthwhile(Value v, Value value) {
    const Demand& demand = demands_[v];
    Value kept = value;
    for (const int output : demand.outputs) {
      const std::vector<Expr>& strides = source_.outputs[output].strides;
      const bool is_ours =
          is_stored(graph_[value]) && !graph_[value].frozen && !taken_.contains(value);
      const Value source = inlined_[value].contracts ? kept : value;
      kept = is_ours && has_strides(value, strides) ? value : unfrozen(store(source, strides));
      if (graph_[kept].kind != Kind::Result) graph_.nodes[kept].strides = strides;
      taken_.insert(kept);
      graph_.outputs[output].value = kept;
    }
    const Node& node = graph_[kept];
    if (is_stored(node) || node.kind == Kind::Call || ir::is_plain_view(node) || node.streamed)
      return kept;
    const Inlined& in = inlined_[kept];
    // The bound is just over 1, since the count is a sum of rounded fractions. A broadcast value is
    // small, so it stays in cache.
    const bool repeats = demand.evaluations > 1.01;
    const bool is_costly = in.cost > kCheap || (demand.users > 1 && in.full_reads > 1) ||
                           (demand.users > 1 && in.ops > 4 * kCheap);
    const bool is_stored_anyway = contractions_.stores(kept, demand).value_or(repeats && is_costly);
    if (!demand.in_memory && !is_stored_anyway) return kept;
    const Value stored = store(kept, demand.strides.value_or(std::vector<Expr>()));
    if (demand.evaluations >= kWideBroadcast) result_.broadcast.insert(stored);
    return stored;
  }

  /// Stores the operands that hold a contraction, unless it can still be tiled inside `node`.
  void store_contractions(Value v, Node& node) {
    const auto contracts = [&](Value operand) { return inlined_[operand].contracts; };
    if (node.streamed) {
      for (Value& operand : node.operands) {
        if (contracts(operand) && !graph_[operand].streamed) operand = held(operand);
      }
      return;
    }
    const auto count = std::ranges::count_if(node.operands, contracts);
    const bool is_elementwise = node.kind == Kind::Map || node.kind == Kind::Check;
    if (count == 0 || (count == 1 && is_elementwise)) return;
    const bool is_shared = ir::is_plain_view(node) && demands_[source_[v].operands[0]].users > 1;
    for (Value& operand : node.operands) {
      if (!contracts(operand)) continue;
      if ((is_elementwise || ir::is_plain_view(node)) && contractions_.tiles(node, is_shared))
        return;
      operand = held(operand);
      if (std::ranges::none_of(node.operands, contracts)) return;
    }
  }

  /// A sum along several axes follows the memory of its larger operand, as a convolution's does
  /// that of its image. The other is then stored in the same order, if it lies in another.
  void order_depth(Node& contract) {
    if (contract.dims.size() < 2) return;
    const auto elements = [&](Value v) { return estimate(sym::product(graph_[v].shape), oracle_); };
    // A view holds windows if it overlaps itself, or if two of its axes index one of the image's.
    const auto is_windows = [&](Value v) {
      const auto has_two_axes = [](const Expr& e) {
        return std::ranges::count(e.symbols(), sym::Symbol::Kind::Loop, &sym::Symbol::kind) > 1;
      };
      const Node& view = graph_[v];
      return ir::is_plain_view(view) && !view.frozen &&
             (elements(v) > elements(view.operands[0]) ||
              std::ranges::any_of(view.index, has_two_axes));
    };
    const auto rank = [&](Value v) { return std::pair(is_windows(v), elements(v)); };
    const int leader = rank(contract.operands[0]) >= rank(contract.operands[1]) ? 0 : 1;
    const auto in_memory_order = [&](Value operand) {
      const std::vector<int> places = contractions_.places_in_memory(operand);
      std::vector<int> dims = contract.dims;
      // The axis that is cut into runs stays the slowest.
      std::ranges::stable_sort(dims.begin() + std::ssize(contract.index), dims.end(), {},
                               [&](int dim) { return places[dim]; });
      return dims;
    };
    contract.dims = in_memory_order(contract.operands[leader]);
    Value& other = contract.operands[1 - leader];
    if (inlined_[other].ops > 0 || !is_windows(contract.operands[leader]) || is_windows(other) ||
        in_memory_order(other) == contract.dims) {
      return;
    }
    other = store(other, with_fastest(graph_[other].shape, contract.dims));
  }

  static std::vector<Expr> with_fastest(const ir::Shape& shape, const std::vector<int>& dims) {
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](int dim) { return std::ranges::count(dims, dim) > 0; });
    order.insert(order.end(), dims.begin(), dims.end());
    return ir::dense_strides(shape, order);
  }

  /// If an operand of bytes is stored and no other user needs a layout, its depth becomes the
  /// fastest axis.
  void ask_for_depth_major_bytes(const Node& contract) {
    if (contract.dims.size() != 1) return;
    for (const Value operand : contract.operands) {
      const Node& node = source_[operand];
      const bool is_view = ir::is_plain_view(node);
      const Value base = is_view ? node.operands[0] : operand;
      const std::vector<Expr> index = is_view ? node.index : ir::identity_index(node.shape);
      const auto depth = std::ranges::find(index, Expr(ir::axis(contract.dims[0])));
      if (ir::bytes(node.dtype) != 1 || depth == index.end() || demands_[base].strides) continue;
      demands_[base].strides =
          with_fastest(source_[base].shape, {static_cast<int>(depth - index.begin())});
    }
  }

  /// Whether `value` is in memory with these strides already, or with any if they are empty.
  bool has_strides(Value value, const std::vector<Expr>& strides) const {
    const std::optional<Strided> found = as_strided(graph_, value, oracle_);
    if (!found) return false;
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      if (graph_[value].shape[dim] != 1 && found->strides[dim] != strides[dim]) return false;
    }
    return true;
  }

  /// A stored copy of the value, shared by all the users that need one.
  Value held(Value value) {
    if (const auto found = held_.find(value); found != held_.end()) return found->second;
    const Value copy = store(value, {});
    return held_[value] = copy;
  }

  Value store(Value value, std::vector<Expr> strides, bool boundary = false) {
    const Node& of = graph_[value];
    Node copy{.kind = Kind::Copy,
              .dtype = of.dtype,
              .shape = of.shape,
              .boundary = boundary,
              .origin = of.origin};
    copy.strides =
        strides.empty() && ir::is_empty(of) ? ir::dense_strides(of.shape) : std::move(strides);
    if (!ir::is_empty(of)) copy.operands = {value};
    return add_copy(std::move(copy));
  }

  Value store_before_cast(Value value) {
    Node cast = graph_[value];
    if (cast.kind != Kind::Map || cast.op != ir::Op::Cast) return store(value, {}, true);
    cast.operands[0] = store_before_cast(cast.operands[0]);
    return add(std::move(cast));
  }

  /// Marks this copy as not frozen, since it is returned or written to.
  Value unfrozen(Value copy) {
    graph_.nodes[copy].frozen = false;
    return copy;
  }

  Value add_copy(Node copy) {
    if (!copy.operands.empty() && !copy.strides.empty() && inlined_[copy.operands[0]].contracts &&
        !contractions_.tiles(copy, false)) {
      copy.operands[0] = held(copy.operands[0]);
    }
    return add(std::move(copy));
  }

  /// Adds a Reduce or a Scan, in several steps if that is better.
  Value reduce(Node node) {
    // The loop order is only known for a node that is in the graph, so it is added for now.
    const Value trial = graph_.add(node);
    inlined_.emplace_back();
    result_.ops.push_back(0);
    const Task task = tasks_.make(trial);
    const bool shares_rows = reductions_.contains(key(node, count(tasks_.reduced(task)), graph_)) &&
                             graph_[node.operands[0]].kind != Kind::Reduce;
    const auto add_step = [&](Node step, bool as_is) {
      if (!as_is) return reduce(std::move(step));
      step.strides.clear();
      return add(std::move(step));
    };
    const std::optional<Value> split =
        ReductionSplitter{graph_, tasks_, limits_, oracle_, add_step}(node, task, shares_rows);
    graph_.nodes[trial] = Node{};
    return split ? *split : add(std::move(node));
  }

  /// A copy that has been dropped shares its operand's users.
  bool has_one_user(Value v) const {
    const Node& node = source_[v];
    const bool is_dropped = node.kind == Kind::Copy && moved_[v] == moved_[node.operands[0]];
    return demands_[v].users == 1 && (!is_dropped || has_one_user(node.operands[0]));
  }

  /// The value whose memory a chain of scatters is in.
  Value memory_of(Value value) const {
    while (graph_[value].kind == Kind::Scatter) value = graph_[value].operands[0];
    return value;
  }

  Value scatter(Value v, Node node) {
    const Value base = source_[v].operands[0];
    const Value own = node.operands[0];
    const bool is_spare =
        is_task(graph_[own]) && !graph_[own].frozen && !taken_.contains(own) && has_one_user(base);
    const bool reuses = (in_place_.contains(v) && graph_[memory_of(own)].kind == Kind::Input &&
                         demands_[base].outputs.empty()) ||
                        is_spare;
    if (!reuses || via_temporary_.contains(v)) {
      node.operands[0] = unfrozen(store(own, demands_[v].strides.value_or(std::vector<Expr>())));
    }
    return overwrite(std::move(node), v);
  }

  /// Adds a Scatter, in the memory of its base.
  Value overwrite(Node node, Value source_node) {
    const Value base = node.operands[0];
    node.strides = graph_[base].strides;
    const Value value = add(std::move(node));
    result_.overwrites.push_back({value, graph_[value].operands[0], source_node});
    if (taken_.contains(base)) taken_.insert(value);
    return value;
  }

  Value concat_in_runs(const Node& node, const std::optional<std::vector<Expr>>& wanted) {
    const int dim = node.dims[0];
    Value whole = add({.kind = Kind::Copy,
                       .dtype = node.dtype,
                       .shape = node.shape,
                       .strides = wanted.value_or(ir::dense_strides(node.shape))});
    Expr start = 0;
    for (auto piece = node.operands.begin(); piece != node.operands.end();) {
      Node run{.kind = Kind::Concat,
               .dtype = node.dtype,
               .shape = node.shape,
               .dims = {dim},
               .origin = node.origin};
      run.shape[dim] = 0;
      while (piece != node.operands.end() && run.operands.size() < kMaxPieces &&
             run.shape[dim].terms().size() < kMaxUnrelated) {
        run.shape[dim] = run.shape[dim] + graph_[*piece].shape[dim];
        run.operands.push_back(*piece++);
      }
      Node write{
          .kind = Kind::Scatter, .dtype = node.dtype, .shape = node.shape, .origin = node.origin};
      write.index = ir::identity_index(run.shape);
      // As a parameter, so that runs of like pieces share one kernel.
      start = oracle_.define(start);
      write.index[dim] = write.index[dim] + start;
      start = start + run.shape[dim];
      write.operands = {whole, add(std::move(run))};
      whole = overwrite(std::move(write), -1);
    }
    return whole;
  }

  void write_back(const ir::Update& update) {
    const Value original = source_.arguments[update.argument].value,
                input = inputs_.at(update.argument);
    Value value = moved_[update.value];
    if (memory_of(value) == input) return;
    const bool needs_temporary = via_temporary_.contains(original);
    if (needs_temporary) value = store(value, {}, true);
    // The first scatters of a chain may be in place, though the later ones are not.
    Value occupant = input;
    for (const Overwrite& earlier : result_.overwrites) {
      if (earlier.of == occupant) occupant = earlier.by;
    }
    result_.overwrites.push_back(
        {unfrozen(store(value, graph_[input].strides)), occupant, needs_temporary ? -1 : original});
  }

  Value add(Node node) {
    Inlined in = measure(graph_, inlined_, node, oracle_);
    // Its size was bounded when it was made, and no part of it can be stored.
    if (node.streamed) {
      in.ops = std::min(in.ops, limits_.max_ops / 4);
      in.loads = std::min(in.loads, limits_.max_buffers / 4);
      in.depth = std::min(in.depth, kMaxDepth / 2);
      in.divisions = 0;
    }
    // No task may outgrow a kernel: its largest parts are stored until it fits.
    while (in.ops > limits_.max_ops || in.loads >= limits_.max_buffers || in.depth > kMaxDepth ||
           in.divisions > kMaxDivisions) {
      const auto size = [&](Value v) {
        const Inlined& part = inlined_[v];
        return std::tuple(in.divisions > kMaxDivisions ? part.divisions : 0,
                          in.depth > kMaxDepth ? part.depth : 0, part.ops + part.loads);
      };
      const Value largest = std::ranges::max(node.operands, {}, size);
      std::ranges::replace(node.operands, largest, store(largest, {}));
      in = measure(graph_, inlined_, node, oracle_);
    }
    node.frozen = !source_.weights.empty() && keeps_frozen(node) &&
                  std::ranges::all_of(node.operands, [&](Value v) { return graph_[v].frozen; });
    const Value value = graph_.add(std::move(node));
    result_.ops.push_back(in.ops);
    Node& added = graph_.nodes[value];
    inlined_.push_back(is_stored(added) ? Inlined{.full_reads = 1, .loads = 1} : in);
    if (is_task(added) && added.strides.empty())
      added.strides = tasks_.natural_strides(tasks_.make(value));
    if (added.kind == Kind::Input) {
      inputs_[added.slot] = value;
      taken_.insert(value);
    }
    return value;
  }

  const ir::Graph& source_;
  const Limits& limits_;
  sym::Oracle& oracle_;
  const std::set<Value>& via_temporary_;
  std::vector<Demand> demands_;
  std::set<std::pair<uint64_t, uint64_t>> reductions_;  // elements visited and results, hashed
  std::set<Value> in_place_;  // scatters on the way from an input to its own update

  Materialised result_;
  ir::Graph& graph_ = result_.graph;
  Tasks tasks_;
  std::vector<Value> moved_;  // by source node
  std::vector<Inlined> inlined_;
  ContractionRules contractions_;
  std::map<int, Value> inputs_;
  std::map<Value, Value> held_;
  std::set<Value> taken_;  // in the memory of an argument or an output
};

}  // namespace

Materialised materialise(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle,
                         const std::set<Value>& via_temporary) {
  return Materialiser(graph, limits, oracle, via_temporary).run();
}

}  // namespace fusile::fusion
