#include "cuda/hopper_tiling.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "cuda/matmul_tiles.h"
#include "runtime/environment.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

constexpr const char* kVariable = "FUSILE_HOPPER_TILING";
/// More would only hold data that has already arrived.
constexpr int kMostStages = 8;
/// What a consumer has left beside the 128 sums of the widest tile, less indices and temporaries.
constexpr int kSpareRegisters = 64;

/// Rough registers for the elements that the epilogue loads and stores for one part of a tile.
int epilogue_registers(const kernel::Kernel& kernel, const kernel::ProductShape& shape) {
  constexpr int kElements = 32;
  kernel::Dependence dependence(kernel);
  const std::vector<kernel::Effect>& stores = kernel.stages[0].effects;
  int bytes = 0;
  for (const Id id : needed(kernel.body, stores)) {
    const kernel::Instr& instr = kernel.body[id];
    if (instr.kind != kernel::Instr::Kind::Load || !dependence.on(id, shape.columns.var)) continue;
    bytes += ir::bytes(instr.dtype) * kElements / (dependence.on(id, shape.rows.var) ? 1 : 2);
  }
  for (const auto& store : stores) bytes += ir::bytes(kernel.body[store.value].dtype) * kElements;
  return bytes / 4;
}

void apply_settings(std::string_view settings, HopperTiling& tiling) {
  const std::map<std::string_view, int*> fields{{"rows", &tiling.rows},
                                                {"columns", &tiling.columns},
                                                {"stages", &tiling.stages},
                                                {"blocks", &tiling.blocks},
                                                {"elect", &tiling.elect}};
  while (!settings.empty()) {
    const std::string_view item = settings.substr(0, settings.find(','));
    settings.remove_prefix(std::min(item.size() + 1, settings.size()));
    const size_t equals = item.find('=');
    const auto field = fields.find(item.substr(0, equals));
    if (field != fields.end() && equals != std::string_view::npos) {
      const char* end = item.data() + item.size();
      const auto [stop, error] = std::from_chars(item.data() + equals + 1, end, *field->second);
      if (stop == end && error == std::errc()) continue;
    }
    throw Error("{} holds `{}`. Write rows, columns, stages, blocks or elect, `=` and a number.",
                kVariable, item);
  }
}

void require(bool holds, std::string_view rule) {
  if (!holds) throw Error("{} is `{}`, but {}.", kVariable, runtime::setting(kVariable), rule);
}

}  // namespace

int HopperTiling::shared_bytes() const {
  constexpr int kRowBytes = 128, kBarrierBytes = 8, kAlignment = 1024;
  return stages * ((rows + columns) * kRowBytes + 2 * kBarrierBytes) + 2 * rows * kRowBytes +
         kAlignment;
}

// The largest tile that still keeps the GPU busy, since it reads A and B the fewest times.
HopperTiling choose_tiling(const kernel::Kernel& kernel, const kernel::ProductShape& shape,
                           const Gpu& gpu, sym::Oracle& oracle) {
  const auto suits = [&](int rows, int columns) {
    return TileGrid(shape, rows, columns).fills(gpu, oracle) &&
           oracle.ask(sym::less(rows / 2, shape.rows.extent)) &&
           oracle.ask(sym::less(columns / 2, shape.columns.extent));
  };
  HopperTiling tiling{
      .rows = 64, .columns = 64, .stages = 0, .blocks = gpu.multiprocessors, .elect = 1};
  if (suits(128, 128)) {
    const bool has_room = epilogue_registers(kernel, shape) <= kSpareRegisters;
    tiling.rows = 128;
    tiling.columns = has_room && suits(128, 256) ? 256 : 128;
  }

  apply_settings(runtime::setting(kVariable), tiling);
  require(tiling.rows == 64 || tiling.rows == 128, "rows must be 64 or 128");
  require(tiling.columns == 64 || tiling.columns == 128 || tiling.columns == 256,
          "columns must be 64, 128 or 256");
  require(tiling.blocks > 0, "blocks must be positive");
  require(tiling.elect == 0 || tiling.elect == 1, "elect must be 0 or 1");
  HopperTiling deepest = tiling;
  deepest.stages = kMostStages;
  while (deepest.shared_bytes() > gpu.shared_bytes) --deepest.stages;
  if (tiling.stages == 0) return deepest;
  require(tiling.stages >= 2 && tiling.stages <= deepest.stages,
          format("this tile allows 2 to {} stages", deepest.stages));
  return tiling;
}

}  // namespace fusile::cuda
