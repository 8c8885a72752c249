#include "cpu/tuning.h"

#include "runtime/environment.h"

namespace fusile::cpu {
namespace {

constexpr Tuning miniature() {
  Tuning small;
  small.limits = fusion::miniature(small.limits);
  small.limits.short_row = 60;
  small.limits.short_column = 8;
  small.limits.shortest_chunk = 5;
  small.limits.max_ops = 24;
  small.operations_per_thread = 1;
  small.least_cache_bytes = small.most_cache_bytes = small.long_streamed_run = 64;
  small.map_block = 64;
  small.narrowest_block = 16;
  small.kept_rows = 48;
  small.block_rows = small.computed_rows = small.streamed_side = small.banded_side = 48;
  small.block_columns = small.computed_columns = small.wide_columns = 64;
  small.computed_depth = small.wide_depth = small.crossed_depth = small.crossed_rows = 16;
  small.emulates_dots = true;
  return small;
}

}  // namespace

const Tuning& tuning() {
  static constexpr Tuning kUsual, kMiniature = miniature();
  if (Varied<Tuning>::current != nullptr) return *Varied<Tuning>::current;
  return runtime::setting("FUSILE_TEST_MINIATURE").empty() ? kUsual : kMiniature;
}

Tuning for_any_machine(Tuning tuning) {
  tuning.cores = 8;
  tuning.least_cache_bytes = tuning.most_cache_bytes;
  tuning.unpacked_rows = 0;
  tuning.narrow_rows = int64_t{1} << 44;
  return tuning;
}

std::span<const Variation<Tuning>> variations() {
  static const std::vector<Variation<Tuning>> all{
      {"default", [](Tuning&) {}},
      {"fewer threads", [](Tuning& t) { t.operations_per_thread *= 16; }},
      {"more threads",
       [](Tuning& t) { t.operations_per_thread = (t.operations_per_thread + 7) / 8; }},
      {"streaming stores", [](Tuning& t) { t.least_cache_bytes = t.most_cache_bytes = 1 << 20; }},
      {"cached stores",
       [](Tuning& t) { t.least_cache_bytes = t.most_cache_bytes = int64_t{1} << 40; }},
      {"smaller blocks",
       [](Tuning& t) {
         t.widest_block = 256;
         t.small_tile_side = 32;
         t.large_tile_bytes = 32 << 10;
         t.windows_side_by_side = 4;
         t.block_rows = t.computed_rows = t.kept_rows = 96;
         t.block_columns = 256;
         t.streamed_side = 48;
       }},
      {"larger blocks",
       [](Tuning& t) {
         t.widest_block = 4096;
         t.blocks_per_core = 1;
         t.large_tile_bytes = 512 << 10;
         t.block_rows = 1056;
         t.computed_columns = 384;
         t.streamed_side = 192;
       }},
      {"shallower slices",
       [](Tuning& t) {
         t.computed_depth = 256;
         t.wide_depth = 64;
         t.crossed_depth = 128;
       }},
      {"deeper slices",
       [](Tuning& t) {
         t.computed_depth = 1024;
         t.wide_depth = 256;
         t.crossed_depth = 512;
       }},
      {"threads share rows", [](Tuning& t) { t.row_preference = 16; }},
      {"threads share columns", [](Tuning& t) { t.column_preference = 16; }},
      {"always packed",
       [](Tuning& t) {
         t.direct_rows = 0;
         t.unpacked_rows = 0;
         t.few_columns = 0;
       }},
  };
  return all;
}

}  // namespace fusile::cpu
