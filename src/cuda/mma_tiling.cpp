#include "cuda/mma_tiling.h"

#include <algorithm>

#include "cuda/tile_grid.h"
#include "cuda/tuning.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

using kernel::Contraction;
using kernel::Operand;

/// A slice's depth, in bytes: enough for two mma instructions.
constexpr int kSliceBytes = 64;
/// The least side of a warp's tile.
constexpr int kFragment = 16;

struct Shape {
  int rows, columns, warps;
};
/// Best first. The last fits whatever the kernel is.
constexpr Shape kShapes[] = {{64, 256, 8}, {256, 64, 8}, {128, 128, 8}, {64, 128, 8}, {64, 64, 4},
                             {32, 128, 4}, {16, 128, 4}, {16, 64, 4},   {64, 16, 4},  {16, 16, 1}};

bool is_masked(const Contraction& c) { return !c.a.mask.is_empty() || !c.b.mask.is_empty(); }

class Planner {
 public:
  Planner(Emitter& emitter, int warps, int stages) : e_(emitter), warps_(warps), stages_(stages) {}

  std::vector<Pass> passes(const std::vector<Contraction>& contractions, int rows, int columns) {
    std::vector<Pass> passes;
    for (const Contraction& c : contractions) {
      auto pass = std::ranges::find_if(passes, [&](const Pass& other) {
        // A masked contraction gets its own pass, since another may need the slices that it skips.
        const Contraction& first = other.contractions[0];
        return !is_masked(c) && !is_masked(first) && first.depth.var == c.depth.var &&
               ir::bytes(first.a.dtype) == ir::bytes(c.a.dtype);
      });
      if (pass == passes.end()) pass = passes.insert(pass, {.rows = rows, .columns = columns});
      pass->contractions.push_back(c);
    }
    for (Pass& pass : passes) complete(pass);
    return passes;
  }

  int64_t shared_bytes = 0;

 private:
  void complete(Pass& pass) {
    const auto nests = [](const Contraction& c) {
      return !c.a.nested.empty() || !c.b.nested.empty() || !c.folds.empty();
    };
    pass.depth = kSliceBytes / ir::bytes(pass.contractions[0].a.dtype);
    pass.stages = stages_;
    if (std::ranges::any_of(pass.contractions, nests)) {
      // The slice is a nested contraction's tile, in which every warp needs a part.
      const int least = warps_ * kFragment * kFragment / std::min(pass.rows, pass.columns);
      pass.depth = std::max({pass.depth, 2 * kFragment, least});
      pass.stages = 1;
    }
    for (const Contraction& c : pass.contractions) {
      add_slice(pass, pass.a, c.a, pass.rows);
      add_slice(pass, pass.b, c.b, pass.columns);
      if (c.a.mask.test || c.b.mask.test) shared_bytes += 4 * kVectorBytes;
      if (c.folds.empty()) continue;
      shared_bytes += (std::ssize(c.folds) + 1) * pass.rows * int64_t{sizeof(double)};
      for (const Contraction& scores : c.a.nested)
        shared_bytes += int64_t{pass.rows} * (pass.depth + kScorePadding) * ir::bytes(scores.dtype);
    }
  }

  // Each line is padded by 16 bytes, so that a fragment's 8 lines have no bank conflicts. If the
  // operand is not contiguous along the depth and has elements of 4 bytes or more, lines are read
  // four at a time and need 32.
  void add_slice(const Pass& pass, std::vector<Slice>& slices, const Operand& operand, int side) {
    const auto is_same = [&](const Slice& slice) { return slice.operand.value == operand.value; };
    if (std::ranges::any_of(slices, is_same)) return;
    const int bytes = ir::bytes(operand.dtype);
    const int padding = (operand.is_depth_major || bytes < 4 ? 1 : 2) * kVectorBytes / bytes;
    const int pitch = (operand.is_depth_major ? pass.depth : side) + padding;
    const int elements = pitch * (operand.is_depth_major ? side : pass.depth);
    shared_bytes += int64_t{pass.stages} * elements * bytes;
    slices.push_back({operand, side, can_copy(operand), pitch, elements,
                      passes(operand.nested, side, pass.depth)});
  }

  bool can_copy(const Operand& operand) {
    if (!operand.matrix) return false;
    const auto& [slot, start, stride, depth_stride, indices] = *operand.matrix;
    const int run = kVectorBytes / ir::bytes(operand.dtype);
    return (operand.is_depth_major ? depth_stride : stride) == 1 &&
           e_.alignment.ask(operand.is_depth_major ? stride : depth_stride, run) &&
           e_.alignment.ask(e_.kernel.buffers[slot], start, run);
  }

  Emitter& e_;
  int warps_, stages_;
};

/// The registers that a thread needs for accumulators at one time.
int accumulator_registers(const std::vector<Pass>& passes, int warps) {
  int own = 0, nested = 0;
  for (const Pass& pass : passes) {
    for (const Contraction& c : pass.contractions)
      own += pass.rows * pass.columns / (32 * warps) * ir::bytes(c.dtype) / 4;
    for (const auto* slices : {&pass.a, &pass.b}) {
      for (const Slice& slice : *slices)
        nested = std::max(nested, accumulator_registers(slice.nested, warps));
    }
  }
  return own + nested;
}

/// Whether a tile is worth trying. A side of 256 helps only by recomputing a nested contraction
/// less often. A side of 16 is used only for a side that short, or for rows too long for any other
/// tile.
bool suits(const Shape& shape, const kernel::Tiles& tiles, sym::Oracle& oracle) {
  const auto nests = [&](Operand Contraction::*side) {
    return std::ranges::any_of(tiles.contractions,
                               [&](auto& c) { return !(c.*side).nested.empty(); });
  };
  const auto is_filled = [&](int side, const kernel::Side& axes) {
    return side == kFragment || oracle.ask(sym::less(side / (side > 64 ? 2 : 4), count(axes)));
  };
  return (shape.columns <= 128 || nests(&Contraction::a)) &&
         (shape.rows <= 128 || nests(&Contraction::b)) && is_filled(shape.rows, tiles.rows) &&
         is_filled(shape.columns, tiles.columns);
}

/// The pitch is 8 words more than a multiple of 32, so a warp's stores of accumulator pairs have no
/// bank conflicts.
int held_pitch(const Expr& length, sym::Oracle& oracle) {
  auto bound = static_cast<int>((length.constant().value_or(1) + 31) / 32 * 32);
  while (!oracle.ask(sym::at_most(length, bound))) bound *= 2;
  return bound + 8;
}

}  // namespace

MmaSchedule choose_mma(Emitter& e, const kernel::Tiles& tiles, const Gpu& gpu) {
  const int pitch = tiles.holds_rows ? held_pitch(count(tiles.columns), e.oracle) : 0;
  for (const Shape& shape : kShapes) {
    // A large tile must fill the GPU. Small tiles need not, since they are the last resort for a
    // small result.
    const bool is_large = shape.warps == 8 && shape.rows <= 128 && shape.columns <= 128;
    if (!suits(shape, tiles, e.oracle) ||
        (is_large && !TileGrid(tiles, shape.rows, shape.columns).fills(gpu, e.oracle))) {
      continue;
    }
    int64_t held_bytes = 0;
    for (const Contraction& c : tiles.contractions)
      held_bytes += int64_t{shape.rows} * pitch * ir::bytes(c.dtype);
    for (int stages = tuning().most_pipeline_stages; stages >= 2; --stages) {
      Planner planner(e, shape.warps, stages);
      std::vector<Pass> passes = planner.passes(tiles.contractions, shape.rows, shape.columns);
      if (accumulator_registers(passes, shape.warps) > tuning().accumulator_registers &&
          shape.warps > 1)
        break;
      if (planner.shared_bytes + held_bytes <= gpu.shared_bytes)
        return {tiles, shape.rows, shape.columns, shape.warps, std::move(passes), pitch};
    }
  }
  throw InternalError("no tile of {} fits in shared memory", e.kernel.name);
}

WarpTile warp_tile(int rows, int columns, int warps) {
  for (; warps > 1; warps /= 2) (columns >= rows ? columns : rows) /= 2;
  return {rows, columns};
}

}  // namespace fusile::cuda
