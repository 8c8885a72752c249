// Packs a frozen B once, into the panels that the register tile reads.
#pragma once

#include "kernel/tiles.h"
#include "runtime/target.h"

namespace fusile::cpu {

/// The matrices of such a B across the batch, which are evenly spaced in memory.
struct FrozenMatrices {
  sym::Expr first, step, count;
  sym::Expr number;  // of the one at the batch's current point
};

/// Nothing unless packing once is possible, and worth its memory.
std::optional<FrozenMatrices> to_pack_once(const kernel::Kernel& kernel, const kernel::Tiles& tiles,
                                           const kernel::Contraction& contraction,
                                           sym::Oracle& oracle);

/// Its result has the memory of a `matmul::PackedCopy` for each matrix, one after another.
runtime::Packing make_packing(const kernel::Contraction& contraction,
                              const FrozenMatrices& matrices, const sym::Expr& columns);

}  // namespace fusile::cpu
