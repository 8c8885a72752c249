// The choices for contractions on Hopper's own tensor cores. See prelude/hopper_matmul.cuh.
#pragma once

#include "cuda/hopper_maps.h"

namespace fusile::cuda {

struct HopperTiling {
  static constexpr int kRowBytes = 128;  // the depth of a pipeline stage: one swizzled row

  int rows = 64;     // or 128; a consumer warpgroup multiplies 64
  int columns = 64;  // 128 or 256
  int stages = 0;
  int blocks = 0;     // at most; each is persistent and loops over tiles
  int elect = 1;      // 1 to pick a warp's leader with elect.sync, 0 to take lane 0
  int turns = 0;      // 1 for two consumers that alternate tiles (ping-pong)
  int multicast = 1;  // vertically adjacent blocks that share their slices of B
  int splits = 1;     // blocks that share the depth of one tile

  int consumers() const { return rows / 64 + turns; }
  int threads() const { return 128 * (1 + consumers()); }
  int cluster() const { return multicast * splits; }
  /// As laid out in prelude/hopper_matmul.cuh.
  int shared_bytes() const;
};

/// wgmma accumulates float8 products with too few bits for a long sum, so each pipeline stage's
/// result is added to a float32 accumulator.
inline bool promotes_accumulators(ir::DType operand) {
  return ir::is_float(operand) && ir::bytes(operand) == 1;
}

/// Contractions that share their first operand are one wider product: each has an equal share of
/// the tiling's columns.
struct HopperSchedule {
  kernel::Tiles tiles;
  HopperTiling tiling;
  std::vector<MappedMatrix> operands;  // the shared A, and then each contraction's B
};

/// Nothing if the GPU, a type or an operand does not allow it. The tiling follows from the shape,
/// apart from what FUSILE_HOPPER_TILING sets, as in "rows=128,stages=3".
std::optional<HopperSchedule> choose_hopper(Emitter& emitter, const kernel::Tiles& tiles,
                                            const Gpu& gpu);

}  // namespace fusile::cuda
