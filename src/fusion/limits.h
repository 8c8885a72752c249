#pragma once

#include <cstdint>

namespace fusile::fusion {

/// What a target tells fusion about itself. Lengths are in elements.
struct Limits {
  /// An innermost extent up to this is compiled in as a constant, until it is seen to change.
  int64_t pinned_extent;
  /// A row up to this is one worker's job, however few rows there are.
  int64_t short_row;
  /// With this many rows the machine is busy, however long they are. With fewer, long rows are
  /// reduced in pieces of `short_row`.
  int64_t enough_rows;
  /// The same two for a reduction of columns: its length, and the number of columns.
  int64_t short_column;
  int64_t enough_columns;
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
};

}  // namespace fusile::fusion
