#include "cuda/matmul_tiles.h"

namespace fusile::cuda {

TileGrid::TileGrid(const kernel::ProductShape& shape, int tile_rows, int tile_columns)
    : batch_(shape.batch),
      tile_rows_(tile_rows),
      tile_columns_(tile_columns),
      down_((shape.rows.extent - 1) / tile_rows + 1),
      across_((shape.columns.extent - 1) / tile_columns + 1) {}

// With fewer, tiles of half the size still run in about one wave.
bool TileGrid::fills(const Gpu& gpu, sym::Oracle& oracle) const {
  return oracle.ask(sym::less(gpu.multiprocessors / 2, count()));
}

// Tiles are numbered down the columns of bands. Those that run at one time then cover a near
// square, whose rows of A and columns of B stay in the second-level cache. Every divisor is the
// same for the whole launch, so that none costs a division.
Tile TileGrid::locate(Emitter& e, const Expr& number) const {
  constexpr int kBand = 16;
  Tile tile;
  Expr matrix = e.define(number / (down_ * across_));
  for (size_t i = batch_.size(); i-- > 0;) {
    const auto& [var, extent, _] = batch_[i];
    tile.batch[var] = e.define(i == 0 ? matrix : matrix % extent, extent);
    if (i > 0) matrix = e.define(matrix / extent);
  }

  const Expr in_matrix = batch_.empty() ? number : e.define(number % (down_ * across_));
  const Expr band = e.define(in_matrix / (kBand * across_));
  const Expr in_band = e.define(in_matrix % (kBand * across_));
  const std::string is_whole = e.text({sym::less(band, down_ / kBand)});
  const Expr last_height = max(down_ % kBand, 1);
  const auto choose = [&](const Expr& whole, const Expr& last) {
    return e.define(format("{} ? {} : {}", is_whole, e.text(whole), e.text(last)));
  };
  tile.row = (band * kBand + choose(in_band % kBand, in_band % last_height)) * tile_rows_;
  tile.column = choose(in_band / kBand, in_band / last_height) * tile_columns_;
  return tile;
}

}  // namespace fusile::cuda
