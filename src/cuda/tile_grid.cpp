#include "cuda/tile_grid.h"

#include <algorithm>
#include <bit>

#include "cuda/tuning.h"
#include "sym/simplify.h"

namespace fusile::cuda {

TileGrid::TileGrid(const kernel::Tiles& tiles, int tile_rows, const Expr& tile_columns)
    : batch_(tiles.batch),
      tile_rows_(tile_rows),
      tile_columns_(tile_columns),
      down_((kernel::count(tiles.rows) - 1) / tile_rows + 1),
      across_(tiles.holds_rows ? 1 : (kernel::count(tiles.columns) - 1) / tile_columns + 1) {}

// With fewer tiles, tiles of half the size would still run in about one wave.
bool TileGrid::fills(const Gpu& gpu, sym::Oracle& oracle) const {
  return !tuning().shares_out_tiles || oracle.ask(sym::less(gpu.multiprocessors / 2, count()));
}

// Tiles are numbered down the columns of horizontal bands. Tiles that run at the same time then
// cover a near square, whose rows of A and columns of B stay in L2. Every divisor is
// launch-invariant, so none needs a division instruction.
Tile TileGrid::locate(Emitter& e, const Expr& number) const {
  const int height = tuning().band;
  Tile tile;
  Expr matrix = e.define(number / (down_ * across_));
  for (size_t i = batch_.size(); i-- > 0;) {
    const kernel::Axis& axis = batch_[i];
    tile.batch[axis.var] = e.define(i == 0 ? matrix : matrix % axis.extent, axis.extent);
    if (i > 0) matrix = e.define(matrix / axis.extent);
  }

  const Expr in_matrix = batch_.empty() ? number : e.define(number % (down_ * across_));
  if (across_ == 1) return {tile.batch, in_matrix * tile_rows_, 0};
  const Expr band = e.define(in_matrix / (height * across_));
  const Expr in_band = e.define(in_matrix % (height * across_));
  const std::string is_whole = e.text({sym::less(band, down_ / height)});
  const Expr last_height = max(down_ % height, 1);
  const auto choose = [&](const Expr& whole, const Expr& last) {
    return e.define(format("{} ? {} : {}", is_whole, e.text(whole), e.text(last)));
  };
  tile.row = (band * height + choose(in_band % height, in_band % last_height)) * tile_rows_;
  tile.column = choose(in_band / height, in_band / last_height) * tile_columns_;
  return tile;
}

// The slowest axis takes the remaining quotient, so a point past the end is out of range on that
// axis.
void place(Emitter& e, Position& position, const kernel::Side& side, const Expr& run, int length,
           int lane) {
  if (side.size() > 1 && length > 1 && !e.alignment.ask(side.back().extent, length))
    return place(e, position, side, e.define(run * length + lane));
  Expr rest = run;
  for (size_t i = side.size(); i-- > 0; length = 1, lane = 0) {
    const Expr runs = i == 0 ? Expr(1) : Alignment::quotient(side[i].extent, length);
    if (!e.facts().proves(sym::less(0, runs))) e.oracle.imply(sym::less(0, runs));
    position[side[i].var] = (i == 0 ? rest : e.define(rest % runs, runs)) * length + lane;
    if (i > 0) rest = e.define(rest / runs);
  }
}

void ask_for_runs(Emitter& e, std::span<const kernel::Effect> effects, sym::Symbol var,
                  int length) {
  const sym::Facts facts = facts_of(e.kernel, e.oracle.facts());
  const auto ask = [&](int slot, const Expr& offset) {
    const auto at = [&](int lane) {
      return sym::simplify(sym::substitute(offset, var, Expr(var) * length + lane), facts);
    };
    const kernel::Buffer& buffer = e.kernel.buffers[slot];
    const int64_t spanned = (at(length - 1) - at(0)).constant().value_or(0) + 1;
    if (spanned > 1 && spanned <= length && std::has_single_bit<uint64_t>(spanned)) {
      e.alignment.ask(buffer, at(0),
                      std::min(static_cast<int>(spanned), kVectorBytes / ir::bytes(buffer.dtype)));
    }
  };
  const std::vector<kernel::Axis> axes = all_axes(e.kernel);
  if (!e.alignment.ask(std::ranges::find(axes, var, &kernel::Axis::var)->extent, length)) return;
  for (const Id id : needed_outside_depths(e.kernel.body, effects)) {
    const kernel::Instr& instr = e.kernel.body[id];
    if (instr.kind == kernel::Instr::Kind::Load) ask(instr.slot, instr.index);
  }
  for (const kernel::Effect& effect : effects) {
    if (effect.kind == kernel::Effect::Kind::Store) ask(effect.slot, effect.offset);
  }
}

std::vector<Accumulator> accumulators(Emitter& e, const kernel::Side& rows,
                                      const kernel::Side& columns, const Tile& corner, int width) {
  const Expr lane = e.define("threadIdx.x % 32", 32);
  const Expr down = e.define(lane / 4, 8), across = e.define(lane % 4, 4);
  const Expr row = e.define(corner.row + down), pair = e.define(corner.column / 2 + across);
  std::vector<Accumulator> sums;
  for (int i = 0; i < width / 2; ++i) {
    Position position = corner.batch;
    place(e, position, rows, row + i / 2 % 2 * 8);
    place(e, position, columns, pair + i / 4 * 4, 2, i % 2);
    sums.push_back(
        {e.at(std::move(position)), down + i / 2 % 2 * 8, 2 * across + i / 4 * 8 + i % 2});
  }
  return sums;
}

}  // namespace fusile::cuda
