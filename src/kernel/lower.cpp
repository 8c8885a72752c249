#include "kernel/lower.h"

#include <algorithm>

#include "fusion/sides.h"
#include "ir/layout.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"
#include "kernel/analysis.h"
#include "kernel/check.h"
#include "kernel/inliner.h"
#include "kernel/normalise.h"
#include "support/text.h"
#include "sym/simplify.h"

namespace fusile::kernel {
namespace {

using fusion::Task;
using sym::Symbol;

// The chunk number. Its id clashes with no task's loops, which are numbered after the `axis`
// symbols.
const Symbol kChunk{Symbol::Kind::Loop, -1};

bool same_axes(const std::vector<Axis>& a, const std::vector<Axis>& b) {
  return std::ranges::equal(a, b, {}, &Axis::var, &Axis::var);
}

class Lowering {
 public:
  Lowering(const fusion::Fused& fused, const fusion::Group& group, sym::Oracle& oracle)
      : fused_(fused),
        graph_(fused.materialised.graph),
        group_(group),
        oracle_(oracle),
        facts_(&oracle.facts()),
        inliner_(fused, group, kernel_, facts_) {
    if (group.tasks[0].contracts)
      sides_ = sides_of(graph_, fusion::Tasks(graph_, oracle), group.tasks[0], oracle).value();
    kernel_.outer = axes_of(group.outer);
    kernel_.across = group.across;
    for (const Task& task : group.tasks) {
      for (const fusion::Loop& loop : task.order) facts_.bound(loop.var, loop.extent);
    }
  }

  Lowered run() && {
    for (const Task& task : group_.tasks) {
      if (!is_update(task)) add(task);
    }
    add_updates();
    for (const Task& task : group_.cross_sums) add_cross_sum(task);
    if (kernel_.stages.size() == 1 && is_plain(kernel_.stages[0])) {
      std::ranges::move(kernel_.stages[0].axes, std::back_inserter(kernel_.outer));
      kernel_.stages[0].axes.clear();
    }
    Lowered lowered{normalise(std::move(kernel_), oracle_.facts())};
    describe(lowered);
    check(lowered.kernel);
    return lowered;
  }

 private:
  bool is_update(const Task& task) const {
    return graph_[task.node].kind == ir::Kind::Copy && fused_.owner[task.node] != task.node;
  }

  bool is_plain(const Stage& stage) const {
    const auto is_store = [](const Effect& effect) { return effect.kind == Effect::Kind::Store; };
    return graph_[group_.tasks[0].node].kind != ir::Kind::Scan &&
           std::ranges::all_of(stage.effects, is_store);
  }

  std::vector<Axis> axes_of(const fusion::Loops& loops) const {
    std::vector<Axis> axes;
    for (const fusion::Loop& loop : loops) {
      const Role role = fusion::contains(sides_.rows, loop.var)      ? Role::Row
                        : fusion::contains(sides_.columns, loop.var) ? Role::Column
                                                                     : Role::Batch;
      axes.push_back({.var = loop.var, .extent = loop.extent, .role = role});
    }
    return axes;
  }

  void add(const Task& task) {
    const ir::Node& node = graph_[task.node];
    const std::vector<Expr> index = task.index();
    const std::vector<Axis> inner = axes_of(group_.inner(task));
    switch (node.kind) {
      case ir::Kind::Reduce:
        return add_reduce(task, index, inner);
      case ir::Kind::Scatter:
        return add_scatter(task, index);
      default:
        // Even a value that is not stored is lowered now, so that its users need not recurse.
        const Id value = inliner_.element(task.node, index);
        if (fused_.is_written[task.node]) place(write(task.node, index, value), inner);
    }
  }

  /// Updates of inputs all go in the last stage, since any stage or other update may read the old
  /// value.
  void add_updates() {
    std::vector<Effect> updates;
    std::vector<Axis> inner;  // the same for all
    for (const Task& task : group_.tasks) {
      if (!is_update(task)) continue;
      const std::vector<Expr> index = task.index();
      updates.push_back(write(task.node, index, inliner_.element(task.node, index)));
      inner = axes_of(group_.inner(task));
    }
    const size_t last = std::max<size_t>(kernel_.stages.size(), 1) - 1;
    const size_t first = std::max(last, first_stage_for(updates));
    for (const Effect& update : updates) place(update, inner, first);
  }

  void add_reduce(const Task& task, const std::vector<Expr>& index,
                  const std::vector<Axis>& inner) {
    const ir::Node& node = graph_[task.node];
    const Id operand = inliner_.element(node.operands[0], index);
    std::vector<Expr> kept;
    for (int dim = 0; dim < index.size(); ++dim) {
      if (std::ranges::count(node.dims, dim) == 0) kept.push_back(index[dim]);
    }
    if (fusion::is_partial(node)) {
      kernel_.chunks = {kChunk, node.index[0]};
      kept.insert(kept.begin(), kChunk);
      Effect effect = write(task.node, kept, operand);
      effect.kind = Effect::Kind::Partial;
      effect.combiner = node.op;
      return place(effect, inner);
    }
    const auto slot = static_cast<int>(&task - group_.tasks.data());
    place({Effect::Kind::Reduce, operand, slot, 0, node.op}, inner);
    if (fused_.is_written[task.node])
      place(write(task.node, kept, inliner_.element(task.node, kept)), {});
  }

  /// A cross sum's operands have the axes of the first task's operands, followed by its own
  /// columns.
  void add_cross_sum(const Task& task) {
    const ir::Node& sums = graph_[graph_[task.node].operands[0]];
    const Axis run{kChunk, sums.shape[0]}, column{task.order.back().var, sums.shape.back()};
    facts_.bound(run.var, run.extent);
    facts_.bound(column.var, column.extent);
    std::vector<Expr> at = group_.tasks[0].index();
    at.insert(at.end(), {kernel_.depths.at(0).axis.var, column.var});
    const auto within = [&](const ir::Shape& shape) {
      std::vector<Expr> index = at;
      for (size_t dim = 0; dim < index.size(); ++dim) index[dim] = shape[dim] == 1 ? 0 : at[dim];
      return index;
    };
    const auto operand = [&](int which) {
      return inliner_.operand(sums.operands[which], within(graph_[sums.operands[which]].shape));
    };
    std::vector<Expr> kept = ir::without(within(graph_[sums.operands[0]].shape), sums.dims);
    kept.back() = column.var;
    kept.insert(kept.begin(), run.var);
    Effect effect = write(task.node, kept, operand(0));
    effect.kind = Effect::Kind::Partial;
    effect.combiner = Op::Add;
    effect.factor = operand(1);
    kernel_.cross_sums.push_back({run, column, effect});
  }

  void add_scatter(const Task& task, const std::vector<Expr>& index) {
    const ir::Node& node = graph_[task.node];
    Effect effect = write(task.node, inliner_.destination(task.node, index),
                          inliner_.element(node.operands[1], index));
    for (int dim = 0; dim < task.axes.size(); ++dim) {
      const auto mentions = [&](const Expr& e) { return e.uses(ir::axis(dim)); };
      for (Axis& axis : kernel_.outer) {
        if (fusion::contains(task.axes[dim], axis.var))
          axis.collides = std::ranges::none_of(node.index, mentions);
      }
    }
    if (node.op || std::ranges::any_of(kernel_.outer, &Axis::collides))
      effect.kind = Effect::Kind::Scatter;
    effect.combiner = node.op;
    place(effect, {});
  }

  Effect write(ir::Value node, const std::vector<Expr>& index, Id value) {
    const Expr offset = sym::simplify(ir::offset_of(index, graph_[node].strides), facts_);
    return {Effect::Kind::Store, value, inliner_.buffer(node), offset};
  }

  /// The earliest stage at which every row result that `effects` need is available.
  size_t first_stage_for(std::span<const Effect> effects) const {
    size_t first = 0;
    for (const Id id : needed(kernel_.body, effects)) {
      const Instr& instr = kernel_.body[id];
      if (instr.kind == Instr::Kind::Row) first = std::max(first, stage_of_row_.at(instr.slot) + 1);
    }
    return first;
  }

  /// Adds `effect` to the earliest stage, from `first` on, that has these axes and comes after the
  /// row results that it needs. Appends a stage if there is none.
  void place(const Effect& effect, const std::vector<Axis>& axes, size_t first = 0) {
    first = std::max(first, first_stage_for({&effect, 1}));
    while (first < kernel_.stages.size() && !same_axes(kernel_.stages[first].axes, axes)) ++first;
    if (first == kernel_.stages.size()) kernel_.stages.push_back({axes});
    kernel_.stages[first].effects.push_back(effect);
    if (effect.kind == Effect::Kind::Reduce) stage_of_row_[effect.slot] = first;
  }

  /// Equal constants are shared, so the origin of one says nothing about the kernel that uses it.
  bool is_constant(const ir::Node& node) const {
    const ir::Node& source = node.kind == ir::Kind::View ? graph_[node.operands[0]] : node;
    return source.kind == ir::Kind::Constant;
  }

  void describe(Lowered& lowered) const {
    std::set<ir::Value> nodes = inliner_.visited();
    std::erase_if(nodes, [&](ir::Value v) { return fusion::is_stored(graph_[v]); });
    for (const Task& task : group_.tasks) nodes.insert(task.node);
    for (const Task& task : group_.cross_sums) nodes.insert(graph_[task.node].operands[0]);
    std::set<int> origins;
    std::vector<std::string> words;
    for (const ir::Value v : nodes) {
      const ir::Node& node = graph_[v];
      if (node.origin >= 0 && !is_constant(node)) origins.insert(node.origin);
      const std::string word = name_of(node);
      if (!word.empty() && std::ranges::count(words, word) == 0) words.push_back(word);
    }
    lowered.origins.assign(origins.begin(), origins.end());
    constexpr size_t kWords = 6;
    words.resize(std::min(words.size(), kWords));
    lowered.kernel.name = "fused_" + (words.empty() ? "copy" : join(words, "_"));
    for (const Buffer& buffer : lowered.kernel.buffers) {
      const ir::Node& node = graph_[buffer.id];
      // A kernel that visits fewer points than a buffer has elements, such as a gather, is charged
      // only for those points.
      Expr points = 0;
      for (const Task& task : group_.tasks) points = points + fusion::count(task.order);
      const Expr elements = sym::product(node.shape);
      lowered.bytes =
          lowered.bytes +
          (group_.tasks[0].contracts ? elements : min(elements, points)) * ir::bytes(node.dtype);
    }
  }

  static std::string name_of(const ir::Node& node) {
    switch (node.kind) {
      case ir::Kind::Map:
        return node.op == Op::Cast ? "" : to_string(*node.op);
      case ir::Kind::Reduce:
        return node.op == Op::Add ? "sum" : node.op == Op::Mul ? "prod" : "a" + to_string(*node.op);
      case ir::Kind::View:
        return ir::is_plain_view(node) ? "" : "gather";
      case ir::Kind::Concat:
        return "cat";
      case ir::Kind::Scan:
        return "scan";
      case ir::Kind::Scatter:
        return "scatter";
      case ir::Kind::Contract:
        return "matmul";
      default:
        return "";
    }
  }

  const fusion::Fused& fused_;
  const ir::Graph& graph_;
  const fusion::Group& group_;
  sym::Oracle& oracle_;
  Kernel kernel_;
  sym::Facts facts_;
  Inliner inliner_;
  std::map<int, size_t> stage_of_row_;
  fusion::Sides sides_;
};

}  // namespace

Lowered lower(const fusion::Fused& fused, const fusion::Group& group, sym::Oracle& oracle) {
  return Lowering(fused, group, oracle).run();
}

}  // namespace fusile::kernel
