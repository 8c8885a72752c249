// Values are computed along the axis that their operands run along, into a tile of scratch. The
// tile is transposed in registers, and the rest of the kernel reads it along the other axis.
#include <algorithm>

#include "cpu/inner_loop.h"
#include "cpu/schedules.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

/// The sides that the prelude transposes are multiples of this.
constexpr int64_t kSideUnit = 16;

struct Side {
  Range range;
  int64_t length;
  Expr within;  // the position in the tile
};

/// Replaces the axis with one that counts tiles.
Side cut_into_tiles(Function& f, Axis& axis, int64_t side) {
  const Axis whole = axis;
  const int64_t extent = whole.extent.constant().value_or(side);
  const int64_t length = std::min(side, (extent + kSideUnit - 1) / kSideUnit * kSideUnit);
  axis = f.add_axis(ceil_div(whole.extent, length));
  const Expr begin = axis.extent == 1 ? Expr(0) : axis.var * Expr(length);
  const Expr end = whole.extent % length == 0 ? begin + length : min(begin + length, whole.extent);
  return {{whole.var, begin, end}, length, whole.var - begin};
}

}  // namespace

void write(Function& f, const Transposing& schedule) {
  const kernel::Transposes& transposes = schedule.transposes;
  std::vector<Axis> items = f.kernel.outer;
  int64_t side = tuning().small_tile_side, bytes = 0;
  for (const Id id : transposes.values) bytes += ir::bytes(f.kernel.body[id].dtype);
  while (f.is_large && 4 * side * side * bytes <= tuning().large_tile_bytes) side *= 2;
  const Side read = cut_into_tiles(f, items[transposes.axis], side);
  const Side written = cut_into_tiles(f, items.back(), side);

  std::vector<Effect> fill, drain;
  std::vector<std::pair<int, int>> tiles;
  kernel::Rewriter rewrite(f.kernel.body, f.builder, nullptr, f.facts);
  for (const Id id : transposes.values) {
    const ir::DType dtype = f.kernel.body[id].dtype;
    const int before = f.add_scratch(dtype, read.length * written.length);
    const int after = f.add_scratch(dtype, read.length * written.length);
    tiles.emplace_back(before, after);
    fill.push_back({Effect::Kind::Store, id, before, written.within * read.length + read.within});
    rewrite.replace(id, f.load(after, read.within * written.length + written.within));
  }
  for (const Effect& effect : f.kernel.stages[0].effects) drain.push_back(rewrite(effect));

  const Emitter top(f);
  const auto sweep = [&](const Side& rows, const Side& columns, std::span<const Effect> effects) {
    f.out.open("");
    Emitter block(&top, f.facts);
    block.hoist(effects, std::array{rows.range.var, columns.range.var});
    const Axis row{rows.range.var};
    PrefetchPlan ahead{.var = row.var,
                       .steps = tuning().tile_rows_ahead,
                       .slots = buffers_read_along(f.kernel, effects, row.var),
                       .is_scattered = true};
    std::erase_if(ahead.slots, [&](int slot) { return f.is_scratch(slot); });
    f.for_each_point({&row, 1}, f.print(rows.range.begin), f.print(rows.range.end),
                     [&] { write_inner_loop(block, columns.range, effects, {.ahead = ahead}); });
    f.out.close();
  };
  f.code.uses_transposes = true;
  f.for_each_item(items, [&] {
    sweep(written, read, fill);
    for (const auto& [before, after] : tiles) {
      f.out.line("transpose<{}, {}>({}, {}, {}, {});", written.length, read.length,
                 f.pointer(before), f.pointer(after),
                 f.print(written.range.end - written.range.begin),
                 f.print(read.range.end - read.range.begin));
    }
    sweep(read, written, drain);
  });
}

}  // namespace fusile::cpu
