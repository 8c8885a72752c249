// The parameters of a product on Hopper's tensor cores.
#pragma once

#include "cuda/gpu.h"
#include "kernel/product.h"
#include "sym/oracle.h"

namespace fusile::cuda {

struct HopperTiling {
  static constexpr int kDepth = 64;  // of a stage: one swizzled row of 128 bytes

  int rows;     // 64 for each consumer warpgroup: 64 or 128
  int columns;  // 64, 128 or 256
  int stages;
  int blocks;  // at most; each takes tile after tile
  int elect;   // 1 to pick a warp's leader with elect.sync, 0 to take lane 0

  int threads() const { return 128 * (1 + rows / 64); }
  /// As laid out in prelude/hopper_matmul.cuh.
  int shared_bytes() const;
};

/// From the shape, apart from what FUSILE_HOPPER_TILING sets, as in "rows=128,stages=3".
HopperTiling choose_tiling(const kernel::Kernel& kernel, const kernel::ProductShape& shape,
                           const Gpu& gpu, sym::Oracle& oracle);

}  // namespace fusile::cuda
