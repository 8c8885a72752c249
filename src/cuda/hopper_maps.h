// Which matrices Hopper's tensor memory accelerator (TMA) can move, and their tensor maps.
#pragma once

#include "cuda/emitter.h"
#include "kernel/tiles.h"

namespace fusile::cuda {

/// A batch of matrices as a map of three axes: the contiguous one, the other, and one that steps
/// through memory 16 bytes at a time. The last reaches any matrix, however the batch is laid out.
struct MappedMatrix {
  TensorMap map;               // whose box is left for the caller to choose
  Expr start;                  // the third coordinate, in terms of the batch axes
  bool is_depth_major = true;  // whether an operand's contiguous axis is the depth
};

std::optional<MappedMatrix> map_operand(Emitter& e, const kernel::Operand& operand,
                                        const Expr& extent, const Expr& depth);

/// For a store of the epilogue, if its rows are contiguous and its elements have 16 or 32 bits.
std::optional<MappedMatrix> map_result(Emitter& e, const kernel::Tiles& tiles,
                                       const kernel::Effect& store);

}  // namespace fusile::cuda
