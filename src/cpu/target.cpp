// Picks a schedule for each kernel.
#include "cpu/target.h"

#include <algorithm>

#include "cpu/interleaved.h"
#include "cpu/matmul.h"
#include "cpu/schedules.h"
#include "cpu/traffic.h"
#include "kernel/unroll.h"

namespace fusile::cpu {
namespace {

using kernel::Kernel;
using kernel::Stage;

/// Lanes never run along an axis this short if there is another.
constexpr int64_t kShortAxis = 4;
/// The most points of a stage, and the most instructions, that are written out.
constexpr int64_t kUnrolledPoints = 16, kUnrolledInstructions = 400;

bool is_at_most(const Expr& extent, int64_t limit) {
  return extent.constant().value_or(INT64_MAX) <= limit;
}

bool is_plain_map(const Kernel& kernel) {
  return kernel.stages.size() == 1 && kernel.stages[0].axes.empty();
}

bool may_unroll(const Kernel& kernel, const Stage& stage, const Expr& points) {
  const std::vector<Id> ids = needed(kernel.body, stage.effects);
  const auto scans = [&](Id id) { return kernel.body[id].kind == kernel::Instr::Kind::Running; };
  return is_at_most(points, kUnrolledPoints) && std::ranges::none_of(ids, scans) &&
         points.constant_part() * std::ssize(ids) <= kUnrolledInstructions;
}

void unroll_short_loops(Kernel& kernel, const sym::Facts& sizes) {
  const auto is_short = [&](const Stage& stage) {
    return stage.axes.empty() ||
           (may_unroll(kernel, stage, kernel::count(stage.axes)) &&
            (kernel.across || is_at_most(stage.axes.back().extent, kShortAxis)));
  };
  if (!is_plain_map(kernel) && !kernel.outer.empty() && !kernel.chunks &&
      std::ranges::all_of(kernel.stages, is_short)) {
    unroll_stages(kernel, sizes);
  }
  if (kernel.across) return;
  for (Stage& stage : kernel.stages) {
    std::vector<Axis>& axes = is_plain_map(kernel) ? kernel.outer : stage.axes;
    while (axes.size() > 1 && is_at_most(axes.back().extent, kShortAxis) &&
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

Code generate_code(Kernel& kernel, sym::Oracle& oracle) {
  if (kernel.product) return generate_matmul(kernel, oracle);
  const Expr group = merge_interleaved_rows(kernel, oracle);
  if (group == 1) unroll_short_loops(kernel, oracle.facts());
  move_colliding_axes_inside(kernel);
  std::optional<kernel::Transposes> transposes = find_transposes(kernel);
  if (transposes && is_at_most(kernel.outer[transposes->axis].extent, kShortAxis)) {
    transposes.reset();
  }

  Function function(kernel, oracle);
  function.is_large = outgrows_the_caches(kernel, oracle);
  if (function.is_large) function.streamed = write_only_buffers(kernel);
  if (transposes) {
    schedule_tiles(function, *transposes);
    return std::move(function).finish("transpose");
  }
  const bool reduces = std::ranges::any_of(kernel.stages, [](const Stage& stage) {
    return std::ranges::any_of(stage.effects, [](const Effect& effect) {
      return effect.kind == Effect::Kind::Reduce || effect.kind == Effect::Kind::Partial;
    });
  });
  const bool is_across = kernel.across || (is_plain_map(kernel) && !kernel.outer.empty());
  is_across ? schedule_columns(function, group) : schedule_rows(function);
  return std::move(function).finish(reduces ? "reduce" : "map");
}

class CpuTarget final : public runtime::Target {
 public:
  fusion::Limits limits() const override {
    return {.pinned_extent = 256,
            .short_row = 65536,
            .enough_rows = 32,
            .short_column = kShortColumn,
            .enough_columns = 8192,
            .chunks = 32,
            .shortest_chunk = 64,
            .columns_by_rows = true,
            .max_ops = 256,
            .max_buffers = 48};
  }

  std::unique_ptr<runtime::Executable> generate(Kernel kernel, sym::Oracle& oracle) const override {
    return make_executable(generate_code(kernel, oracle));
  }
};

}  // namespace

const runtime::Target& target() {
  static const CpuTarget kTarget;
  return kTarget;
}

}  // namespace fusile::cpu
