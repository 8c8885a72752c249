#include "cuda/schedules.h"

#include <algorithm>

#include "cuda/tuning.h"

namespace fusile::cuda {
namespace {

using kernel::Effect;
using kernel::Instr;

/// Whether threads must work together, or keep to an order.
bool needs_teams(const kernel::Kernel& kernel) {
  const auto combines = [](const Effect& effect) {
    return effect.kind == Effect::Kind::Reduce || effect.kind == Effect::Kind::Partial;
  };
  const auto stage_combines = [&](const kernel::Stage& stage) {
    return std::ranges::any_of(stage.effects, combines);
  };
  const auto is_ordered = [&](const Instr& instr) {
    const bool is_updated = instr.kind == Instr::Kind::Load && kernel.buffers[instr.slot].written;
    return instr.kind == Instr::Kind::Running || (is_updated && kernel.stages.size() > 1);
  };
  return std::ranges::any_of(kernel.stages, stage_combines) ||
         std::ranges::any_of(kernel.body, is_ordered);
}

/// Threads past the end of a side are masked by the bounds of its axes, so each side needs an axis.
void give_each_side_an_axis(kernel::Kernel& kernel, kernel::Tiles& tiles) {
  for (kernel::Side* side : {&tiles.rows, &tiles.columns}) {
    if (!side->empty()) continue;
    side->push_back({{sym::Symbol::Kind::Loop, kernel.loop_count++}, 1});
    kernel.outer.push_back(side->back());
  }
}

Schedule choose_schedule(Emitter& e, const std::optional<kernel::Tiles>& tiles, const Gpu& gpu) {
  if (tiles) {
    if (std::optional<HopperSchedule> hopper = choose_hopper(e, *tiles, gpu)) return *hopper;
    return choose_mma(e, *tiles, gpu);
  }
  const std::vector<kernel::Axis>& axes = e.kernel.outer;
  if (e.kernel.deterministic && std::ranges::any_of(axes, &kernel::Axis::collides))
    return OrderedScatter{};
  if (needs_teams(e.kernel)) return lay_out_rows(e, gpu);
  if (const auto transposes = find_transposes(e.kernel)) {
    const auto is_long = [&](const kernel::Axis& axis) {
      return e.oracle.ask(sym::at_most(tuning().shortest_transposed, axis.extent));
    };
    // Vectors along so short an axis are not worth the guards.
    if (!is_long(axes.back())) return Map{1};
    if (is_long(axes[transposes->axis]) && tiles_fit(e, *transposes)) return *transposes;
  }
  return Map{kVectorBytes};
}

}  // namespace

Code generate_code(kernel::Kernel kernel, sym::Oracle& oracle, const Gpu& gpu) {
  std::optional<kernel::Tiles> tiles = find_tiles(kernel, oracle);
  if (tiles) give_each_side_an_axis(kernel, *tiles);
  Emitter emitter(std::move(kernel), oracle);
  return std::visit([&](const auto& schedule) { return write(emitter, schedule); },
                    choose_schedule(emitter, tiles, gpu));
}

}  // namespace fusile::cuda
