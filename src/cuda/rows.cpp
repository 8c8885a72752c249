#include "cuda/rows.h"

#include <algorithm>
#include <numeric>

#include "cuda/tuning.h"

namespace fusile::cuda {
namespace {

using kernel::Axis;
using kernel::Effect;
using kernel::Instr;
using kernel::Stage;

// For this many columns side by side, the scratch takes 512 bytes per word of a result.
constexpr int kMostColumns = 8;
constexpr int kFirstWithClusters = 90;

bool have_same_axes(const Stage& a, const Stage& b) {
  return std::ranges::equal(a.axes, b.axes, {}, &Axis::var, &Axis::var);
}

std::vector<Effect> effects_of(std::span<const Stage> stages, const Stage* alike = nullptr) {
  std::vector<Effect> effects;
  for (const Stage& stage : stages) {
    if (alike != nullptr && !have_same_axes(stage, *alike)) continue;
    effects.insert(effects.end(), stage.effects.begin(), stage.effects.end());
  }
  return effects;
}

class Planner {
 public:
  explicit Planner(Emitter& emitter) : e_(emitter), kernel_(emitter.kernel) {
    const auto running = std::ranges::find(kernel_.body, Instr::Kind::Running, &Instr::kind);
    if (running != kernel_.body.end()) layout_.running = running - kernel_.body.begin();
  }

  RowLayout run(const Gpu& gpu) && {
    tile_axes();
    layout_.stages = kernel_.stages;
    layout_.online_sums = take_sums_online(kernel_.body, layout_.stages);
    find_reloads();
    const int held = words_held(), lanes = layout_.outer.points();
    Job job{.length = 1, .most_unroll = tuning().most_points, .reuses = held > 0};
    job.scans = layout_.running.has_value();
    if (kernel_.across) job.across = layout_.outer.counts.back();
    job.shared_bytes = gpu.shared_bytes;
    job.scratch_bytes = scratch_elements(kMostColumns, lanes) * 4 * words_of(Effect::Kind::Reduce);
    if (!kernel_.across && !kernel_.chunks && !job.scans && job.scratch_bytes > 0) {
      if (gpu.capability >= kFirstWithClusters) job.most_blocks = tuning().most_row_blocks;
      find_interleaving(job);
    }
    int streaming_unroll = tuning().most_units;
    for (Tiling unit : layout_.inner) {
      if (unit.axes.empty()) continue;
      if (!e_.facts().proves(sym::at_most(unit.units(), job.length))) {
        job.length = job.length == 1 ? unit.units() : max(job.length, unit.units());
      }
      unit.bytes_read *= lanes;
      unit.cost *= lanes;
      const int points = std::min(tuning().most_points, tuning().row_registers / std::max(held, 1));
      job.most_unroll = std::min(
          {job.most_unroll, std::max(1, points / (unit.points() * lanes)),
           unit.units_for(job.reuses ? tuning().kept_row_bytes : tuning().row_bytes_in_flight)});
      streaming_unroll = std::min(streaming_unroll, unit.units_for(tuning().row_bytes_in_flight));
    }
    for (const auto& [load, stage] : layout_.stashed) {
      const Tiling& tiling = layout_.inner[stage];
      const int bytes = tiling.points() * lanes * ir::bytes(kernel_.body[load].dtype);
      job.stash_bytes = job.stash_bytes + tiling.units() * bytes + kVectorBytes;
      job.unit_stash_bytes += bytes;
    }
    Team& team = layout_.team = choose_team(job, e_.oracle);
    if (team.keeps != Team::Keeps::Shared) layout_.stashed.clear();
    if (team.keeps == Team::Keeps::Nothing) team.unroll = std::min(team.unroll, streaming_unroll);
    if (team.keeps == Team::Keeps::Registers) {
      // A second pass over registers costs less than rescaling online sums would.
      layout_.stages = kernel_.stages;
      layout_.online_sums.clear();
      if (kernel_.chunks && lanes == 1) choose_prefetches();
    }
    spare_masks();
    return std::move(layout_);
  }

 private:
  int words(Id id) const { return std::max(1, ir::bytes(kernel_.body[id].dtype) / 4); }

  int words_of(Effect::Kind kind) const {
    int sum = 0;
    for (const Effect& effect : effects_of(kernel_.stages))
      sum += effect.kind == kind ? words(effect.value) : 0;
    return sum;
  }

  bool varies_in_row(Id id) const {
    const auto is_inner = [&](sym::Symbol var) {
      return std::ranges::count(kernel_.outer, var, &Axis::var) == 0;
    };
    return std::ranges::any_of(e_.dependence.of(id), is_inner);
  }

  // Vectors run either along the rows or across them.
  void tile_axes() {
    int columns = kernel_.across && !layout_.running ? 8 : 1;
    while (columns > 1 && columns * words_of(Effect::Kind::Reduce) > tuning().most_points)
      columns /= 2;
    layout_.outer = tile(e_, kernel_.outer, effects_of(kernel_.stages), {.most_lanes = columns});
    // Partial results stay in registers from row to row, so with chunks the lanes must not shift.
    const TilingOptions options{.most_lanes = kernel_.across ? 1 : 8,
                                .may_shift = !kernel_.chunks && !layout_.running};
    for (const Stage& stage : kernel_.stages) {
      // Alike stages share values by the number of a point, so they must share one tiling.
      const auto first = std::ranges::find_if(
          kernel_.stages, [&](const Stage& other) { return have_same_axes(stage, other); });
      layout_.inner.push_back(
          &*first == &stage ? tile(e_, stage.axes, effects_of(kernel_.stages, &stage), options)
                            : layout_.inner[first - kernel_.stages.begin()]);
    }
  }

  bool loads_row(Id id, const Stage& stage) const {
    return kernel_.body[id].kind == Instr::Kind::Load && !stage.axes.empty() &&
           e_.dependence.of(id).size() == kernel_.outer.size() + stage.axes.size();
  }

  /// Detects rows that are interleaved in memory, as the groups of a channels-last image are. Only
  /// the row's first load is examined.
  void find_interleaving(Job& job) const {
    for (size_t i = 0; i < kernel_.stages.size() && !kernel_.outer.empty(); ++i) {
      const Stage& stage = kernel_.stages[i];
      for (const Id id : needed(kernel_.body, stage.effects)) {
        if (!loads_row(id, stage)) continue;
        const Instr& load = kernel_.body[id];
        const Axis& run = stage.axes.back();
        if (stage.axes.size() == 1 || !run.extent.is_constant() ||
            e_.dependence.stride(load.index, run.var) != Expr(1) ||
            e_.dependence.stride(load.index, kernel_.outer.back().var) != run.extent) {
          return;
        }
        const int64_t bytes = run.extent.constant_part() * ir::bytes(load.dtype);
        const int64_t rows = kSectorBytes / std::gcd(bytes, kSectorBytes);
        if (bytes >= tuning().short_run_bytes || rows > kMostColumns) return;
        job.run = static_cast<int>(layout_.inner[i].counts.back().constant_part());
        job.interleaved_rows = static_cast<int>(rows);
        return;
      }
    }
  }

  /// Finds the loads of the row itself that several stages need. Broadcast loads are left out,
  /// since they stay in the cache.
  void find_reloads() {
    std::map<Id, size_t> first_needed;
    for (size_t i = 0; i < layout_.stages.size(); ++i) {
      const Stage& stage = layout_.stages[i];
      for (const Id id : needed(kernel_.body, stage.effects)) {
        if (!loads_row(id, stage)) continue;
        const auto [first, is_new] = first_needed.try_emplace(id, i);
        if (!is_new && layout_.are_alike(first->second, i)) layout_.stashed.insert(*first);
      }
    }
  }

  /// Prefetches a row's own elements and its per-row values, as far as registers allow. Their
  /// buffers must not be written, and their addresses must not come from other loads.
  void choose_prefetches() {
    int spare = tuning().next_row_registers;
    for (size_t i = 0; i < kernel_.stages.size(); ++i) {
      for (const Id id : needed(kernel_.body, kernel_.stages[i].effects)) {
        const Instr& load = kernel_.body[id];
        if (load.kind != Instr::Kind::Load || kernel_.buffers[load.slot].written ||
            !operands(load).empty() || e_.dependence.of(id).empty()) {
          continue;
        }
        const bool is_row = loads_row(id, kernel_.stages[i]);
        const int points = is_row ? layout_.team.unroll * layout_.inner[i].points() : 1;
        const int registers = words(id) * points;
        if ((is_row || !varies_in_row(id)) && registers <= spare &&
            layout_.prefetched.insert(id).second) {
          spare -= registers;
        }
      }
    }
  }

  // A shifted row spans slightly more units than its elements fill. So needing the last unit does
  // not quite prove that the earlier ones are full. Asking adds that fact, which removes their
  // masks.
  void spare_masks() {
    const Team& team = layout_.team;
    for (const Tiling& tiling : layout_.inner) {
      if (!tiling.origin || team.threads != kWarp || tiling.axes.size() > 1) continue;
      e_.oracle.ask(
          sym::at_most(kWarp * (team.unroll - 1) * tiling.points(), tiling.axes[0].extent));
    }
  }

  /// The registers that one point keeps live between stages, if nothing is recomputed.
  int words_held() const {
    const std::span stages(kernel_.stages);
    int most = 0;
    for (size_t i = 1; i < stages.size(); ++i) {
      const std::vector<Id> done = needed(kernel_.body, effects_of(stages.first(i)));
      const auto is_done = [&](Id id) { return std::ranges::binary_search(done, id); };
      int sum = 0;
      for (const Id id : needed(kernel_.body, effects_of(stages.subspan(i)), is_done)) {
        if (is_done(id) && varies_in_row(id)) sum += words(id);
      }
      most = std::max(most, sum);
    }
    return most + words_of(Effect::Kind::Partial);
  }

  Emitter& e_;
  const kernel::Kernel& kernel_;
  RowLayout layout_;
};

}  // namespace

bool RowLayout::are_alike(size_t stage, size_t other) const {
  return have_same_axes(stages[stage], stages[other]);
}

bool varies_along(Emitter& emitter, Id value, const Stage& stage) {
  return std::ranges::any_of(
      stage.axes, [&](const Axis& axis) { return emitter.dependence.on(value, axis.var); });
}

RowLayout lay_out_rows(Emitter& emitter, const Gpu& gpu) { return Planner(emitter).run(gpu); }

}  // namespace fusile::cuda
