#include "compiler/compile.h"

#include <algorithm>

#include "fusion/contractions.h"
#include "fusion/cross_sums.h"
#include "fusion/demand.h"
#include "fusion/frozen.h"
#include "fusion/long_rows.h"
#include "fusion/long_sums.h"
#include "fusion/nesting.h"
#include "fusion/quantised.h"
#include "fusion/siblings.h"
#include "fusion/streaming.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"
#include "kernel/lower.h"
#include "runtime/environment.h"
#include "support/float_mode.h"

namespace fusile::compiler {
namespace {

using ir::Value;
using sym::Expr;

/// Of several lower bounds on one quantity, keeps the highest, in the place of the first.
std::vector<sym::Cond> without_weaker(const std::vector<sym::Cond>& guards) {
  std::vector<sym::Cond> kept;
  std::map<uint64_t, size_t> bounds;  // by the quantity's hash
  for (const sym::Cond& guard : guards) {
    if (guard.relation == sym::Cond::Relation::NonNegative) {
      const Expr quantity = guard.expr - guard.expr.constant_part();
      const auto [found, is_new] = bounds.try_emplace(quantity.hash(), kept.size());
      const auto slack = is_new ? std::nullopt : (kept[found->second].expr - guard.expr).constant();
      if (slack > 0) kept[found->second] = guard;
      if (slack) continue;
    }
    kept.push_back(guard);
  }
  return kept;
}

/// Writes the plan, over the call's own symbols.
class Planner {
 public:
  Planner(const fusion::Fused& fused, const Choices& choices, sym::Oracle& oracle)
      : fused_(fused),
        graph_(fused.materialised.graph),
        choices_(choices),
        oracle_(oracle),
        users_(users_of(graph_)) {
    for (Value v = 0; v < graph_.size(); ++v) {
      if (graph_[v].kind == ir::Kind::Result) results_[graph_[v].operands[0]].push_back(v);
    }
  }

  void add_launch(const fusion::Group& group, const runtime::Target& target, bool deterministic) {
    kernel::Lowered lowered = kernel::lower(fused_, group, oracle_);
    runtime::Launch launch{.reals = lowered.kernel.scalars,
                           .origins = lowered.origins,
                           .bytes = oracle_.expand(lowered.bytes),
                           .boundary = group.boundary};
    for (const kernel::Buffer& used : lowered.kernel.buffers) {
      launch.buffers.push_back(buffer(used.id));
      if (used.written) launch.written.push_back(launch.buffers.back());
    }
    lowered.kernel.deterministic = deterministic;
    for (const fusion::Task& task : group.tasks) {
      const auto stored = buffers_.find(task.node);
      const int origin = origin_of_elements(task.node);
      if (stored != buffers_.end() && is_whole_result(task.node, origin))
        launch.results.emplace_back(stored->second, origin);
    }
    const auto varied = choices_.variations.find(static_cast<int>(plan_.steps.size()));
    const bool is_varied = varied != choices_.variations.end() && !is_frozen(graph_, group);
    launch.executable =
        target.generate(std::move(lowered.kernel), oracle_, is_varied ? varied->second : 0);
    launch.executable->sizes = expand(launch.executable->sizes);
    add_packings(launch);
    if (is_frozen(graph_, group)) {
      plan_.preparations.push_back(std::move(launch));
    } else {
      plan_.steps.emplace_back(std::move(launch));
    }
  }

  void add_call(Value v) {
    const ir::Node& node = graph_[v];
    runtime::Call call{.callee = node.slot, .sizes = expand(node.index), .origin = node.origin};
    for (const Value operand : node.operands) {
      const fusion::Strided view = fusion::as_strided(graph_, operand, oracle_).value();
      call.operands.push_back({buffer(view.base), expand(graph_[operand].shape),
                               expand(view.strides), oracle_.expand(view.offset)});
    }
    for (const Value result : results_[v]) {
      const size_t slot = graph_[result].slot;
      call.results.resize(std::max(call.results.size(), slot + 1), -1);
      call.results[slot] = buffer(result);
    }
    plan_.steps.emplace_back(std::move(call));
  }

  runtime::Plan finish(std::vector<int> pinned) && {
    for (const ir::Output& output : graph_.outputs) plan_.outputs.push_back(buffer(output.value));
    plan_.size_outputs = expand(graph_.size_outputs);
    plan_.definitions = oracle_.long_definitions();
    for (const sym::Cond& guard : choices_.size_class) oracle_.guard(guard);
    std::vector<sym::Cond> guards = oracle_.guards();
    if (!oracle_.is_general)
      guards.insert(guards.end(), oracle_.preferences().begin(), oracle_.preferences().end());
    plan_.guards = without_weaker(guards);
    plan_.pinned = std::move(pinned);
    return std::move(plan_);
  }

 private:
  using Source = runtime::Buffer::Source;

  bool only_passes_on(Value value) const {
    const ir::Node& node = graph_[value];
    return ir::is_plain_view(node) || node.op == ir::Op::Cast ||
           (node.kind == ir::Kind::Copy && !node.operands.empty());
  }

  int origin_of_elements(Value value) const {
    while (only_passes_on(value)) value = graph_[value].operands[0];
    return graph_[value].origin;
  }

  /// Whether op `origin` computes nothing further from the value.
  bool is_whole_result(Value value, int origin) const {
    return origin >= 0 && std::ranges::all_of(users_[value], [&](Value user) {
             if (user == ir::kOutside) return true;
             return only_passes_on(user) ? is_whole_result(user, origin)
                                         : graph_[user].origin != origin;
           });
  }

  void add_packings(runtime::Launch& launch) {
    for (const auto& [sources, bytes, executable] : launch.executable->packings) {
      const int packed = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back({Source::Prepared, -1, ir::DType::U8, {bytes}, {1}});
      runtime::Launch packing{.executable = executable, .written = {packed}};
      for (const int source : sources) packing.buffers.push_back(launch.buffers[source]);
      packing.buffers.push_back(packed);
      plan_.preparations.push_back(std::move(packing));
      launch.buffers.push_back(packed);
    }
    for (const int unread : launch.executable->only_packed)
      launch.buffers[unread] = launch.buffers.back();
  }

  static Source source_of(const ir::Node& node) {
    if (node.kind == ir::Kind::Input) return Source::Argument;
    if (node.kind == ir::Kind::Weight) return Source::Weight;
    if (node.kind == ir::Kind::Result) return Source::Result;
    return node.frozen ? Source::Prepared : Source::Fresh;
  }

  int buffer(Value value) {
    const auto [found, is_new] = buffers_.try_emplace(fused_.owner[value], plan_.buffers.size());
    if (!is_new) return found->second;
    const ir::Node& node = graph_[found->first];
    const bool is_given = node.kind == ir::Kind::Input || node.kind == ir::Kind::Weight;
    plan_.buffers.push_back({source_of(node), is_given ? node.slot : -1, node.dtype,
                             expand(node.shape), expand(node.strides)});
    return found->second;
  }

  std::vector<Expr> expand(std::vector<Expr> list) const {
    for (Expr& e : list) e = oracle_.expand(e);
    return list;
  }

  const fusion::Fused& fused_;
  const ir::Graph& graph_;
  const Choices& choices_;
  sym::Oracle& oracle_;
  const ir::Users users_;
  runtime::Plan plan_;
  std::map<Value, int> buffers_;                 // by the node that owns the memory
  std::map<Value, std::vector<Value>> results_;  // by call
};

}  // namespace

runtime::Plan compile(const ir::Graph& graph, const runtime::Target& target,
                      std::vector<int64_t> hints, const std::set<int>& changing,
                      const Choices& choices) {
  sym::Oracle oracle(std::move(hints));
  oracle.is_general = !runtime::setting("FUSILE_TEST_NO_PREFERENCES").empty();
  return compile(graph, target, oracle, changing, choices);
}

runtime::Plan compile(const ir::Graph& given, const runtime::Target& target, sym::Oracle& oracle,
                      const std::set<int>& changing, const Choices& choices) {
  const ir::Graph graph = settle_alternatives(given, choices.switched);
  const FloatMode exact;
  const fusion::Limits limits = target.limits();

  ir::SizeSolver sizes(graph, oracle);
  sizes.tie_like_outputs();
  std::vector<int> pinned = sizes.pin_short_extents(limits.pinned_extent, changing);
  sizes.tie_seams(limits.seam_parts, limits.seam_vector);
  ir::Graph specialised = ir::specialise(graph, sizes, oracle);
  specialised = fusion::find_contractions(specialised, limits, oracle);
  specialised = fusion::join_siblings(std::move(specialised), oracle);
  specialised = fusion::stream_softmaxes(std::move(specialised), limits, oracle);
  specialised = fusion::nest_in_sums(std::move(specialised), limits, oracle);
  specialised = fusion::split_long_sums(std::move(specialised), limits, oracle);
  specialised = fusion::align_cross_sums(std::move(specialised), limits, oracle);
  specialised = fusion::reduce_in_pieces(std::move(specialised), limits, oracle);
  specialised = fusion::store_quantised_activations(std::move(specialised), oracle);
  specialised = fusion::precompute_weights(std::move(specialised), limits, oracle);
  const fusion::Fused fused = fusion::fuse(specialised, limits, oracle);

  Planner planner(fused, choices, oracle);
  for (const fusion::Group& group : fused.groups) {
    if (group.call >= 0) {
      planner.add_call(group.call);
    } else {
      planner.add_launch(group, target, graph.deterministic);
    }
  }
  return std::move(planner).finish(std::move(pinned));
}

}  // namespace fusile::compiler
