// The threads that share a row, and where they keep it between stages.
#pragma once

#include "sym/oracle.h"

namespace fusile::cuda {

inline constexpr int kWarp = 32;
/// More would leave each thread fewer than 128 registers. The prelude knows this number too.
inline constexpr int kLargestTeam = 512;

/// What a kernel asks of its teams. Rows are measured in units, as Tiling has them.
struct Job {
  sym::Expr length;
  int most_unroll = 1;  // how many units a thread has registers for
  bool reuses = false;  // whether a unit's values outlive its stage
  /// The shared memory that would save reading a row again, and the part of that for one unit.
  sym::Expr stash_bytes;
  int unit_stash_bytes = 0;
  /// How much a block can have, and how much of that its threads need to add up their results.
  int64_t shared_bytes = 0, scratch_bytes = 0;
  int most_blocks = 1;  // in a cluster
  /// If memory runs across the rows: how many of them there are side by side.
  std::optional<sym::Expr> across;
  /// If memory has a run of one row, then a run of the next: the units in a run, and the fewest
  /// rows whose runs make whole sectors.
  int run = 1, interleaved_rows = 1;
  bool scans = false;
};

struct Team {
  enum class Keeps : uint8_t {
    Registers,  // a thread has all of its units at once
    Shared,     // each stage is a loop, and the row's operands wait in shared memory
    Nothing,    // each stage is a loop that loads what it needs
  };
  Keeps keeps = Keeps::Nothing;
  /// It works on `columns` rows side by side, with `threads` for each. After `run` neighbouring
  /// threads come those of the next column. A team is a power of two within a warp, or whole
  /// blocks.
  int columns = 1, run = 1;
  sym::Expr threads = 1;
  bool is_block = false;
  /// More than one are a cluster. Each has `threads` for each column, and keeps what those load.
  int blocks = 1;
  int unroll = 1;  // units that a thread takes at once
};

Team choose_team(const Job& job, sym::Oracle& oracle);

}  // namespace fusile::cuda
