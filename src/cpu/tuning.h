// The thresholds that choose among the CPU's schedules. None of them decides whether a result is
// right. Lengths are in elements, and costs in rough vector instructions.
#pragma once

#include "fusion/limits.h"
#include "support/variations.h"

namespace fusile::cpu {

struct Tuning {
  fusion::Limits limits{.pinned_extent = 256,
                        .short_row = 65536,
                        .enough_rows = 32,
                        .short_column = 128,  // and one up to this long is summed in order
                        .enough_columns = 8192,
                        .chunks = 32,
                        .shortest_chunk = 64,
                        .columns_by_rows = true,
                        .max_ops = 256,
                        .max_buffers = 48,
                        .max_contractions = 4,
                        .tiny_contraction = 512,
                        .small_matrix = 8192,
                        .tile_side = 64,
                        .enough_tiles = 16,
                        .long_sum = 8192,
                        .operand_reuse = 256,
                        .held_row = 4096,
                        .row_piece = 512,
                        .longest_row = 1 << 18,
                        .many_rows = 192,
                        .small_weights = 196608,
                        .cached_weights = 1 << 20,
                        .holds_tall_results = true,
                        .nested_side = 1024,
                        .nested_elements = 1 << 20,
                        .cross_runs = 16,
                        .cross_run_ratio = 8};

  // Threads.
  /// Some five microseconds of work, which is what waking a spinning thread and joining it cost.
  int64_t operations_per_thread = 16384;
  /// The cores that work is cut up for. If 0, those of this process.
  int cores = 0;

  // Memory.
  /// The bounds on what the last-level cache is taken to hold. A very large one is shared with many
  /// other cores, and an unknown one is reported as 0.
  int64_t least_cache_bytes = 8 << 20, most_cache_bytes = 32 << 20;
  /// The prefetch distance, in elements.
  int64_t prefetch_distance = 1024;
  /// A line that gets both streaming and plain stores is slow, so plain ends are allowed only
  /// on a run of this many bytes.
  int64_t long_streamed_run = 1024;

  // Inner loops.
  /// Lanes never run along an axis this short if there is another.
  int64_t short_axis = 4;
  /// Nor along this many columns, or fewer, that are reduced either way or scanned down.
  int64_t narrow_columns = 7;
  /// The most points of a stage that are unrolled, and the most instructions that this may give.
  int64_t unrolled_points = 16, unrolled_instructions = 400;
  /// How many instructions the pieces of one loop may add to a kernel.
  int cut_budget = 400;
  /// A seam that moves from row to row costs a shorter row more in branches than it saves.
  int64_t shortest_cut_row = 64;
  /// In a body this costly, masking every step costs little, so it gets no separate tail.
  int costly_body = 150;
  /// A step always prefetches if it costs this much, and as much again for each of its prefetches.
  /// For one, that is about an exponential.
  int cost_to_hide_prefetch = 8;
  /// A run this short, such as a group of quantised weights, is written out and prefetched once.
  int64_t short_run = 32;
  /// A loop with gathers is vectorised only if it has `cost_of_gather` other instructions for each,
  /// and then with at most `most_gathered` lanes.
  int cost_of_gather = 4, most_gathered = 16;

  // Rows and columns.
  /// A costlier value is stored in scratch, not computed again: for the later stages of a row, and
  /// for the later steps down a column.
  int worth_keeping_in_row = 8, worth_keeping_in_column = 2;
  /// Each lane of a sum takes this many terms before it needs blocks.
  int64_t short_sum = 256;
  /// Rows that lie in longer runs use vectors and cache lines well enough without interleaving.
  int64_t longest_interleaved_run = 64;
  /// Columns in a block of a plain map.
  int64_t map_block = 4096;
  /// If its rows share this many bytes of each column, a block goes through all the rows in turn.
  int shared_column_bytes = 32;
  /// Where each column is a loop of its own, blocks are as wide as leaves each core this many. The
  /// narrower they are, the less of each page they use, and the worse the hardware prefetches.
  int64_t blocks_per_core = 2, narrowest_block = 64, widest_block = 1024;

  // Windows.
  /// The accumulators of this many windows leave registers for a row of weights. A kernel may use
  /// as few as half.
  int windows_side_by_side = 8;
  /// The longest row of a window that is written out, and how many cases its padding may have.
  int most_taps = 32, window_cases = 8;

  // Transposes.
  /// Small tiles stay in L1. Main memory needs longer runs, so a large tile is sized for L2.
  int64_t small_tile_side = 64, large_tile_bytes = 128 << 10;
  int64_t tile_rows_ahead = 8;
  /// Permuted rows of up to `short_run_bytes` go in tiles of `permuted_rows`.
  int64_t short_run_bytes = 512, permuted_rows = 16;

  // Contractions. The blocks that threads share out are multiples of 48 rows, and of 64 columns.
  /// The block whose accumulators are held at one time. Packing a vector takes as long as 20
  /// multiply-adds, so packing both operands anew for each such block costs 4% for each side.
  int64_t block_rows = 528, block_columns = 512;
  /// The most accumulators of whole rows that are held, unless one band has more.
  int64_t most_accumulators = 1 << 21;
  /// A thread keeps a B of up to this size packed, if that has more rows to multiply than one block
  /// of `kept_rows`. Such a block's accumulators stay in L2.
  int64_t packed_copy_bytes = 5 << 20, kept_rows = 192;
  /// Threads divide the longer side, after its length is multiplied by these weights.
  int64_t row_preference = 1, column_preference = 1;
  /// With no more rows than this, a frozen B is read as fast where it lies as from a packed copy.
  int64_t unpacked_rows = 1;
  /// The same for a B that packing would widen.
  int64_t narrow_rows = 48;
  /// A computed operand's tile is to stay in L2.
  int64_t computed_rows = 384, computed_columns = 192, computed_depth = 512;
  /// A B that is computed along its columns is read where it lies, as often as there are tiles of
  /// rows, so it is shallower.
  int64_t wide_columns = 384, wide_depth = 128;
  /// The side of a block whose scores are streamed or masked. Between two edges of a mask, a longer
  /// one would take in too much that is masked.
  int64_t streamed_side = 96, banded_side = 32;
  /// With cross sums a block holds several tiles of this size, which share L2.
  int64_t crossed_rows = 96, crossed_depth = 256;
  /// Up to this many rows, a computed operand is multiplied from registers and never stored.
  int direct_rows = 8;
  /// So many of its columns go side by side if the registers allow, which hides the latency
  /// of each accumulator.
  int direct_columns = 4;
  /// A frozen B of at most this depth is multiplied inside its kernel. A block of it has so many
  /// vectors for each row of A, up to a number of rows at which it fills under half of L2.
  int64_t inline_depth = 1536, inline_vectors_per_row = 64, inline_block_rows = 96;
  /// An epilogue that costs no more than this is written out for each vector of that register tile.
  int unrolled_epilogue = 16;
  /// A result with no more columns than this is computed as its transpose.
  int64_t few_columns = 8;
  /// Whether to tile for the dot-product instructions even where plain code must stand in for them.
  bool emulates_dots = false;
};

/// With FUSILE_TEST_MINIATURE set, so low that small tensors take the paths of large ones.
const Tuning& tuning();
/// For an exported model: nothing is taken from this machine, and each weight has one form.
Tuning for_any_machine(Tuning tuning);
/// The first changes nothing.
std::span<const Variation<Tuning>> variations();

}  // namespace fusile::cpu
