// The thresholds that choose among a GPU's schedules. None of them decides whether a result is
// right. Lengths are in elements, and costs in rough instructions.
#pragma once

#include "fusion/limits.h"
#include "support/variations.h"

namespace fusile::cuda {

struct Tuning {
  // A row of known length needs no masks, which saves up to a third of the instructions and of the
  // registers. Most such lengths are a model's own and never change; the rest cost a few compiles.
  fusion::Limits limits{
      .pinned_extent = 65536,
      // The most lanes that a thread takes of 16-bit floats.
      .seam_vector = 8,
      // One block reads this much in about the time of a second launch.
      .short_row = 65536,
      // A block for each of an H100's multiprocessors.
      .enough_rows = 132,
      // The largest block takes this in a turn or two, and a million elements make 64 blocks.
      .long_row_piece = 16384,
      .short_column = 512,
      .enough_columns = 32768,
      .splits_scans = true,
      // About as many small blocks as an H100 runs at once.
      .chunks = 2048,
      .shortest_chunk = 16,
      .columns_by_rows = false,
      .max_ops = 256,
      .max_buffers = 64,
      .max_contractions = 4,
      .tiny_contraction = 512,
      .small_matrix = 8192,
      .tile_side = 64,
      .enough_tiles = 128,
      .long_sum = 8192,
      .operand_reuse = 256,
      // 16 such rows of sums leave every GPU shared memory for the operands.
      .held_row = 1024,
      .row_piece = 128,
      .longest_row = 0,
      .many_rows = 0,
      .small_weights = 196608,
      .cached_weights = 1 << 20,
      .enough_held_rows = 64,
      .holds_tall_results = false,
      .nested_side = 256,
      .nested_elements = 1 << 20,
      // A block cannot hold their results, and atomic sums would have no fixed order.
      .cross_runs = 0,
      .cross_run_ratio = 0,
      // Neither wgmma nor ldmatrix can transpose bytes, and a cast does so at little cost.
      .stores_bytes_deep = true};

  // What one thread takes at once.
  /// More straight-line work than this only slows the compiler.
  int most_cost = 2048;
  /// What it loads must leave it registers to work with.
  int most_bytes_loaded = 256;
  int most_units = 8, most_parts = 8;
  /// In a shorter row, too large a share of the shifted units would stick out.
  int fewest_shifted_units = 16;
  /// In a map. A full multiprocessor then has 64 KB on its way, which covers memory's latency.
  int map_bytes_in_flight = 32;

  // Reductions, for each thread.
  /// The registers that may hold a row, and the points that it may take at once.
  int row_registers = 48, most_points = 32;
  /// The bytes that it has on their way. One that keeps the row loads all of its share at the
  /// start.
  int row_bytes_in_flight = 64, kept_row_bytes = 128;
  /// The registers that may hold its share of the next row, where a team takes a run of rows. With
  /// more, beside `row_registers` and the masks, ptxas starts to spill at 128.
  int next_row_registers = 28;
  /// A row waits in shared memory only if this many blocks then fit on a multiprocessor. More
  /// blocks overlap their loads and stores, but read longer rows twice.
  int stashing_blocks = 1;
  /// Where a GPU has clusters, up to this many blocks, 1, 2, 4 or 8, may share the same rows.
  int most_row_blocks = 8;
  /// Interleaved rows are taken together if their runs have fewer bytes than this. In a longer run
  /// the sectors that it shares with its neighbours are less than a tenth.
  int short_run_bytes = 320;
  /// A column up to this long is its own job.
  int own_column = 16;

  // Transposes.
  /// Along a shorter axis most of a tile would be empty, and the cache does the job as well.
  int shortest_transposed = 8;
  /// What leaves room for several blocks on each multiprocessor.
  int most_tile_bytes = 48 * 1024;

  // Contractions.
  /// Tiles are taken in bands of this many rows of them, for the second-level cache.
  int band = 16;
  /// The registers that may hold sums, which leaves as many for operands and the epilogue.
  int sum_registers = 128;
  /// More slices on their way would only hold data that has already arrived.
  int most_stages = 4, most_hopper_stages = 8;
  /// What a Hopper consumer has left beside the sums of the widest tile, less its temporaries.
  int spare_hopper_registers = 64;
  /// Hopper blocks, 1 or 2, that lie above each other and fetch their slices of B once between
  /// them. That spares the second-level cache a third of the widest tile's reads.
  int hopper_multicast = 2;
  /// Up to this many stages deep the epilogue is a large part of a tile's time, so Hopper's
  /// consumers take turns to hide it. A deeper tile gains more if they share B. 0 means never.
  int most_steps_in_turns = 32;
  /// Hopper blocks, 1, 2 or 4, that may share the depth of a tile when tiles are too few to fill
  /// the GPU. Each needs enough stages to pay for the two barriers at which they add their sums.
  int most_hopper_splits = 4, fewest_split_steps = 8;
  /// wgmma has twice the rate of mma.sync, but keeps fewer bits within each 128 terms of float8.
  bool float8_wgmma = true;
  /// Whether a tile must leave a block for half of the multiprocessors.
  bool shares_out_tiles = true;
};

/// With FUSILE_TEST_MINIATURE set, so low that small tensors take the paths of large ones.
const Tuning& tuning();
/// The first changes nothing.
std::span<const Variation<Tuning>> variations();

}  // namespace fusile::cuda
