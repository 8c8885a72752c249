#include "cpu/interleaved.h"

#include <algorithm>

#include "cpu/tuning.h"
#include "kernel/analysis.h"
#include "kernel/builder.h"

namespace fusile::cpu {
namespace {

using kernel::Axis;
using kernel::Effect;
using kernel::Stage;
using sym::Expr;

/// Whether every access that moves along `run` goes on into the next `row`.
bool is_interleaved(const kernel::Kernel& kernel, const Axis& row, const Axis& run) {
  const Expr within = run.var - row.var * run.extent;
  const auto continues = [&](const Expr& offset) {
    return !offset.uses(run.var) || !sym::substitute(offset, run.var, within).uses(row.var);
  };
  return std::ranges::all_of(kernel.stages, [&](const Stage& stage) {
    const auto load_continues = [&](kernel::Id id) { return continues(kernel.body[id].index); };
    return stage.axes.empty() ||
           (stage.axes.size() > 1 && stage.axes.back().var == run.var &&
            std::ranges::all_of(stage.effects, continues, &Effect::offset) &&
            std::ranges::all_of(needed(kernel.body, stage.effects), load_continues));
  });
}

bool reduces_without_loops(const Stage& stage) {
  return stage.axes.empty() &&
         std::ranges::count(stage.effects, Effect::Kind::Reduce, &Effect::kind) > 0;
}

}  // namespace

Expr merge_interleaved_rows(kernel::Kernel& kernel, sym::Oracle& oracle) {
  const auto reads_a_result = [&](const kernel::Instr& instr) {
    return instr.kind == kernel::Instr::Kind::Load && kernel.buffers[instr.slot].written;
  };
  if (kernel.across || kernel.chunks || kernel.outer.empty() || kernel.stages[0].axes.empty() ||
      std::ranges::any_of(kernel.stages, reduces_without_loops) ||
      std::ranges::any_of(kernel.body, reads_a_result)) {
    return 1;
  }
  const Axis row = kernel.outer.back(), run = kernel.stages[0].axes.back();
  if (run.collides || !is_interleaved(kernel, row, run) ||
      !oracle.exploits(sym::at_most(run.extent, tuning().longest_interleaved_run))) {
    return 1;
  }

  // A stage without axes now stores the same value once for each column of a group.
  kernel.across = true;
  kernel.outer.back().extent = row.extent * run.extent;
  const auto digits = [&](sym::Symbol var) -> std::optional<Expr> {
    if (var == row.var) return row.var / run.extent;
    return var == run.var ? std::optional(row.var % run.extent) : std::nullopt;
  };
  const sym::Facts facts = facts_of(kernel, oracle.facts());
  kernel::Builder builder(kernel.body);
  kernel::Rewriter rewrite(kernel.body, builder, digits, facts);
  for (Stage& stage : kernel.stages) {
    stage.effects = rewrite(stage.effects);
    if (!stage.axes.empty()) stage.axes.pop_back();
  }
  return run.extent;
}

}  // namespace fusile::cpu
