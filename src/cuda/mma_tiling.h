// The choices for contractions on any GPU: the tile of a block, and what it keeps in shared memory.
#pragma once

#include "cuda/emitter.h"
#include "kernel/tiles.h"

namespace fusile::cuda {

struct Pass;

/// Part of an operand in shared memory, as `Slice` in prelude/slices.cuh.
struct Slice {
  kernel::Operand operand;
  int side;        // its rows or columns
  bool is_copied;  // by cp.async, rather than computed by the threads
  int pitch, elements;
  std::vector<Pass> nested;
};

/// One loop along a depth, for the contractions that have it.
struct Pass {
  std::vector<kernel::Contraction> contractions;
  int rows, columns;        // of the tile
  int depth, stages;        // a slice's depth, and the number of pipeline stages
  std::vector<Slice> a, b;  // one for each distinct operand
};

/// A streamed contraction's scores are kept in shared memory, with rows padded by this many
/// elements.
inline constexpr int kScorePadding = 8;

struct MmaSchedule {
  kernel::Tiles tiles;
  int rows, columns, warps;
  std::vector<Pass> passes;
  /// The row pitch, in elements, of the results in shared memory, if the kernel holds rows.
  int held_pitch = 0;
};

/// The largest tile that fits the GPU and keeps it busy, since it reads A and B the fewest times.
MmaSchedule choose_mma(Emitter& emitter, const kernel::Tiles& tiles, const Gpu& gpu);

/// The part of a tile that each warp takes. Warps are numbered along the columns first.
struct WarpTile {
  int rows, columns;
};
WarpTile warp_tile(int rows, int columns, int warps);

}  // namespace fusile::cuda
