// The threads that share a row, and where they keep it between stages.
#pragma once

#include "sym/oracle.h"

namespace fusile::cuda {

inline constexpr int kWarp = 32;
/// More would leave each thread fewer than 128 registers. `kMostWarps` in the prelude must agree.
inline constexpr int kLargestTeam = 512;

/// What a kernel asks of its teams. Rows are measured in units, as Tiling has them.
struct Job {
  sym::Expr length;
  int most_unroll = 1;  // how many units a thread has registers for
  bool reuses = false;  // whether a unit's values outlive its stage
  /// The shared memory needed to avoid reading a row again, and the share of that for one unit.
  sym::Expr stash_bytes;
  int unit_stash_bytes = 0;
  /// The shared memory that a block can have, and how much of it is needed to combine the threads'
  /// results.
  int64_t shared_bytes = 0, scratch_bytes = 0;
  int most_blocks = 1;  // in a cluster
  /// If memory runs across the rows: how many of them there are side by side.
  std::optional<sym::Expr> across;
  /// If rows are interleaved in memory: the units in one contiguous run of a row, and the fewest
  /// rows whose runs fill whole sectors.
  int run = 1, interleaved_rows = 1;
  bool scans = false;
};

struct Team {
  enum class Keeps : uint8_t {
    Registers,  // a thread has all of its units at once
    Shared,     // each stage is a loop, and the row's operands are kept in shared memory
    Nothing,    // each stage is a loop that loads what it needs
  };
  Keeps keeps = Keeps::Nothing;
  /// It works on `columns` rows side by side, with `threads` for each. After `run` neighbouring
  /// threads come those of the next column. A team is a power of two within a warp, or whole
  /// blocks.
  int columns = 1, run = 1;
  sym::Expr threads = 1;
  bool is_block = false;
  /// More than one block form a cluster. Each block has `threads` per column, and keeps what they
  /// load.
  int blocks = 1;
  int unroll = 1;  // units that a thread takes at once
};

Team choose_team(const Job& job, sym::Oracle& oracle);

}  // namespace fusile::cuda
