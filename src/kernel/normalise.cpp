#include "kernel/normalise.h"

#include <algorithm>

#include "kernel/analysis.h"
#include "kernel/builder.h"

namespace fusile::kernel {
namespace {

using sym::Symbol;

std::vector<std::vector<Axis>*> axis_lists(Kernel& kernel) {
  std::vector<std::vector<Axis>*> lists{&kernel.outer};
  for (Stage& stage : kernel.stages) lists.push_back(&stage.axes);
  return lists;
}

/// Merges adjacent axes. The faster axis takes the combined extent and the slower one is removed,
/// so the caller must replace the slower variable by 0.
class Merger {
 public:
  explicit Merger(Kernel& kernel) : kernel_(kernel) {
    const std::vector<Effect> effects = all_effects(kernel);
    for (const Effect& effect : effects) indices_.push_back(effect.offset);
    for (const Id id : needed(kernel.body, effects)) {
      indices_.push_back(kernel.body[id].index);
      for (const sym::Cond& cond : kernel.body[id].when) indices_.push_back(cond.expr);
    }
  }

  void run() {
    for (std::vector<Axis>* axes : axis_lists(kernel_)) {
      for (size_t i = axes->size(); i-- > 1;) {
        const Axis slow = (*axes)[i - 1], fast = (*axes)[i];
        if (can_merge(slow, fast)) merge(slow, fast);
      }
    }
  }

 private:
  // They merge if everything depends on them only through slow * fast.extent + fast.
  bool can_merge(const Axis& slow, const Axis& fast) {
    const auto are_neighbours = [&](const std::vector<Axis>* axes) {
      const auto a = std::ranges::find(*axes, slow.var, &Axis::var),
                 b = std::ranges::find(*axes, fast.var, &Axis::var);
      return a == axes->end() ? b == axes->end() : b != axes->end() && b == a + 1;
    };
    const Expr within = Expr(fast.var) - slow.var * fast.extent;
    const auto follows_both = [&](const Expr& e) {
      return !sym::substitute(e, fast.var, within).uses(slow.var);
    };
    return slow.collides == fast.collides && slow.role == fast.role &&
           std::ranges::all_of(axis_lists(kernel_), are_neighbours) &&
           std::ranges::all_of(indices_, follows_both);
  }

  void merge(const Axis& slow, const Axis& fast) {
    for (Expr& e : indices_) e = sym::substitute(e, slow.var, 0);
    for (std::vector<Axis>* axes : axis_lists(kernel_)) {
      const auto at = std::ranges::find(*axes, slow.var, &Axis::var);
      if (at != axes->end()) axes->erase(at)->extent = slow.extent * fast.extent;
    }
  }

  Kernel& kernel_;
  std::vector<Expr> indices_;
};

/// Keeps the buffers that are used, in the order of their use.
void renumber_buffers(Kernel& kernel) {
  std::vector<Buffer> used;
  const auto renumber = [&](int& slot, bool is_written) {
    auto found = std::ranges::find(used, kernel.buffers[slot].id, &Buffer::id);
    if (found == used.end()) found = used.insert(found, kernel.buffers[slot]);
    found->written = found->written || is_written;
    slot = static_cast<int>(found - used.begin());
  };
  for (Instr& instr : kernel.body) {
    if (instr.kind == Instr::Kind::Load) renumber(instr.slot, false);
  }
  for (Stage& stage : kernel.stages) {
    for (Effect& effect : stage.effects) {
      if (effect.kind != Effect::Kind::Reduce) renumber(effect.slot, true);
    }
  }
  for (CrossSum& cross : kernel.cross_sums) renumber(cross.effect.slot, true);
  kernel.buffers = std::move(used);
}

}  // namespace

Kernel normalise(Kernel kernel, const sym::Facts& sizes) {
  Merger(kernel).run();

  std::map<Symbol, Symbol> names;
  const auto rename = [&](Symbol& var) {
    var = names.try_emplace(var, Symbol{Symbol::Kind::Loop, static_cast<int>(names.size())})
              .first->second;
  };
  for (std::vector<Axis>* axes : axis_lists(kernel)) {
    for (Axis& axis : *axes) rename(axis.var);
  }
  for (Depth& depth : kernel.depths) rename(depth.axis.var);
  if (kernel.chunks) rename(kernel.chunks->number);
  for (CrossSum& cross : kernel.cross_sums) {
    rename(cross.run.var);
    rename(cross.column.var);
  }
  kernel.loop_count = static_cast<int>(names.size());

  const auto renamed = [&](Symbol symbol) -> std::optional<Expr> {
    if (symbol.kind != Symbol::Kind::Loop) return std::nullopt;
    const auto found = names.find(symbol);
    return found != names.end() ? Expr(found->second) : Expr(0);
  };
  const sym::Facts facts = facts_of(kernel, sizes);
  Body body;
  Builder builder(body);
  Rewriter rewrite(kernel.body, builder, renamed, facts);
  for (Stage& stage : kernel.stages) {
    stage.effects = rewrite(stage.effects);
  }
  for (CrossSum& cross : kernel.cross_sums) cross.effect = rewrite(cross.effect);
  kernel.body = std::move(body);
  renumber_buffers(kernel);
  return kernel;
}

}  // namespace fusile::kernel
