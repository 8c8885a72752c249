#include "cuda/schedules.h"
#include "cuda/tiling.h"
#include "cuda/tuning.h"

namespace fusile::cuda {
namespace {

constexpr int kThreads = 256;

void write_stage(Emitter& e, const kernel::Stage& stage, const Tiling& tiling, int unroll,
                 const Expr& block) {
  const Expr thread = e.define("threadIdx.x", kThreads);
  const Expr first = e.define_or_return(block * (kThreads * unroll) + thread, tiling.units());
  std::vector<Access> stores;
  for (int k = 0; k < unroll; ++k) {
    for (Position& position : tiling.locate(e, first + k * kThreads, {})) {
      Point point = e.at(std::move(position));
      for (const kernel::Effect& effect : stage.effects) stores.push_back(e.access(point, effect));
    }
  }
  e.store(std::move(stores));
}

}  // namespace

// Each stage gets its own range of blocks.
Code write(Emitter& e, const Map& schedule) {
  const Expr block = e.block();
  Expr blocks = 0;
  for (const kernel::Stage& stage : e.kernel.stages) {
    std::vector<kernel::Axis> axes = e.kernel.outer;
    axes.insert(e.kernel.across ? axes.begin() : axes.end(), stage.axes.begin(), stage.axes.end());
    const Tiling tiling =
        tile(e, axes, stage.effects,
             {.most_lanes = schedule.most_lanes, .may_shift = true, .may_cut = true});
    const bool is_small = e.facts().proves(sym::at_most(tiling.units(), kThreads));
    const int unroll = is_small ? 1 : tiling.units_for(tuning().map_bytes_in_flight);
    const Expr start = blocks;
    blocks = blocks + ceil_div(tiling.units(), kThreads * unroll);

    const bool is_alone = e.kernel.stages.size() == 1;
    if (!is_alone) e.open_if({sym::at_most(start, block), sym::less(block, blocks)});
    write_stage(e, stage, tiling, unroll, e.define(block - start));
    if (!is_alone) e.close();
  }
  return e.finish("map", blocks, kThreads, kThreads);
}

}  // namespace fusile::cuda
