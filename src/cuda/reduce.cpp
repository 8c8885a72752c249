#include <algorithm>
#include <cfloat>
#include <utility>

#include "cuda/next_row.h"
#include "cuda/rows.h"
#include "cuda/schedules.h"

namespace fusile::cuda {
namespace {

using kernel::Effect;
using kernel::Instr;
using Keeps = Team::Keeps;

// For teams within a warp.
constexpr int kBlockThreads = 128;

/// One of the points that a thread takes at once.
struct Sample {
  Point point;
  size_t row;  // among the thread's own
  Expr unit;
  Expr place;  // of the unit, among those that the block takes of all its columns
  int lane;    // within the unit, counting through the rows
};

/// A variable that a thread combines values into.
struct Update {
  std::string name;
  ir::Op op;
  Id value;
};

/// An array with an element for each of the thread's rows: a row result, or a scan's carry.
struct Total {
  std::string name;
  Effect effect;
  /// For an online sum: the array of running maxima that the thread has subtracted in its
  /// exponents.
  std::string shift{};
};

class RowWriter {
 public:
  RowWriter(Emitter& emitter, RowLayout layout)
      : e_(emitter), kernel_(emitter.kernel), layout_(std::move(layout)) {}

  Code run() {
    const Expr size = team_.threads * team_.columns;
    const Expr threads = team_.is_block ? size : kBlockThreads;
    const Expr thread = e_.define("threadIdx.x", threads);
    place_thread(thread);
    place_units();
    for (const auto& [load, stage] : layout_.stashed) {
      const Tiling& tiling = layout_.inner[stage];
      const int lanes = tiling.points() * layout_.outer.points();
      const Expr units =
          is_in_order() ? tiling.units() : ceil_div(tiling.units(), step_) * team_.threads;
      stash_[load] = e_.share(kernel_.body[load].dtype, units * team_.columns * lanes);
    }

    const Expr jobs = kernel_.chunks ? ceil_div(count(kernel_.outer), kernel_.chunks->rows)
                                     : layout_.outer.units();
    const Expr in_block = team_.is_block ? team_.columns : kBlockThreads / team_.threads;
    const Expr own = team_.is_block ? column_ : thread / size * team_.columns + column_;
    const Expr clusters = ceil_div(jobs, in_block), cluster = e_.block() / team_.blocks;
    // A thread may exit early only if all the threads that it shuffles or synchronises with exit
    // too.
    may_exit_early_ =
        team_.threads == 1 || (team_.columns == 1 && (team_.is_block || size == kWarp));
    const Expr index = may_exit_early_ ? e_.define_or_return(cluster * in_block + own, jobs)
                                       : e_.define_or_return(cluster, clusters) * in_block + own;
    if (team_.blocks > 1) e_.line("announce_start();");
    // A full reduction has no outer axis whose bounds would mask extra teams, so they would repeat
    // the one row and its updates.
    if (kernel_.outer.empty() && !may_exit_early_) has_job_ = sym::less(index, jobs);
    kernel_.chunks ? write_chunk(index) : write_row(layout_.outer.locate(e_, index, {}));
    return e_.finish("reduce", clusters * team_.blocks, threads,
                     static_cast<int>(threads.constant().value_or(kLargestTeam)), {}, team_.blocks);
  }

 private:
  void place_thread(const Expr& thread) {
    const Expr runs = team_.threads / team_.run, run = thread / team_.run;
    thread_ = thread;
    column_ = e_.define(run % team_.columns, team_.columns);
    Expr number = run / team_.columns % runs;
    if (team_.blocks > 1) number = number + e_.block() % team_.blocks * runs;
    rank_ = e_.define(number, runs * team_.blocks) * team_.run +
            e_.define(thread % team_.run, team_.run);
  }

  /// Whether the block takes all of a row's units, and its threads take them column after column.
  bool is_in_order() const { return team_.blocks == 1 && team_.run == 1; }

  // A thread's units are a team's width apart. If that width is not constant, they are a warp apart
  // instead, so that the distance is a constant.
  void place_units() {
    first_ = rank_;
    step_ = team_.threads * team_.blocks;
    if (!team_.is_block || step_.is_constant() || layout_.running) return;
    first_ = e_.define(rank_ / kWarp * (kWarp * team_.unroll) + rank_ % kWarp);
    step_ = kWarp;
  }

  void write_chunk(const Expr& chunk) {
    const Position start{{kernel_.chunks->number, chunk}};
    const Expr& length = kernel_.chunks->rows;
    std::vector<Access> results;
    if (team_.keeps == Keeps::Registers) results = declare_partials(start);

    const bool prefetches = !layout_.prefetched.empty();
    if (prefetches) next_row_.declare(points_of(layout_.outer.locate(e_, chunk * length, start)));

    const Expr rows = count(kernel_.outer);
    const Expr row = e_.variable(may_exit_early_ ? std::optional(rows) : std::nullopt);
    row_in_chunk_ = row - chunk * length;
    const Expr end = may_exit_early_ ? min(chunk * length + length, rows) : chunk * length + length;
    const std::string name = e_.text(row);
    e_.line("#pragma unroll 1");
    e_.open("for (I {} = {}; {} < {}; ++{})", name, e_.text(chunk * length), name, e_.text(end),
            name);
    if (prefetches) {
      // After the chunk's last row, prefetch a row outside the tensor, which loads nothing.
      const Expr next =
          e_.define(format("{} + 1 < {} ? {} + 1 : {}", name, e_.text(end), name, e_.text(rows)));
      next_row_.load(points_of(layout_.outer.locate(e_, next, start)));
    }
    write_row(layout_.outer.locate(e_, row, start));
    next_row_.advance();
    if (team_.is_block && !results_.empty()) synchronise();  // before the scratch is used again
    e_.close();
    e_.store(std::move(results));
  }

  NextRow::Points points_of(std::vector<Position> rows) {
    return [this, rows = std::move(rows)](size_t stage) {
      std::vector<Point> points;
      for (Sample& sample : take(stage, rows, first_)) points.push_back(std::move(sample.point));
      return points;
    };
  }

  /// Gives each point of each Partial effect a register. Returns their stores.
  std::vector<Access> declare_partials(const Position& chunk) {
    std::vector<Access> stores;
    for (size_t i = 0; i < layout_.stages.size(); ++i) {
      for (const Effect& effect : layout_.stages[i].effects) {
        if (effect.kind != Effect::Kind::Partial) continue;
        for (Sample& sample : take(i, {chunk}, first_)) {
          const std::string name = partials_[&effect].emplace_back(e_.fresh("p"));
          e_.line("{} {} = {};", type_name(dtype(effect)), name, spell(identity(effect)));
          stores.push_back({effect.slot,
                            sample.point.rewrite(effect.offset),
                            owned(sample, i),
                            {e_.given(name, dtype(effect))}});
        }
      }
    }
    return stores;
  }

  void write_row(const std::vector<Position>& rows) {
    for (size_t i = 0; i < layout_.stages.size(); ++i) {
      const kernel::Stage& stage = layout_.stages[i];
      if (stage.effects.empty()) continue;
      if (i > 0 && updates_in_place(stage)) synchronise_team();
      const std::vector<Total> totals = declare_totals(stage, rows.size());
      const bool loops = team_.keeps != Keeps::Registers && !stage.axes.empty();
      const std::vector<Sample> samples = take(i, rows, loops ? open_loop(i, rows) : first_);
      loops ? write_iteration(i, samples, totals) : write_effects(i, samples, totals);
      if (loops) e_.close();
      // Online sums come last, and need the others.
      const auto online = std::ranges::find_if(totals, [](auto& t) { return !t.shift.empty(); });
      share_totals({totals.begin(), online}, rows.size());
      std::for_each(online, totals.end(), [&](const Total& sum) { settle(sum, rows.size()); });
      share_totals({online, totals.end()}, rows.size());
    }
  }

  /// Only the iterations at a row's ends need masks, so the others get an unmasked copy of the
  /// body. A scan does not, since all of its threads must take the same path.
  void write_iteration(size_t stage, const std::vector<Sample>& samples,
                       const std::vector<Total>& totals) {
    const Expr units = layout_.inner[stage].units();
    When whole{sym::less(samples.back().unit, units)};
    for (const Sample& sample : samples) {
      const When inside = in_row(sample, stage);
      whole.insert(whole.end(), inside.begin(), inside.end());
    }
    if (layout_.running || e_.text(whole) == "true") return write_effects(stage, samples, totals);
    e_.open_if(whole);
    write_effects(stage, samples, totals);
    e_.close();
    e_.open("else if ({})", e_.text(When{sym::less(samples[0].unit, units)}));
    write_effects(stage, samples, totals);
    e_.close();
  }

  bool updates_in_place(const kernel::Stage& stage) const {
    return std::ranges::any_of(stage.effects, [&](const Effect& effect) {
      return effect.kind == Effect::Kind::Store &&
             std::ranges::any_of(kernel_.body, [&](const Instr& instr) {
               return instr.kind == Instr::Kind::Load && instr.slot == effect.slot;
             });
    });
  }

  void synchronise() {
    if (team_.threads != 1) e_.line(team_.is_block ? "__syncthreads();" : "__syncwarp();");
  }

  void synchronise_team() {
    if (team_.blocks == 1) return synchronise();
    await_starts();
    e_.line("sync_cluster();");
  }

  void await_starts() {
    if (!std::exchange(have_started_, true)) e_.line("await_starts();");
  }

  /// Hoists the values that are invariant along the row, opens the loop, and returns the thread's
  /// first unit in an iteration.
  Expr open_loop(size_t index, const std::vector<Position>& rows) {
    std::vector<Effect> effects = layout_.stages[index].effects;
    std::erase_if(effects, [&](const Effect& effect) { return is_online(effect); });
    std::vector<Id> invariants;
    for (size_t row = 0; row < rows.size(); ++row) {
      Point point = at(rows[row], row);
      for (const Id id : needed(kernel_.body, effects)) {
        if (!varies_along(e_, id, layout_.stages[index])) invariants.push_back(point.rewrite(id));
      }
    }
    e_.compute(invariants);

    const Expr at_once = team_.threads * team_.blocks * team_.unroll;
    const Expr turns = ceil_div(layout_.inner[index].units(), at_once), turn = e_.variable(turns);
    const std::string name = e_.text(turn);
    e_.line("#pragma unroll 1");
    e_.open("for (I {} = 0; {} < {}; ++{})", name, name, e_.text(turns), name);
    return turn * at_once + first_;
  }

  Point at(Position position, size_t row) {
    Point point = e_.at(std::move(position));
    for (const auto& [id, values] : results_) point.rewrite.replace(id, values[row]);
    return point;
  }

  std::vector<Sample> take(size_t stage, const std::vector<Position>& rows, const Expr& first) {
    const Tiling& tiling = layout_.inner[stage];
    std::vector<Sample> samples;
    for (int k = 0; k < team_.unroll; ++k) {
      const Expr unit = first + step_ * k;
      if (k > 0 && e_.facts().proves(sym::at_most(tiling.units(), unit))) break;
      const Expr place = is_in_order()
                             ? unit * team_.columns + column_
                             : (unit - first_) / step_ * team_.threads * team_.columns + thread_;
      int lane = 0;
      for (size_t row = 0; row < rows.size(); ++row) {
        for (Position& position : tiling.locate(e_, unit, rows[row])) {
          samples.push_back({at(std::move(position), row), row, unit, place, lane++});
        }
      }
    }
    return samples;
  }

  /// Every thread computes a stage that has no axes, but only the first one's effects count.
  When in_row(const Sample& sample, size_t stage) {
    const std::vector<kernel::Axis>& axes = layout_.stages[stage].axes;
    return axes.empty() ? When{sym::less(rank_, 1)} : e_.inside(sample.point, axes);
  }

  When owned(const Sample& sample, size_t stage) {
    When when = e_.inside(sample.point);
    if (layout_.stages[stage].axes.empty()) when.push_back(sym::less(rank_, 1));
    if (has_job_) when.push_back(*has_job_);
    return when;
  }

  bool is_online(const Effect& effect) const {
    return effect.kind == Effect::Kind::Reduce && layout_.online_sums.contains(effect.slot);
  }

  ir::DType dtype(const Effect& effect) const { return kernel_.body[effect.value].dtype; }
  ir::Literal identity(const Effect& effect) const {
    return ir::identity(*effect.combiner, dtype(effect));
  }

  std::vector<Total> declare_totals(const kernel::Stage& stage, size_t rows) {
    std::vector<Total> totals;
    for (const Effect& effect : stage.effects) {
      if (effect.kind == Effect::Kind::Reduce) totals.push_back({e_.fresh("r"), effect});
    }
    if (layout_.running) {
      const Instr& running = kernel_.body[*layout_.running];
      totals.push_back({"carry", {.value = running.args[0], .combiner = running.op}});
    }
    for (auto& [name, effect, shift] : totals) {
      declare_array(name, identity(effect), rows);
      if (!is_online(effect)) continue;
      // The shift starts finite, so that subtracting it from minus infinity does not give NaN.
      shift = e_.fresh("m");
      declare_array(shift, ir::Literal::of(ir::DType::F32, -FLT_MAX), rows);
    }
    return totals;
  }

  void declare_array(const std::string& name, const ir::Literal& value, size_t length) {
    const std::vector<std::string> values(length, spell(value));
    e_.line("{} {}[] = {{}};", type_name(value.dtype), name, join(values, ", "));
  }

  /// Takes a copy of the samples, as the values that it replaces in them hold only in this branch.
  void write_effects(size_t stage, std::vector<Sample> samples, const std::vector<Total>& totals) {
    for (size_t i = 0; i < samples.size(); ++i) next_row_.use(stage, i, samples[i].point);
    std::vector<Access> stores = use_stash(stage, samples);
    std::vector<Update> updates;
    for (const Total& total : totals) {
      layout_.running ? write_scan(total, samples) : reduce(total, stage, samples, updates);
    }
    for (const Effect& effect : layout_.stages[stage].effects) {
      for (size_t i = 0; i < samples.size() && effect.kind != Effect::Kind::Reduce; ++i) {
        Access store = e_.access(samples[i].point, effect);
        store.when = owned(samples[i], stage);
        if (const auto found = partials_.find(&effect); found != partials_.end()) {
          const When is_row = e_.inside(samples[i].point, kernel_.outer);
          updates.push_back({found->second[i], *effect.combiner,
                             e_.select(is_row, store.values[0], e_.constant(identity(effect)))});
        } else {
          stores.push_back(effect.kind == Effect::Kind::Partial ? add_in_memory(store) : store);
        }
      }
    }
    std::vector<Id> values;
    values.reserve(updates.size());
    for (const Update& update : updates) values.push_back(update.value);
    e_.store(std::move(stores), values);
    for (const auto& [name, op, value] : updates)
      e_.line("{} = {}({}, {});", name, op, name, e_.name(value));
  }

  /// Accumulates a partial result in memory, when registers cannot hold it. No other thread touches
  /// its element.
  Access add_in_memory(Access store) {
    const sym::Cond has_begun = sym::less(0, row_in_chunk_);
    When when = store.when;
    when.push_back(has_begun);
    const Id value = store.values[0];
    const Id sum = e_.apply(*store.combiner, e_.load(store.slot, store.offset, when), value);
    return {store.slot, store.offset, store.when, {e_.select({has_begun}, sum, value)}};
  }

  /// The first stage that needs a stashed load stores it in shared memory, and later stages read it
  /// from there. A thread reads back only what it stored itself. Returns this stage's stores.
  std::vector<Access> use_stash(size_t stage, std::vector<Sample>& samples) {
    const Tiling& tiling = layout_.inner[stage];
    const int lanes = tiling.points() * layout_.outer.points();
    std::vector<Access> stores;
    for (const auto& [load, first_stage] : layout_.stashed) {
      if (stage < first_stage || !layout_.are_alike(stage, first_stage)) continue;
      for (Sample& sample : samples) {
        const Expr offset = sample.place * lanes + sample.lane;
        const When when{sym::less(sample.unit, tiling.units())};
        if (stage == first_stage) {
          stores.push_back({stash_[load], offset, when, {sample.point.rewrite(load)}});
        } else {
          sample.point.rewrite.replace(load, e_.load(stash_[load], offset, when));
        }
      }
    }
    return stores;
  }

  Id pairwise(ir::Op op, std::span<const Id> values) {
    if (values.size() == 1) return values[0];
    const Id low = pairwise(op, values.first(values.size() / 2));
    return e_.apply(op, low, pairwise(op, values.subspan(values.size() / 2)));
  }

  /// The effect's value, combined over the samples of one row. Those that are inside the row under
  /// the same conditions share one select.
  Id combine(const Effect& effect, size_t stage, size_t row, std::vector<Sample>& samples) {
    std::vector<std::pair<When, std::vector<Id>>> runs;
    for (Sample& sample : samples) {
      if (sample.row != row) continue;
      const When when = in_row(sample, stage);
      if (runs.empty() || runs.back().first != when) runs.push_back({when, {}});
      runs.back().second.push_back(sample.point.rewrite(effect.value));
    }
    const ir::Op op = *effect.combiner;
    std::vector<Id> terms;
    terms.reserve(runs.size());
    for (const auto& [when, values] : runs)
      terms.push_back(e_.select(when, pairwise(op, values), e_.constant(identity(effect))));
    return pairwise(op, terms);
  }

  void reduce(const Total& total, size_t stage, std::vector<Sample>& samples,
              std::vector<Update>& updates) {
    for (size_t row = 0; row < layout_.outer.points(); ++row) {
      if (!total.shift.empty()) raise_shift(total, stage, row, samples, updates);
      updates.push_back({format("{}[{}]", total.name, row), *total.effect.combiner,
                         combine(total.effect, stage, row, samples)});
    }
  }

  /// Makes the samples subtract the running maximum, and rescales the online sum to match.
  void raise_shift(const Total& sum, size_t stage, size_t row, std::vector<Sample>& samples,
                   std::vector<Update>& updates) {
    const Id maximum = layout_.online_sums.at(sum.effect.slot);
    const Effect& finds_it = *std::ranges::find_if(layout_.stages[stage].effects, [&](auto& each) {
      return each.kind == Effect::Kind::Reduce && each.slot == kernel_.body[maximum].slot;
    });
    const std::string shift = format("{}[{}]", sum.shift, row);
    const Id largest = combine(finds_it, stage, row, samples);
    const Id before = e_.given(shift, dtype(sum.effect));
    const Id after = e_.apply(ir::Op::Max, before, largest);
    for (Sample& sample : samples) {
      if (sample.row == row) sample.point.rewrite.replace(maximum, after);
    }
    const Id scale = e_.apply(ir::Op::Exp, e_.apply(ir::Op::Sub, before, after));
    updates.push_back({format("{}[{}]", sum.name, row), ir::Op::Mul, scale});
    updates.push_back({shift, ir::Op::Max, largest});
  }

  /// Scales the thread's online sum from its own shift to the row's maximum.
  void settle(const Total& sum, size_t rows) {
    const std::vector<Id>& maxima = results_.at(layout_.online_sums.at(sum.effect.slot));
    e_.compute(maxima);
    for (size_t row = 0; row < rows; ++row) {
      const std::string own = format("{}[{}]", sum.name, row);
      e_.line("{} *= exp({}[{}] - {});", own, sum.shift, row, e_.name(maxima[row]));
    }
  }

  // Elements past the row's end come last in the scan, so they affect no stored result.
  void write_scan(const Total& carry, std::vector<Sample>& samples) {
    const ir::DType type = dtype(carry.effect);
    std::vector<Id> values;
    values.reserve(samples.size());
    for (Sample& sample : samples) values.push_back(sample.point.rewrite(carry.effect.value));
    e_.compute(values);
    const std::string scratch =
        team_.is_block ? format(", b{}", e_.share(type, scratch_elements(1, 1))) : "";
    const size_t width = layout_.inner[0].points();
    for (size_t first = 0; first < samples.size(); first += width) {
      const std::string name = e_.fresh("s");
      e_.line(
          "{} {}[] = {{}};", type_name(type), name,
          join(std::span(values).subspan(first, width), ", ", [&](Id id) { return e_.name(id); }));
      e_.line("scan<{}>({}, {}[0], {}{});", combiner_name(*carry.effect.combiner), name, carry.name,
              e_.text(team_.threads), scratch);
      for (size_t i = 0; i < width; ++i) {
        samples[first + i].point.rewrite.replace(*layout_.running,
                                                 e_.given(format("{}[{}]", name, i), type));
      }
    }
  }

  /// Leaves every thread of the team with the stage's row results.
  void share_totals(std::span<const Total> totals, size_t rows) {
    if (layout_.running) return;
    std::vector<std::string> after_barrier;
    for (const auto& [name, effect, shift] : totals) {
      const std::string kind = format("<{}, {}>", combiner_name(*effect.combiner), team_.columns);
      const std::string size = e_.text(team_.threads * team_.columns);
      if (team_.run > 1) {
        e_.line("deal_out<{}, {}, {}>({}, {});", combiner_name(*effect.combiner), team_.columns,
                team_.run, name, spell(identity(effect)));
      }
      if (team_.is_block) {
        const int slot = scratch_for(effect, rows);
        e_.line("publish{}({}, b{});", kind, name, slot);
        after_barrier.push_back(collection(name, effect, slot, size));
      } else if (team_.threads != 1) {
        e_.line("reduce_in_warp{}({}, {});", kind, name, size);
      }
      const auto is_result = [slot = effect.slot](const Instr& instr) {
        return instr.kind == Instr::Kind::Row && instr.slot == slot;
      };
      const auto id =
          static_cast<Id>(std::ranges::find_if(kernel_.body, is_result) - kernel_.body.begin());
      results_[id].clear();
      for (size_t row = 0; row < rows; ++row)
        results_[id].push_back(e_.given(format("{}[{}]", name, row), dtype(effect)));
    }
    if (!after_barrier.empty()) synchronise();
    for (const std::string& line : after_barrier) e_.line("{}", line);
    if (team_.blocks > 1 && !totals.empty()) share_in_cluster(totals, rows);
    for (const Total& total : totals) {
      if (team_.run > 1) e_.line("take_column({}, {});", total.name, e_.text(column_));
    }
  }

  /// Combines the blocks' totals, which must already have been computed within each block.
  void share_in_cluster(std::span<const Total> totals, size_t rows) {
    await_starts();
    std::vector<std::string> after_barrier;
    for (const auto& [name, effect, shift] : totals) {
      const int slot = scratch_for(effect, rows);
      e_.line("publish_to_cluster<{}, {}>({}, b{});", team_.columns, team_.blocks, name, slot);
      after_barrier.push_back(collection(name, effect, slot, to_string(team_.blocks * kWarp)));
    }
    synchronise_team();
    for (const std::string& line : after_barrier) e_.line("{}", line);
  }

  int scratch_for(const Effect& effect, size_t rows) {
    return e_.share(dtype(effect), scratch_elements(team_.columns, static_cast<int>(rows)));
  }

  /// The statement that combines the values that `threads` threads have published.
  std::string collection(const std::string& name, const Effect& effect, int slot,
                         const std::string& threads) const {
    return format("collect<{}, {}>({}, b{}, {}, {});", combiner_name(*effect.combiner),
                  team_.columns, name, slot, threads, spell(identity(effect)));
  }

  Emitter& e_;
  const kernel::Kernel& kernel_;
  const RowLayout layout_;
  const Team& team_ = layout_.team;
  Expr thread_;
  Expr column_, rank_;  // this thread's place in its team
  Expr first_, step_;   // its units
  Expr row_in_chunk_;
  bool may_exit_early_ = false;
  bool have_started_ = false;  // whether `await_starts` has been emitted
  std::optional<sym::Cond> has_job_;
  std::map<Id, std::vector<Id>> results_;  // by Row instruction, for each of the thread's rows
  std::map<Id, int> stash_;                // slots, by load
  std::map<const Effect*, std::vector<std::string>> partials_;  // by sample
  NextRow next_row_{e_, layout_};
};

}  // namespace

Code write(Emitter& emitter, const RowLayout& schedule) {
  return RowWriter(emitter, schedule).run();
}

}  // namespace fusile::cuda
