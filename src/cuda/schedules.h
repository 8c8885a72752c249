// How each kind of kernel is spread over a GPU. A schedule is plain data, and `write` gives its
// code.
#pragma once

#include <variant>

#include "cuda/hopper_tiling.h"
#include "cuda/mma_tiling.h"
#include "cuda/rows.h"

namespace fusile::cuda {

/// Independent points: each thread takes a few vectors of them.
struct Map {
  int most_lanes;
};
Code write(Emitter& emitter, const Map& schedule);

/// A deterministic scatter: points that may collide all go to one thread, which takes them in
/// order.
struct OrderedScatter {};
Code write(Emitter& emitter, const OrderedScatter& schedule);

/// A map whose operands disagree on the fastest axis: each block transposes a tile in shared
/// memory.
bool tiles_fit(Emitter& emitter, const kernel::Transposes& transposes);
Code write(Emitter& emitter, const kernel::Transposes& schedule);

/// Reductions and scans: a team of threads takes each row, or a few columns, through the stages.
Code write(Emitter& emitter, const RowLayout& schedule);

/// Contractions on any GPU, and those of plain matrices on Hopper's own tensor cores.
Code write(Emitter& emitter, const MmaSchedule& schedule);
Code write(Emitter& emitter, const HopperSchedule& schedule);

using Schedule =
    std::variant<Map, OrderedScatter, kernel::Transposes, RowLayout, MmaSchedule, HopperSchedule>;

/// Chooses a schedule and writes it.
Code generate_code(kernel::Kernel kernel, sym::Oracle& oracle, const Gpu& gpu);

}  // namespace fusile::cuda
