// How a product's result is cut into tiles, and the order in which blocks take them.
#pragma once

#include "cuda/emitter.h"
#include "kernel/product.h"

namespace fusile::cuda {

struct Tile {
  Position batch;
  Expr row, column;  // of its first element
};

class TileGrid {
 public:
  TileGrid(const kernel::ProductShape& shape, int tile_rows, int tile_columns);

  Expr count() const { return kernel::count(batch_) * down_ * across_; }
  /// Whether there are enough tiles to keep most of the GPU busy.
  bool fills(const Gpu& gpu, sym::Oracle& oracle) const;
  Tile locate(Emitter& e, const Expr& number) const;

 private:
  std::vector<kernel::Axis> batch_;
  int tile_rows_, tile_columns_;
  Expr down_, across_;
};

}  // namespace fusile::cuda
