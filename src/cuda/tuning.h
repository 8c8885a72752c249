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
      // The largest block reduces this in one or two iterations, and a million elements make 64
      // blocks.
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
      // 16 such rows of results leave enough shared memory for the operands on every GPU.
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
      // No cross sums: a block cannot hold their results, and atomic adds would have no fixed
      // order.
      .cross_runs = 0,
      .cross_run_ratio = 0,
      // Neither wgmma nor ldmatrix can transpose bytes, whereas the kernel that casts to bytes can
      // do so cheaply.
      .stores_bytes_depth_major = true};

  // What one thread takes at once.
  /// More straight-line work than this only slows the compiler.
  int most_cost = 2048;
  /// The bytes that a thread loads at once. More would leave it too few registers.
  int most_bytes_loaded = 256;
  int most_units = 8, most_parts = 8;
  /// In a shorter row, too large a share of the shifted units would lie outside the row.
  int fewest_shifted_units = 16;
  /// Per thread, in a map. A full multiprocessor then has 64 KB in flight, which hides memory
  /// latency.
  int map_bytes_in_flight = 32;

  // Reductions, for each thread.
  /// The registers that may hold a row, and the points that it may take at once.
  int row_registers = 48, most_points = 32;
  /// The bytes that it has in flight. A thread that keeps the row loads all of its share at the
  /// start.
  int row_bytes_in_flight = 64, kept_row_bytes = 128;
  /// The registers that may hold its share of the next row, where a team takes a run of rows. With
  /// more, on top of `row_registers` and the masks, ptxas starts to spill at 128.
  int next_row_registers = 28;
  /// A row is kept in shared memory only if this many blocks still fit on a multiprocessor. Higher
  /// occupancy overlaps loads and stores better, but more rows are then too long to keep and are
  /// read twice.
  int stashing_blocks = 1;
  /// Where a GPU has clusters, up to this many blocks, 1, 2, 4 or 8, may share the same rows.
  int most_row_blocks = 8;
  /// Interleaved rows are taken together if their runs have fewer bytes than this. A longer run
  /// shares less than a tenth of its sectors with its neighbours.
  int short_run_bytes = 320;
  /// A column up to this long is reduced by a single thread.
  int own_column = 16;

  // Transposes.
  /// Along a shorter axis most of a tile would be empty, and the cache does the job as well.
  int shortest_transposed = 8;
  /// This leaves room for several blocks on each multiprocessor.
  int most_tile_bytes = 48 * 1024;

  // Contractions.
  /// Tiles are ordered in bands this many tiles high, for reuse in L2.
  int band = 16;
  /// The registers that may hold accumulators, which leaves as many for operands and the epilogue.
  int accumulator_registers = 128;
  /// Pipeline stages. More would only hold data that has already arrived.
  int most_pipeline_stages = 4, most_hopper_stages = 8;
  /// The registers that a Hopper consumer has left after the widest tile's accumulators and its
  /// temporaries.
  int spare_hopper_registers = 64;
  /// How many vertically adjacent Hopper blocks, 1 or 2, share one fetch of their slices of B. That
  /// saves a third of the widest tile's L2 reads.
  int hopper_multicast = 2;
  /// Up to this many pipeline steps deep, the epilogue is a large part of a tile's time, so
  /// Hopper's consumers alternate tiles to hide it. A deeper tile gains more if they share B. 0
  /// means never.
  int most_steps_in_turns = 32;
  /// Hopper blocks, 1, 2 or 4, that may share the depth of a tile when tiles are too few to fill
  /// the GPU. Each needs `fewest_split_steps` pipeline steps to pay for the two barriers at which
  /// they add their accumulators.
  int most_hopper_splits = 4, fewest_split_steps = 8;
  /// wgmma has twice the rate of mma.sync, but keeps fewer bits within each 128 terms of float8.
  bool float8_wgmma = true;
  /// Whether large tiles are used only if there are enough of them for half of the multiprocessors.
  bool shares_out_tiles = true;
};

/// With FUSILE_TEST_MINIATURE set, the thresholds are so low that small tensors take the paths of
/// large ones.
const Tuning& tuning();
/// The first changes nothing.
std::span<const Variation<Tuning>> variations();

}  // namespace fusile::cuda
