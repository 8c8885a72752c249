// How the result of a contraction is cut into tiles, and where a tile's points lie.
#pragma once

#include "cuda/emitter.h"
#include "kernel/tiles.h"

namespace fusile::cuda {

/// Rows and columns are numbered through all the axes of their sides.
struct Tile {
  Position batch;
  Expr row, column;  // of its first element
};

class TileGrid {
 public:
  TileGrid(const kernel::Tiles& tiles, int tile_rows, const Expr& tile_columns);

  Expr count() const { return kernel::count(batch_) * down_ * across_; }
  /// Whether there are enough tiles to keep most of the GPU busy.
  bool fills(const Gpu& gpu, sym::Oracle& oracle) const;
  Tile locate(Emitter& e, const Expr& number) const;

 private:
  std::vector<kernel::Axis> batch_;
  Expr tile_rows_, tile_columns_;
  Expr down_, across_;
};

/// Adds to `position` the point of `side` that has the number `run * length + lane`.
void place(Emitter& e, Position& position, const kernel::Side& side, const Expr& run,
           int length = 1, int lane = 0);

/// Asks for the alignment that joins the accesses of `length` neighbours along `var` into vectors.
void ask_for_runs(Emitter& e, std::span<const kernel::Effect> effects, sym::Symbol var, int length);

/// An accumulator that a lane holds: its point, and its place in the warp's part of the tile.
struct Accumulator {
  Point point;
  Expr row, column;
};

/// The accumulators of a warp's 16 rows by `width` columns from `corner` on, as prelude/mma.cuh
/// orders them.
std::vector<Accumulator> accumulators(Emitter& e, const kernel::Side& rows,
                                      const kernel::Side& columns, const Tile& corner, int width);

}  // namespace fusile::cuda
