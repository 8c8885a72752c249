#include "cuda/hopper_tiling.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "cuda/tile_grid.h"
#include "cuda/tuning.h"
#include "runtime/environment.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

constexpr const char* kVariable = "FUSILE_HOPPER_TILING";

/// Roughly how many registers the epilogue's loads and stores need for one part of a tile.
int epilogue_registers(const kernel::Kernel& kernel, const kernel::Tiles& tiles) {
  constexpr int kElements = 32;
  kernel::Dependence dependence(kernel);
  const std::vector<kernel::Effect>& stores = kernel.stages[0].effects;
  int bytes = 0;
  for (const Id id : needed_outside_depths(kernel.body, stores)) {
    const kernel::Instr& instr = kernel.body[id];
    if (instr.kind != kernel::Instr::Kind::Load || !dependence.on(id, tiles.columns.back().var))
      continue;
    bytes +=
        ir::bytes(instr.dtype) * kElements / (dependence.on(id, tiles.rows.back().var) ? 1 : 2);
  }
  for (const auto& store : stores) bytes += ir::bytes(kernel.body[store.value].dtype) * kElements;
  return bytes / 4;
}

void require(bool holds, std::string_view rule) {
  if (!holds) throw Error("{} is `{}`, but {}.", kVariable, runtime::setting(kVariable), rule);
}

/// What the user has set.
struct Settings {
  std::optional<int> rows, columns, stages, blocks, elect, turns, multicast, splits;
};

Settings read_settings() {
  Settings set;
  const std::map<std::string_view, std::optional<int>*> fields{
      {"rows", &set.rows},           {"columns", &set.columns}, {"stages", &set.stages},
      {"blocks", &set.blocks},       {"elect", &set.elect},     {"turns", &set.turns},
      {"multicast", &set.multicast}, {"splits", &set.splits}};
  const std::string all(runtime::setting(kVariable));
  for (std::string_view rest = all; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    const size_t equals = item.find('=');
    const auto field = fields.find(item.substr(0, equals));
    if (field != fields.end() && equals != std::string_view::npos) {
      const char* end = item.data() + item.size();
      const auto [stop, error] =
          std::from_chars(item.data() + equals + 1, end, field->second->emplace());
      if (stop == end && error == std::errc()) continue;
    }
    throw Error(
        "{} holds `{}`. Write rows, columns, stages, blocks, elect, turns, multicast or splits, "
        "`=` and a number.",
        kVariable, item);
  }
  return set;
}

/// The largest tile that still keeps the GPU busy, since it reads A and B the fewest times.
HopperTiling tiling_for_shape(const kernel::Kernel& kernel, const kernel::Tiles& tiles,
                              const Gpu& gpu, sym::Oracle& oracle) {
  const kernel::Contraction& first = tiles.contractions[0];
  const int shares = static_cast<int>(tiles.contractions.size());
  const int step = HopperTiling::kRowBytes / ir::bytes(first.a.dtype);
  const auto grid = [&](int rows, int columns) {
    return TileGrid(tiles, rows, std::max(columns / shares, 64));
  };
  const auto is_below = [&](const Expr& a, const Expr& b) { return oracle.ask(sym::less(a, b)); };
  const auto suits = [&](int rows, int columns) {
    return grid(rows, columns).fills(gpu, oracle) && is_below(rows / 2, count(tiles.rows)) &&
           is_below(columns / shares / 2, count(tiles.columns));
  };

  HopperTiling tiling;
  if (!suits(128, 128)) {
    tiling.splits = tuning().most_hopper_splits;
    while (tiling.splits > 1 &&
           (is_below(first.terms, tiling.splits * tuning().fewest_split_steps * step) ||
            is_below(gpu.multiprocessors / tiling.splits, grid(64, 64).count()))) {
      tiling.splits /= 2;
    }
    return tiling;
  }
  const bool promotes = promotes_accumulators(first.a.dtype);
  const bool has_room =
      !promotes && epilogue_registers(kernel, tiles) <= tuning().spare_hopper_registers;
  tiling.columns = has_room && suits(128, 256) ? 256 : 128;
  // A consumer that promotes its accumulators waits at every pipeline stage, and the other consumer
  // must fill those gaps. So the two cannot alternate tiles.
  tiling.turns = !promotes && !is_below(tuning().most_steps_in_turns * step, first.terms) &&
                 is_below(gpu.multiprocessors, grid(128, tiling.columns).count());
  tiling.rows = tiling.turns ? 64 : 128;
  // The lower block of a multicast pair may have no rows. With few tiles, that wastes too much.
  constexpr int kFewestTilesDown = 8;
  if (!is_below(count(tiles.rows), kFewestTilesDown * tiling.rows))
    tiling.multicast = tuning().hopper_multicast;
  return tiling;
}

/// Applies the user's settings, and adjusts the other choices to be consistent with them.
HopperTiling overridden(HopperTiling tiling, const Settings& set) {
  if (set.rows) tiling.turns = 0;
  if (set.turns == 0 && tiling.turns) tiling.rows = 128;
  if (set.turns == 1 || set.splits > 1) tiling.rows = 64;
  if (set.splits > 1) tiling.turns = 0;
  if (set.splits > 1 || set.blocks == 1) tiling.multicast = 1;
  if (set.rows > 64 || set.turns == 1 || set.multicast > 1 || set.blocks) tiling.splits = 1;
  return {.rows = set.rows.value_or(tiling.rows),
          .columns = set.columns.value_or(tiling.columns),
          .stages = set.stages.value_or(tiling.stages),
          .blocks = set.blocks.value_or(tiling.blocks),
          .elect = set.elect.value_or(tiling.elect),
          .turns = set.turns.value_or(tiling.turns),
          .multicast = set.multicast.value_or(tiling.multicast),
          .splits = set.splits.value_or(tiling.splits)};
}

void check(const HopperTiling& tiling) {
  require(tiling.rows == 64 || tiling.rows == 128, "rows must be 64 or 128");
  require(tiling.columns == 64 || tiling.columns == 128 || tiling.columns == 256,
          "columns must be 64, 128 or 256");
  require(tiling.elect == 0 || tiling.elect == 1, "elect must be 0 or 1");
  require(tiling.turns == 0 || tiling.turns == 1, "turns must be 0 or 1");
  require(tiling.multicast == 1 || tiling.multicast == 2, "multicast must be 1 or 2");
  require(tiling.splits == 1 || tiling.splits == 2 || tiling.splits == 4,
          "splits must be 1, 2 or 4");
  require(tiling.blocks >= tiling.multicast, "blocks must be positive, and at least multicast");
  require(!tiling.turns || tiling.rows == 64, "turns need rows=64");
  require(tiling.splits == 1 || (tiling.consumers() == 1 && tiling.multicast == 1),
          "splits need rows=64, turns=0 and multicast=1");
}

HopperTiling choose_tiling(const kernel::Kernel& kernel, const kernel::Tiles& tiles, const Gpu& gpu,
                           sym::Oracle& oracle) {
  HopperTiling tiling = tiling_for_shape(kernel, tiles, gpu, oracle);
  tiling.blocks = std::max(gpu.multiprocessors, 2);
  tiling = overridden(tiling, read_settings());
  check(tiling);
  tiling.columns = std::max(tiling.columns, 64 * static_cast<int>(tiles.contractions.size()));
  if (promotes_accumulators(tiles.contractions[0].a.dtype))
    tiling.columns = std::min(tiling.columns, 128);
  HopperTiling deepest = tiling;
  deepest.stages = tuning().most_hopper_stages;
  while (deepest.shared_bytes() > gpu.shared_bytes) --deepest.stages;
  if (tiling.stages == 0) return deepest;
  require(tiling.stages >= 2 && tiling.stages <= deepest.stages,
          format("this tile allows 2 to {} stages", deepest.stages));
  return tiling;
}

/// TensorFloat-32 is left to mma.sync, since this path would truncate float32 operands instead of
/// rounding them.
bool has_wgmma(ir::DType dtype) {
  return promotes_accumulators(dtype) ? tuning().float8_wgmma : ir::bytes(dtype) <= 2;
}

}  // namespace

int HopperTiling::shared_bytes() const {
  constexpr int kBarrierBytes = 8, kAlignment = 1024;
  return stages * (rows + columns) * kRowBytes + 2 * 64 * consumers() * kRowBytes +
         2 * (stages + turns) * kBarrierBytes + kAlignment;
}

std::optional<HopperSchedule> choose_hopper(Emitter& e, const kernel::Tiles& tiles,
                                            const Gpu& gpu) {
  const kernel::Contraction& first = tiles.contractions[0];
  const auto joins = [&](const kernel::Contraction& c) {
    return c.a.value == first.a.value && c.depth.var == first.depth.var &&
           c.terms == c.depth.extent && c.b.dtype == first.b.dtype &&
           c.b.is_depth_major == first.b.is_depth_major;
  };
  if (gpu.capability != 90 || tiles.holds_rows || !has_wgmma(first.a.dtype) ||
      tiles.contractions.size() > 2 || !std::ranges::all_of(tiles.contractions, joins)) {
    return std::nullopt;
  }
  HopperSchedule schedule{tiles};
  const auto add = [&](const kernel::Operand& operand, const kernel::Side& side) {
    const std::optional<MappedMatrix> mapped = map_operand(e, operand, count(side), first.terms);
    if (mapped) schedule.operands.push_back(*mapped);
    return mapped.has_value();
  };
  if (!add(first.a, tiles.rows) ||
      !std::ranges::all_of(tiles.contractions, [&](auto& c) { return add(c.b, tiles.columns); })) {
    return std::nullopt;
  }
  schedule.tiling = choose_tiling(e.kernel, tiles, gpu, e.oracle);
  return schedule;
}

}  // namespace fusile::cuda
