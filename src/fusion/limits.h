#pragma once

#include <cstdint>

namespace fusile::fusion {

/// What a target tells fusion about itself. Lengths are in elements.
struct Limits {
  /// An innermost extent up to this is compiled in as a constant, until it keeps changing.
  int64_t pinned_extent;
  /// Once the extent is a parameter, a concat whose seams all fall between this many equal parts of
  /// it, or fewer, gets a plan for those proportions. Parts shorter than `seam_vector` are still
  /// compiled in, since they would need masks everywhere and have few possible lengths.
  int seam_parts = 8;
  int seam_vector = 16;
  /// A row up to this length is reduced by one worker, however few rows there are.
  int64_t short_row;
  /// With this many rows the machine is busy, however long they are. With fewer, long rows are
  /// reduced in pieces of `long_row_piece`, or of `short_row` if that is less.
  int64_t enough_rows;
  int64_t long_row_piece = 65536;
  /// The counterparts of `short_row` and `enough_rows` for a reduction of columns.
  int64_t short_column;
  int64_t enough_columns;
  /// Whether long scans are split into pieces too. Splitting moves their data twice, so it is done
  /// only if half of the machine would otherwise be idle.
  bool splits_scans = false;
  /// A reduction of the outer axes gives about `chunks` partial results, each over at least
  /// `shortest_chunk` rows. A much shorter chunk would write about as much as it reads.
  int64_t chunks;
  int64_t shortest_chunk;
  /// Whether a reduction of columns is split into chunks of whole rows even when it has its kernel
  /// to itself.
  bool columns_by_rows;
  /// Limits that keep a kernel quick to compile and within the space allowed for its parameters.
  int max_ops;
  int max_buffers;
  int max_contractions;

  /// A contraction with no more multiplications than this in each matrix is a plain reduction. So
  /// is a matrix times a vector with no more than `small_matrix`.
  int64_t tiny_contraction;
  int64_t small_matrix;
  /// A result with fewer than `enough_tiles` squares of `tile_side` cannot keep the machine busy,
  /// so a sum of more than `long_sum` terms is split.
  int64_t tile_side;
  int64_t enough_tiles;
  int64_t long_sum;
  /// A cheap operand is inlined, and so recomputed for each block of the result, only if the
  /// contraction uses each of its elements at most this many times.
  int64_t operand_reuse;
  /// A kernel holds rows of a contraction's result up to this long, in order to reduce them. It
  /// reduces longer ones in pieces of `row_piece`.
  int64_t held_row;
  int64_t row_piece;
  /// Where pieces cannot be used, a kernel holds rows up to `longest_row`, a few at a time. This
  /// needs at least `many_rows` rows, since with fewer it would hold most of the result anyway.
  int64_t longest_row;
  int64_t many_rows;
  /// Workers that hold whole rows each read all of the other operand. That is acceptable if it has
  /// at most `small_weights` elements, or at most `cached_weights` when there are
  /// `enough_held_rows` rows.
  int64_t small_weights;
  int64_t cached_weights;
  int64_t enough_held_rows = 32;
  /// A whole network's frozen weights are read from main memory, which is slow for a single worker.
  /// So for frozen weights, `small_weights` is divided by this, and `enough_held_rows` is
  /// multiplied by it.
  int64_t frozen_caution = 4;
  /// A frozen value of up to this many bytes is stored even if it is larger than its sources, since
  /// it stays in the cache.
  double few_frozen_bytes = 32 << 10;
  /// Whether holding rows also pays, at any size, when the result is at least as large as the other
  /// operand.
  bool holds_tall_results;
  /// A contraction is nested in another's operand only if one block spans the other side of the
  /// outer result, which is at most `nested_side`, and nesting avoids storing at least
  /// `nested_elements`.
  int64_t nested_side;
  int64_t nested_elements;
  /// Cross sums are cut into about `cross_runs` runs over all their matrices; 0 disables them. A
  /// run has `cross_run_ratio` times as many rows as the results have columns, so that the partial
  /// results take much less memory than the nested product would.
  int64_t cross_runs;
  int64_t cross_run_ratio;
  /// Whether an operand of bytes that is computed and stored gets the depth as its fastest axis.
  bool stores_bytes_depth_major = false;
};

/// `limits`, lowered so that even small contractions are tiled, split, nested and reduced in
/// pieces.
constexpr Limits miniature(Limits limits) {
  limits.tiny_contraction = limits.small_matrix = 8;
  limits.long_sum = 32;
  limits.enough_tiles = 2;
  limits.held_row = 40;
  limits.row_piece = 32;
  limits.many_rows = 8;
  limits.few_frozen_bytes = 256;
  limits.nested_elements = 64;
  limits.cross_runs /= 4;
  limits.cross_run_ratio = 1;
  return limits;
}

}  // namespace fusile::fusion
