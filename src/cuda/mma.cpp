// A block takes one tile, and runs the epilogue on its accumulators in registers. If the kernel
// holds rows, a block takes all the tiles of its rows, and keeps their results in shared memory.
// Each warp then runs the stages on one row at a time.
#include "cuda/passes.h"
#include "cuda/schedules.h"

namespace fusile::cuda {
namespace {

using kernel::Effect;

class HeldRows {
 public:
  HeldRows(Emitter& e, const MmaSchedule& schedule, Tile tile)
      : e_(e), schedule_(schedule), tiles_(schedule.tiles), tile_(std::move(tile)) {
    for (const kernel::Contraction& c : tiles_.contractions)
      slots_[c.sum] = e.share(c.dtype, schedule.rows * schedule.held_pitch);
  }

  void write() {
    write_sums();
    e_.line("__syncthreads();");
    row_ = e_.variable(schedule_.rows);
    e_.line("#pragma unroll 1");
    e_.open("for (int {} = threadIdx.x / 32; {} < {}; {} += {})", e_.text(row_), e_.text(row_),
            schedule_.rows, e_.text(row_), schedule_.warps);
    e_.line("if ({} >= {}) break;", e_.text(tile_.row + row_), e_.text(count(tiles_.rows)));
    position_ = tile_.batch;
    place(e_, position_, tiles_.rows, e_.define(tile_.row + row_, count(tiles_.rows)));
    for (const kernel::Stage& stage : e_.kernel.stages) write_stage(stage);
    e_.close();
  }

 private:
  void write_sums() {
    const Expr tiles = ceil_div(count(tiles_.columns), schedule_.columns), i = e_.variable(tiles);
    e_.line("#pragma unroll 1");
    e_.open("for (int {} = 0; {} < {}; ++{})", e_.text(i), e_.text(i), e_.text(tiles), e_.text(i));
    const Tile tile{tile_.batch, tile_.row, i * schedule_.columns};
    passes_.emplace(e_, schedule_.passes, tiles_.rows, tiles_.columns, tile, schedule_.warps)
        .for_each_part([&](std::vector<Accumulator>& sums) {
          std::vector<Access> stores;
          for (Accumulator& sum : sums) {
            const Expr column = tile.column + sum.column;
            for (const auto& [id, slot] : slots_) {
              stores.push_back({slot,
                                sum.row * schedule_.held_pitch + column,
                                {sym::less(column, schedule_.held_pitch)},
                                {sum.point.rewrite(id)}});
            }
          }
          e_.store(std::move(stores));
        });
    e_.close();
  }

  void write_stage(const kernel::Stage& stage) {
    for (const Effect& effect : stage.effects) {
      if (effect.kind != Effect::Kind::Reduce) continue;
      const ir::DType dtype = e_.kernel.body[effect.value].dtype;
      e_.line("{} row{}[] = {{}};", type_name(dtype), effect.slot,
              spell(ir::identity(*effect.combiner, dtype)));
    }
    // All lanes take part in a stage with no axes, but only one stores.
    const Expr lane = e_.define("threadIdx.x % 32", 32);
    Position position = position_;
    Expr column;
    if (stage.axes.empty()) {
      e_.open("");
    } else {
      column = e_.variable(count(tiles_.columns));
      e_.open("for (int {} = {}; {} < {}; {} += 32)", e_.text(column), e_.text(lane),
              e_.text(column), e_.text(count(tiles_.columns)), e_.text(column));
      place(e_, position, tiles_.columns, column);
    }
    Point point = e_.at(std::move(position));
    give_results(point, stage, column);
    std::vector<Access> stores;
    for (const Effect& effect : stage.effects) {
      if (effect.kind == Effect::Kind::Reduce) {
        const Id term = point.rewrite(effect.value);
        e_.compute({term});
        e_.line("row{}[0] = {}(row{}[0], {});", effect.slot, *effect.combiner, effect.slot,
                e_.name(term));
        continue;
      }
      stores.push_back(e_.access(point, effect));
      if (stage.axes.empty()) stores.back().when.push_back(sym::less(lane, 1));
    }
    if (stage.axes.empty()) e_.line("__syncwarp();");
    e_.store(std::move(stores));
    e_.close();
    for (const Effect& effect : stage.effects) {
      if (effect.kind == Effect::Kind::Reduce && !stage.axes.empty())
        e_.line("reduce_in_warp<{}, 1>(row{}, 32);", combiner_name(*effect.combiner), effect.slot);
    }
  }

  void give_results(Point& point, const kernel::Stage& stage, const Expr& column) {
    for (const Id id : needed_outside_depths(e_.kernel.body, stage.effects)) {
      const kernel::Instr& instr = e_.kernel.body[id];
      if (instr.kind == kernel::Instr::Kind::Row)
        point.rewrite.replace(id, e_.given(format("row{}[0]", instr.slot), instr.dtype));
      if (instr.kind == kernel::Instr::Kind::Fold)
        point.rewrite.replace(id, passes_->fold(id, row_));
      if (slots_.contains(id))
        point.rewrite.replace(id, e_.load(slots_[id], row_ * schedule_.held_pitch + column, {}));
    }
  }

  Emitter& e_;
  const MmaSchedule& schedule_;
  const kernel::Tiles& tiles_;
  Tile tile_;
  std::optional<PassWriter> passes_;
  std::map<Id, int> slots_;  // by contraction
  Expr row_;                 // in the tile
  Position position_;        // of that row
};

void write_tile(Emitter& e, const MmaSchedule& schedule, const Tile& tile) {
  const kernel::Tiles& tiles = schedule.tiles;
  const std::vector<Effect>& effects = e.kernel.stages[0].effects;
  ask_for_runs(e, effects, tiles.columns.back().var, 2);
  PassWriter(e, schedule.passes, tiles.rows, tiles.columns, tile, schedule.warps)
      .for_each_part([&](std::vector<Accumulator>& sums) {
        std::vector<Access> stores;
        for (Accumulator& sum : sums) {
          for (const Effect& effect : effects) stores.push_back(e.access(sum.point, effect));
        }
        e.store(std::move(stores));
      });
}

}  // namespace

Code write(Emitter& e, const MmaSchedule& schedule) {
  const TileGrid grid(schedule.tiles, schedule.rows, schedule.columns);
  const Tile tile = grid.locate(e, e.define_or_return(e.block(), grid.count()));
  schedule.tiles.holds_rows ? HeldRows(e, schedule, tile).write() : write_tile(e, schedule, tile);
  return e.finish("matmul", grid.count(), 32 * schedule.warps, 32 * schedule.warps);
}

}  // namespace fusile::cuda
