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
  const std::vector<Id> ids = needed(kernel.body, stage.effects);
  const auto scans = [&](Id id) { return kernel.body[id].kind == kernel::Instr::Kind::Running; };
  return is_at_most(points, tuning().unrolled_points) && std::ranges::none_of(ids, scans) &&
         points.constant_part() * std::ssize(ids) <= tuning().unrolled_instructions;
}

void unroll_short_loops(Kernel& kernel, const sym::Facts& sizes) {
  const auto is_short = [&](const Stage& stage) {
    return stage.axes.empty() ||
           (may_unroll(kernel, stage, kernel::count(stage.axes)) &&
            (kernel.across || is_at_most(stage.axes.back().extent, tuning().short_axis)));
  };
  if (!is_plain_map(kernel) && !kernel.outer.empty() && !kernel.chunks &&
      std::ranges::all_of(kernel.stages, is_short)) {
    unroll_stages(kernel, sizes);
  }
  if (kernel.across) return;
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
    schedule.loops = ByColumns{group};
  }
  return schedule;
}

}  // namespace fusile::cpu
