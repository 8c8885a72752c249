#include "cpu/schedules.h"

#include <algorithm>

#include "cpu/interleaved.h"
#include "cpu/traffic.h"
#include "cpu/tuning.h"
#include "kernel/unroll.h"

namespace fusile::cpu {
namespace {

using kernel::Kernel;
using kernel::Stage;

bool is_at_most(const Expr& extent, int64_t limit) {
  return extent.constant().value_or(INT64_MAX) <= limit;
}

bool is_plain_map(const Kernel& kernel) {
  return kernel.stages.size() == 1 && kernel.stages[0].axes.empty();
}

bool may_unroll(const Kernel& kernel, const Stage& stage, const Expr& points) {
  return is_at_most(points, tuning().unrolled_points) &&
         points.constant_part() * std::ssize(needed(kernel.body, stage.effects)) <=
             tuning().unrolled_instructions;
}

void unroll_short_loops(Kernel& kernel, const sym::Facts& sizes) {
  const auto is_short = [&](const Stage& stage) {
    // Reducing the lanes of one vector costs more than loading a few more fields of each row.
    const int64_t longest =
        std::ranges::count(stage.effects, Effect::Kind::Store, &Effect::kind) == 0
            ? tuning().narrow_columns
            : tuning().short_axis;
    return stage.axes.empty() || (may_unroll(kernel, stage, kernel::count(stage.axes)) &&
                                  (kernel.across || is_at_most(stage.axes.back().extent, longest)));
  };
  if (!is_plain_map(kernel) && !kernel.outer.empty() && !kernel.chunks &&
      std::ranges::all_of(kernel.stages, is_short)) {
    unroll_stages(kernel, sizes);
  }
  if (kernel.across) {
    const Expr columns = kernel.outer.back().extent;
    const auto takes_copies = [&](const Stage& stage) {
      return may_unroll(kernel, stage, columns);
    };
    if (is_at_most(columns, tuning().narrow_columns) &&
        std::ranges::all_of(kernel.stages, takes_copies)) {
      unroll_columns(kernel, sizes);
    }
    return;
  }
  for (Stage& stage : kernel.stages) {
    std::vector<Axis>& axes = is_plain_map(kernel) ? kernel.outer : stage.axes;
    while (axes.size() > 1 && is_at_most(axes.back().extent, tuning().short_axis) &&
           std::ranges::none_of(axes, &Axis::collides) &&
           may_unroll(kernel, stage, axes.back().extent)) {
      unroll_last_axis(kernel, axes, stage, sizes);
    }
  }
}

/// Points of a scatter that may meet must be in one work item, and in order.
void move_colliding_axes_inside(Kernel& kernel) {
  if (std::ranges::none_of(kernel.outer, &Axis::collides)) return;
  kernel.across = !kernel.outer.back().collides;
  std::ranges::copy_if(kernel.outer, std::back_inserter(kernel.stages[0].axes), &Axis::collides);
  std::erase_if(kernel.outer, [](const Axis& axis) { return axis.collides; });
}

/// For a map that reads short runs far apart: the outer axis whose stride in the main load equals
/// the length of a run.
std::optional<size_t> axis_that_continues_runs(const Kernel& kernel, sym::Oracle& oracle) {
  if (!is_plain_map(kernel) || kernel.outer.size() < 3) return std::nullopt;
  const Axis &run = kernel.outer.back(), &row = kernel.outer.end()[-2];
  kernel::Dependence dependence(kernel);
  for (const Id id : needed(kernel.body, kernel.stages[0].effects)) {
    const kernel::Instr& load = kernel.body[id];
    const auto stride = [&](const Axis& axis) { return dependence.stride(load.index, axis.var); };
    if (load.kind != kernel::Instr::Kind::Load || stride(run) != Expr(1) ||
        stride(row).value_or(0) == 0 || stride(row) == run.extent) {
      continue;
    }
    const auto next = std::ranges::find(kernel.outer, run.extent, stride);
    if (next < kernel.outer.end() - 2 &&
        oracle.prefers(sym::at_most(run.extent * ir::bytes(load.dtype), tuning().short_run_bytes)))
      return next - kernel.outer.begin();
  }
  return std::nullopt;
}

}  // namespace

Schedule choose_schedule(Kernel& kernel, sym::Oracle& oracle) {
  if (std::optional<kernel::Tiles> tiles = find_tiles(kernel, oracle, /*gathers_matrices=*/true))
    return {choose_blocks(kernel, *std::move(tiles), oracle)};
  if (const std::optional<ByWindows> windows = choose_windows(kernel, oracle)) return {*windows};
  const Expr group = merge_interleaved_rows(kernel, oracle);
  if (group == 1) unroll_short_loops(kernel, oracle.facts());
  move_colliding_axes_inside(kernel);

  Schedule schedule{.is_large = outgrows_the_caches(kernel, oracle)};
  const std::optional<kernel::Transposes> transposes = find_transposes(kernel);
  if (transposes && !is_at_most(kernel.outer[transposes->axis].extent, tuning().short_axis)) {
    schedule.loops = Transposing{*transposes};
  } else if (kernel.across || (is_plain_map(kernel) && !kernel.outer.empty())) {
    schedule.loops = ByColumns{group, axis_that_continues_runs(kernel, oracle)};
  }
  return schedule;
}

}  // namespace fusile::cpu
