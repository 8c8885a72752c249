// Row results are a block wide and live in scratch, so memory is always walked along its rows.
#include <algorithm>
#include <numeric>

#include "cpu/inner_loop.h"
#include "cpu/schedules.h"
#include "cpu/threads.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

using kernel::Instr;
using kernel::Stage;
using Effects = std::vector<Effect>;

constexpr int64_t kVector = 16;

bool has_axes(const Stage& stage) { return !stage.axes.empty(); }

class Columns {
 public:
  Columns(Function& function, const ByColumns& schedule)
      : f_(function), top_(function), items_(f_.kernel.outer), group_(schedule.group) {
    const Axis last = items_.back();
    items_.pop_back();
    range_ = {last.var, 0, last.extent};
    if (schedule.read_along) {
      cut_rows_into_tiles(*schedule.read_along);
      return;
    }
    if (std::ranges::any_of(f_.kernel.stages, has_axes)) {
      block_ = block_of_columns(last.extent);
    } else {
      // Short rows are not cut, so that their seams stay where they are.
      const sym::Cond fits = sym::at_most(last.extent, block_);
      if (items_.empty() ? f_.facts.proves(fits) : f_.oracle.exploits(fits)) return;
    }
    items_.push_back(f_.add_axis(ceil_div(last.extent, block_)));
    range_.begin = items_.back().var * block_;
    range_.end = range_.begin + block_;
    if (last.extent % block_ != 0) range_.end = min(range_.end, last.extent);
    if (shares_much_between_rows()) std::swap(items_.back(), items_.end()[-2]);
  }

  void write() {
    f_.for_each_item(items_, [&] {
      if (!tile_) {
        for (const Stage& stage : f_.kernel.stages) write_stage(stage);
        return;
      }
      const Axis row{tile_->var};
      f_.for_each_point({&row, 1}, f_.print(tile_->begin), f_.print(tile_->end),
                        [&] { write_stage(f_.kernel.stages[0]); });
    });
  }

 private:
  /// One value for each column of the block.
  struct Line {
    int slot;
    Id value;
  };
  /// What a stage does before its loops, in them, now and then, and after them.
  struct Steps {
    Effects before, inside, carry, after;
    std::vector<std::pair<Line, ir::Op>> grouped;
  };

  /// Whether a map's rows read so much of the same that a block of it should serve all of them
  /// while it is in the cache, as when an image's channels are sampled at the same points.
  bool shares_much_between_rows() const {
    if (items_.size() < 2 || std::ranges::any_of(f_.kernel.stages, has_axes)) return false;
    int bytes = 0;
    for (const Id id : needed(f_.kernel.body, all_effects(f_.kernel))) {
      if (f_.kernel.body[id].kind == Instr::Kind::Load && f_.dependence.on(id, range_.var) &&
          !f_.dependence.on(id, items_.end()[-2].var)) {
        bytes += ir::bytes(f_.kernel.body[id].dtype);
      }
    }
    return bytes >= tuning().shared_column_bytes;
  }

  void cut_rows_into_tiles(size_t read_along) {
    const Axis row = items_.back(), next = items_[read_along];
    const Axis tiles = f_.add_axis(ceil_div(row.extent, tuning().permuted_rows));
    const Expr first = tiles.var * Expr(tuning().permuted_rows);
    tile_ = {row.var, first, min(first + tuning().permuted_rows, row.extent)};
    items_.back() = tiles;
    items_.erase(items_.begin() + static_cast<int>(read_along));
    items_.push_back(next);
  }

  /// Whole vectors and whole groups. No result depends on it.
  Expr block_of_columns(const Expr& columns) const {
    const Expr unit = group_ * (kVector / std::gcd(group_.constant().value_or(1), kVector));
    const int cores = tuning().cores > 0 ? tuning().cores : core_count();
    const Expr blocks = ceil_div(tuning().blocks_per_core * cores, kernel::count(items_));
    const Expr wanted =
        min(max(ceil_div(columns, blocks), tuning().narrowest_block), tuning().widest_block);
    const Expr units = ceil_div(wanted, unit);
    if (units.is_constant()) return units * unit;
    const sym::Symbol named = f_.oracle.define(units);
    f_.oracle.imply(sym::less(0, named));
    return named * unit;
  }

  Expr column() const { return range_.var - range_.begin; }
  Effect set(const Line& line, Id value) const {
    return {Effect::Kind::Store, value, line.slot, column()};
  }

  Line add_line(Id first, Steps& steps) {
    const int slot = f_.add_scratch(f_.kernel.body[first].dtype, block_);
    const Line line{slot, f_.load(slot, column())};
    steps.before.push_back(set(line, first));
    return line;
  }

  Line add_line(ir::DType dtype, ir::Op combiner, Steps& steps) {
    return add_line(f_.builder.constant(ir::identity(combiner, dtype)), steps);
  }

  void write_stage(const Stage& stage) {
    const Steps steps = steps_of(stage);
    const auto sweep = [&](const Effects& effects) {
      if (!effects.empty()) write_inner_loop(top_, range_, effects);
    };
    sweep(steps.before);
    f_.out.open("");
    if (!steps.carry.empty()) f_.out.line("i64 steps = 0;");
    write_loops(f_, stage.axes, [&] {
      write_inner_loop(top_, range_, steps.inside, {.ahead = prefetch_plan(stage)});
      if (steps.carry.empty()) return;
      f_.out.line("if (++steps % {} != 0) continue;", tuning().limits.short_column);
      sweep(steps.carry);
    });
    f_.out.close();
    sweep(steps.after);
    for (const auto& [line, op] : steps.grouped) {
      f_.out.line("combine_groups({}, {}, {}, [](auto a, auto b) { return {}(a, b); });",
                  f_.pointer(line.slot), f_.print(range_.end - range_.begin), f_.print(group_), op);
    }
  }

  PrefetchPlan prefetch_plan(const Stage& stage) const {
    if (tile_) {
      const sym::Symbol next = items_.back().var;
      return {next, 2, buffers_read_along(f_.kernel, stage.effects, next), /*is_scattered=*/true};
    }
    const sym::Symbol var = has_axes(stage) ? stage.axes.back().var : range_.var;
    return {
        var,
        has_axes(stage) ? ceil_div(tuning().prefetch_distance, block_) : tuning().prefetch_distance,
        buffers_read_along(f_.kernel, stage.effects, var)};
  }

  Steps steps_of(const Stage& stage) {
    Steps steps;
    kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, f_.facts);
    const std::vector<Id> ids = needed(f_.kernel.body, stage.effects);
    for (const Id id : ids) {
      if (f_.builder[id].kind == Instr::Kind::Row)
        rewrite.replace(id, rows_.at(f_.builder[id].slot));
    }
    // The lines are filled in one sweep, so none may be made from another.
    std::map<Id, Line> kept;
    for (const Id id : worth_keeping(stage)) kept[id] = add_line(rewrite(id), steps);
    for (const auto& [id, line] : kept) rewrite.replace(id, line.value);
    for (const Id id : ids) {
      const Instr scan = f_.builder[id];
      if (scan.kind != Instr::Kind::Running) continue;
      const Line line = add_line(scan.dtype, scan.op, steps);
      const Id next = f_.builder.apply(scan.op, scan.dtype, {line.value, rewrite(scan.args[0])});
      rewrite.replace(id, next);
      steps.inside.push_back(set(line, next));
    }
    for (const Effect& effect : stage.effects) {
      const bool reduces = effect.kind == Effect::Kind::Reduce;
      steps.inside.push_back(reduces ? accumulate(stage, rewrite(effect), steps) : rewrite(effect));
    }
    return steps;
  }

  /// The costly values that differ between columns and not along them.
  std::vector<Id> worth_keeping(const Stage& stage) {
    const kernel::Body& body = f_.kernel.body;
    const auto is_steady = [&](Id id) {
      const auto moves_it = [&](const Axis& axis) { return f_.dependence.on(id, axis.var); };
      return has_axes(stage) && std::ranges::none_of(stage.axes, moves_it);
    };
    std::vector<Id> ids = needed(body, stage.effects, is_steady);
    std::erase_if(ids, [&](Id id) {
      const Effect use{.value = id};
      return !is_steady(id) || body[id].kind == Instr::Kind::Bound ||
             cost_along(f_, {&use, 1}, range_.var) <= tuning().worth_keeping_in_column;
    });
    return ids;
  }

  /// A Reduce effect as an update of scratch. A long sum is carried into a second line now and
  /// then, to bound its error.
  Effect accumulate(const Stage& stage, const Effect& effect, Steps& steps) {
    const ir::DType dtype = f_.kernel.body[effect.value].dtype;
    const ir::Op op = *effect.combiner;
    const Line line = add_line(dtype, op, steps);
    Line result = line;
    if (op == ir::Op::Add && ir::is_float(dtype) &&
        !f_.oracle.exploits(
            sym::at_most(kernel::count(stage.axes), tuning().limits.short_column))) {
      steps.carry.push_back(steps.before.back());
      result = add_line(dtype, op, steps);
      steps.after.push_back(set(result, f_.builder.apply(op, dtype, {result.value, line.value})));
      steps.carry.push_back(steps.after.back());
    }
    if (group_ != 1) steps.grouped.emplace_back(result, op);
    rows_[effect.slot] = result.value;
    return set(line, f_.builder.apply(op, dtype, {line.value, effect.value}));
  }

  Function& f_;
  const Emitter top_;
  std::vector<Axis> items_;
  Expr group_;
  Expr block_ = tuning().map_block;
  Range range_;
  std::optional<Range> tile_;  // the rows of a work item, if it has several
  std::map<int, Id> rows_;     // by slot
};

}  // namespace

void write(Function& function, const ByColumns& schedule) { Columns(function, schedule).write(); }

}  // namespace fusile::cpu
