#pragma once

#include <cstdint>

namespace fusile::fusion {

/// What a target tells fusion about itself. Lengths are in elements.
struct Limits {
  /// An innermost extent up to this is compiled in as a constant, until it keeps changing.
  int64_t pinned_extent;
  /// After that, a concat whose seams all fall between this many equal parts of it, or fewer, has a
  /// plan for those proportions. Parts shorter than `seam_vector` are still compiled in: they would
  /// need masks everywhere, and have few values.
  int seam_parts = 8;
  int seam_vector = 16;
  /// A row up to this is one worker's job, however few rows there are.
  int64_t short_row;
  /// With this many rows the machine is busy, however long they are. With fewer, long rows are
  /// reduced in pieces of `long_row_piece`, or of `short_row` if that is less.
  int64_t enough_rows;
  int64_t long_row_piece = 65536;
  /// The same two for a reduction of columns: its length, and the number of columns.
  int64_t short_column;
  int64_t enough_columns;
  /// Whether long scans go in pieces too. That moves their data twice, so it is done only if they
  /// would leave half of the machine idle.
  bool splits_scans = false;
  /// Reducing the outer axes gives about this many partial results, each of at least so many
  /// rows: a very short chunk would write about as much as it reads.
  int64_t chunks;
  int64_t shortest_chunk;
  /// Whether a reduction of columns that shares its kernel with nothing is best done as partial
  /// results of whole rows too.
  bool columns_by_rows;
  /// What keeps one kernel quick to compile and within its parameter space.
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
  /// A cheap operand is computed again for each block of the result only if the other operand has
  /// no more rows than this.
  int64_t operand_reuse;
  /// A kernel holds rows of a contraction's result up to this long, in order to reduce them. It
  /// reduces longer ones in pieces of `row_piece`.
  int64_t held_row;
  int64_t row_piece;
  /// Where pieces do not serve, it holds rows up to `longest_row`, a few at a time. It does so only
  /// if there are `many_rows`, since it would otherwise hold most of the result anyway.
  int64_t longest_row;
  int64_t many_rows;
  /// Workers that hold whole rows each read all of the other operand. That never matters up to
  /// `small_weights` elements, nor up to `cached_weights` if there are `enough_held_rows`.
  int64_t small_weights;
  int64_t cached_weights;
  int64_t enough_held_rows = 32;
  /// A whole network's frozen weights come from memory, which one worker alone is slow to read. For
  /// them, the weights must be this many times smaller, or the rows as many times more.
  int64_t frozen_caution = 4;
  /// Whether it also pays, at any size, where the result is at least as large as that operand.
  bool holds_tall_results;
  /// A contraction computes another inside its operand only if one block spans the other side of
  /// its result, up to `nested_side`, and that saves storing at least `nested_elements`.
  int64_t nested_side;
  int64_t nested_elements;
  /// Cross sums are cut into about this many runs over all their matrices; with 0 there are none.
  /// A run has `cross_run_ratio` times as many rows as their results have columns, so that those
  /// take much less memory than the nested product would.
  int64_t cross_runs;
  int64_t cross_run_ratio;
  /// Whether an operand of bytes that is computed and stored gets the depth as its fastest axis.
  bool stores_bytes_deep = false;
};

/// The same, but so that small contractions are tiled, split, nested and reduced in pieces.
constexpr Limits miniature(Limits limits) {
  limits.tiny_contraction = limits.small_matrix = 8;
  limits.long_sum = 32;
  limits.enough_tiles = 2;
  limits.held_row = 40;
  limits.row_piece = 32;
  limits.many_rows = 8;
  limits.nested_elements = 64;
  limits.cross_runs /= 4;
  limits.cross_run_ratio = 1;
  return limits;
}

}  // namespace fusile::fusion
