#include <algorithm>
#include <bit>

#include "cpu/inner_loop.h"
#include "cpu/schedules.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

using kernel::Instr;
using kernel::Stage;

constexpr int kRowsAtOnce = 4;

bool same_axes(const Stage& a, const Stage& b) {
  return std::ranges::equal(a.axes, b.axes, {}, &Axis::var, &Axis::var);
}

/// The costly values that a stage shares with an earlier one, each with the first to compute it.
std::map<Id, size_t> values_to_keep(Function& f, const std::vector<Stage>& stages) {
  const kernel::Body& body = f.kernel.body;
  std::map<Id, size_t> first_stage, kept;
  for (size_t s = 0; s < stages.size(); ++s) {
    if (stages[s].axes.empty()) continue;
    const auto varies = [&](Id id) { return f.dependence.on(id, stages[s].axes.back().var); };
    const auto is_shared = [&](Id id) {
      return first_stage.contains(id) && same_axes(stages[first_stage[id]], stages[s]) &&
             body[id].kind != Instr::Kind::Bound;
    };
    const auto is_free = [&](Id id) { return kept.contains(id) || !varies(id); };
    for (const Id id : needed(body, stages[s].effects, is_shared)) {
      if (!varies(id)) continue;
      if (first_stage.try_emplace(id, s).second || !is_shared(id)) continue;
      int cost = 0;
      for (const Id part : needed(body, id, is_free)) {
        if (is_free(part)) continue;
        // A wider part, such as a mask from int64 positions, would halve the later stage's lanes.
        const bool is_wider = ir::bytes(body[part].dtype) > std::max(ir::bytes(body[id].dtype), 4);
        cost += is_wider ? tuning().worth_keeping_in_row : kernel::cost(body[part]);
      }
      if (cost > tuning().worth_keeping_in_row) kept[id] = first_stage[id];
    }
  }
  return kept;
}

void keep_in_scratch(Function& f, std::vector<Stage>& stages, const std::optional<Expr>& longest) {
  const std::map<Id, size_t> kept = values_to_keep(f, stages);
  std::map<Id, Id> loads;
  for (const auto& [id, s] : kept) {
    const int slot =
        f.add_scratch(f.kernel.body[id].dtype, longest.value_or(count(stages[s].axes)));
    stages[s].effects.push_back({Effect::Kind::Store, id, slot, flat_index(stages[s].axes)});
    loads[id] = f.load(slot, flat_index(stages[s].axes));
  }
  for (size_t s = 0; s < stages.size() && !kept.empty(); ++s) {
    kernel::Rewriter rewrite(f.kernel.body, f.builder, nullptr, f.facts);
    for (const auto& [id, first] : kept) {
      if (first < s && same_axes(stages[first], stages[s])) rewrite.replace(id, loads[id]);
    }
    stages[s].effects = rewrite(stages[s].effects);
  }
}

class RowStage {
 public:
  RowStage(Function& function, const Stage& stage) : f_(function), stage_(stage) {
    for (const Effect& effect : stage.effects) {
      if (effect.kind == Effect::Kind::Reduce) reductions_.try_emplace(effect.slot, &effect);
    }
    // The pieces of a loop share their accumulators, and so their width.
    if (stage.axes.empty() || stage.axes.back().collides) {
      width_ = 1;
    } else if (!reductions_.empty()) {
      const Axis& last = stage.axes.back();
      const auto length = std::min<int64_t>(last.extent.constant().value_or(INT16_MAX), INT16_MAX);
      width_ = std::min<int>(natural_width(f_, stage.effects, last.var),
                             std::bit_ceil<uint32_t>(length));
    }
  }

  void write(const Emitter& row, const PrefetchPlan& ahead = {}) {
    for (const auto& [slot, effect] : reductions_) f_.out.line("{} row{};", type(*effect), slot);
    f_.out.open("");
    declare_accumulators();
    Emitter block(&row, f_.facts);
    if (stage_.axes.empty()) {
      block.carry_out(stage_.effects);
    } else {
      std::vector<sym::Symbol> loops;
      for (const Axis& axis : stage_.axes) loops.push_back(axis.var);
      if (loops.size() > 1) block.hoist(stage_.effects, loops);
      const Axis& last = stage_.axes.back();
      write_loops(f_, std::span(stage_.axes).first(loops.size() - 1), [&] {
        write_inner_loop(block, {last.var, 0, last.extent}, stage_.effects, {width_, ahead});
      });
    }
    for (const auto& [slot, effect] : reductions_) {
      f_.out.line("row{} = reduce_{}(part{}.lanes());", slot, *effect->combiner, slot);
    }
    f_.out.close();
  }

 private:
  ir::DType dtype(const Effect& effect) const { return f_.kernel.body[effect.value].dtype; }
  std::string_view type(const Effect& effect) const { return type_name(dtype(effect)); }
  bool is_sum(const Effect& effect) const {
    return effect.combiner == ir::Op::Add && ir::is_float(dtype(effect));
  }

  void declare_accumulators() {
    const bool is_short =
        f_.facts.proves(sym::at_most(kernel::count(stage_.axes), tuning().short_sum * width_));
    for (const auto& [slot, effect] : reductions_) {
      const ir::Op op = *effect->combiner;
      f_.out.line("Accumulator<V<{}, {}>, {}, {}> part{}(splat<{}, {}>({}));", type(*effect),
                  width_, op, is_sum(*effect) && !is_short ? "true" : "false", slot, type(*effect),
                  width_, to_source(ir::identity(op, dtype(*effect))));
    }
    for (const Id id : needed(f_.kernel.body, stage_.effects)) {
      const Instr& scan = f_.kernel.body[id];
      if (scan.kind != Instr::Kind::Running) continue;
      f_.out.line("auto running{} = {};", scan.slot, to_source(ir::identity(scan.op, scan.dtype)));
    }
  }

  Function& f_;
  const Stage& stage_;
  std::map<int, const Effect*> reductions_;  // by slot
  int width_ = 0;
};

/// By stage. Each buffer's next row is fetched by the costliest stage that reads it, so that the
/// wait for memory passes behind arithmetic. Stages along different axes read different parts.
std::vector<PrefetchPlan> plan_prefetches(Function& f, const std::vector<Stage>& stages,
                                          std::span<const Axis> rows) {
  std::vector<PrefetchPlan> plans(stages.size());
  // By buffer and axis: the cost, and the stage.
  std::map<std::pair<int, sym::Symbol>, std::pair<int, size_t>> costliest;
  for (size_t s = 0; s < stages.size() && !rows.empty(); ++s) {
    if (stages[s].axes.empty()) continue;
    plans[s] = {rows.back().var,
                ceil_div(tuning().prefetch_distance, kernel::count(stages[s].axes))};
    const sym::Symbol along = stages[s].axes.back().var;
    const int cost = cost_along(f, stages[s].effects, along);
    for (const int slot : buffers_read_along(f.kernel, stages[s].effects, plans[s].var)) {
      auto& best = costliest[{slot, along}];
      best = std::max(best, {cost, s});
    }
  }
  for (const auto& [read, best] : costliest) plans[best.second].slots.insert(read.first);
  return plans;
}

/// Sets the partial results that `stage` adds to.
Stage clearing(Function& f, const Stage& stage) {
  Stage clear{stage.axes};
  for (const Effect& effect : stage.effects) {
    if (effect.kind != Effect::Kind::Partial) continue;
    const ir::Literal nothing = ir::identity(*effect.combiner, f.kernel.buffers[effect.slot].dtype);
    clear.effects.push_back(
        {Effect::Kind::Store, f.builder.constant(nothing), effect.slot, effect.offset});
  }
  return clear;
}

/// A kernel that only reduces columns can take several rows for each update of its results.
std::optional<Stage> several_rows_at_once(Function& f) {
  const Stage& stage = f.kernel.stages[0];
  const auto is_partial = [](const Effect& effect) { return effect.kind == Effect::Kind::Partial; };
  if (f.kernel.stages.size() > 1 || f.kernel.outer.size() > 1 ||
      !std::ranges::all_of(stage.effects, is_partial) ||
      cost_along(f, stage.effects, stage.axes.back().var) > tuning().worth_keeping_in_row) {
    return std::nullopt;
  }
  const sym::Symbol row = f.kernel.outer[0].var;
  Stage several = stage;
  for (int step = 1; step < kRowsAtOnce; ++step) {
    const auto later = [&](sym::Symbol var) { return var == row ? var + Expr(step) : Expr(var); };
    kernel::Rewriter rewrite(f.kernel.body, f.builder, later, f.facts);
    for (size_t i = 0; i < stage.effects.size(); ++i) {
      Effect& effect = several.effects[i];
      const Id term = rewrite(stage.effects[i].value);
      effect.value = f.builder.apply(*effect.combiner, f.builder[term].dtype, {effect.value, term});
    }
  }
  return several;
}

}  // namespace

void write_row(Function& f, std::vector<Stage> stages, std::span<const Axis> rows,
               const std::optional<Expr>& longest) {
  keep_in_scratch(f, stages, longest);
  const Emitter top(f);
  const std::vector<PrefetchPlan> ahead = plan_prefetches(f, stages, rows);
  for (size_t s = 0; s < ahead.size(); ++s) RowStage(f, stages[s]).write(top, ahead[s]);
}

void write(Function& f, const ByRows& /*schedule*/) {
  const kernel::Kernel& kernel = f.kernel;
  const Emitter top(f);
  const auto write_row = [&] { cpu::write_row(f, kernel.stages, kernel.outer); };
  if (!kernel.chunks) return f.for_each_item(kernel.outer, write_row);

  const Expr rows = kernel::count(kernel.outer),
             first = kernel.chunks->number * kernel.chunks->rows;
  const Axis chunk{kernel.chunks->number, ceil_div(rows, kernel.chunks->rows)};
  f.for_each_item({&chunk, 1}, [&] {
    for (const Stage& stage : kernel.stages) {
      const Stage clear = clearing(f, stage);
      if (!clear.effects.empty()) RowStage(f, clear).write(top);
    }
    f.out.line("i64 first = {}, last = index_min(first + {}, {});", f.print(first),
               f.print(kernel.chunks->rows), f.print(rows));
    if (const std::optional<Stage> several = several_rows_at_once(f)) {
      f.out.open("for (; first + {} <= last; first += {})", kRowsAtOnce, kRowsAtOnce);
      f.out.line("const i64 {} = first;", Function::name(kernel.outer[0].var));
      const PrefetchPlan ahead = plan_prefetches(f, kernel.stages, kernel.outer)[0];
      RowStage(f, *several).write(top, {ahead.var, ahead.steps * kRowsAtOnce, ahead.slots});
      f.out.close();
    }
    f.for_each_point(kernel.outer, "first", "last", write_row);
  });
}

}  // namespace fusile::cpu
