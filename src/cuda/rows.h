// The reduce schedule's choices: how rows are tiled, which threads take them, and what is kept
// between stages.
#pragma once

#include "cuda/online_sums.h"
#include "cuda/team.h"
#include "cuda/tiling.h"

namespace fusile::cuda {

struct RowLayout {
  /// The kernel's stages, but with each of `online_sums` in the stage of its maximum.
  std::vector<kernel::Stage> stages;
  OnlineSums online_sums;
  Tiling outer;
  /// By stage. Stages over the same axes are tiled alike, so a thread meets the same points again.
  std::vector<Tiling> inner;
  Team team;
  /// The loads that are kept in shared memory, each with the first stage that needs it.
  std::map<Id, size_t> stashed;
  /// The loads that are made a row ahead, where a team takes a run of rows.
  std::set<Id> prefetched;
  std::optional<Id> running;  // a scan's instruction

  /// Whether two stages have the same axes.
  bool are_alike(size_t stage, size_t other) const;
};

bool varies_along(Emitter& emitter, Id value, const kernel::Stage& stage);

RowLayout lay_out_rows(Emitter& emitter, const Gpu& gpu);

/// The elements of shared memory through which a block adds up one row result.
inline int scratch_elements(int columns, int lanes) {
  return kLargestTeam / kWarp * columns * lanes;
}

}  // namespace fusile::cuda
