#include "cuda/tuning.h"

#include "runtime/environment.h"

namespace fusile::cuda {
namespace {

constexpr Tuning miniature() {
  Tuning small;
  small.limits = fusion::miniature(small.limits);
  small.limits.pinned_extent = 4;
  small.limits.short_row = 600;
  small.limits.short_column = 24;
  small.limits.shortest_chunk = 3;
  small.row_registers = 8;
  small.band = 2;
  small.shares_out_tiles = false;
  return small;
}

}  // namespace

const Tuning& tuning() {
  static constexpr Tuning kUsual, kMiniature = miniature();
  if (Varied<Tuning>::current != nullptr) return *Varied<Tuning>::current;
  return runtime::setting("FUSILE_TEST_MINIATURE").empty() ? kUsual : kMiniature;
}

std::span<const Variation<Tuning>> variations() {
  static const std::vector<Variation<Tuning>> all{
      {"default", [](Tuning&) {}},
      {"fewer bytes in flight",
       [](Tuning& t) {
         t.map_bytes_in_flight = 16;
         t.row_bytes_in_flight = 32;
         t.kept_row_bytes = 64;
       }},
      {"more bytes in flight",
       [](Tuning& t) {
         t.map_bytes_in_flight = 64;
         t.row_bytes_in_flight = 128;
         t.kept_row_bytes = 256;
       }},
      {"fewer registers",
       [](Tuning& t) {
         t.row_registers = 24;
         t.accumulator_registers = 64;
       }},
      {"fewer stages",
       [](Tuning& t) {
         t.most_pipeline_stages = 2;
         t.most_hopper_stages = 3;
       }},
      {"no prefetched row", [](Tuning& t) { t.next_row_registers = 0; }},
      {"rows read again", [](Tuning& t) { t.stashing_blocks = 3; }},
      {"no clusters for rows", [](Tuning& t) { t.most_row_blocks = 1; }},
      {"narrower bands", [](Tuning& t) { t.band = 4; }},
      {"largest tiles", [](Tuning& t) { t.shares_out_tiles = false; }},
      {"no multicast", [](Tuning& t) { t.hopper_multicast = 1; }},
      {"no turns", [](Tuning& t) { t.most_steps_in_turns = 0; }},
      {"turns at any depth", [](Tuning& t) { t.most_steps_in_turns = 1 << 20; }},
      {"no splits", [](Tuning& t) { t.most_hopper_splits = 1; }},
      {"shorter splits", [](Tuning& t) { t.fewest_split_steps = 2; }},
  };
  return all;
}

}  // namespace fusile::cuda
