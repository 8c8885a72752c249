// The reduce schedule's choices: how rows are tiled, who takes them, and what is kept.
#pragma once

#include "cuda/team.h"
#include "cuda/tiling.h"

namespace fusile::cuda {

struct RowLayout {
  Tiling outer;
  /// By stage. Stages over the same axes are tiled alike, so a thread meets the same points again.
  std::vector<Tiling> inner;
  Team team;
  /// The loads that wait in shared memory, each with the first stage that needs it.
  std::map<Id, size_t> stashed;
  std::optional<Id> running;  // a scan's instruction
};

/// A block may have up to `shared_bytes` of shared memory.
RowLayout lay_out_rows(Emitter& emitter, int shared_bytes);

/// The elements of shared memory through which a block adds up one row result.
inline int scratch_elements(int columns, int lanes) {
  return kLargestTeam / kWarp * columns * lanes;
}

}  // namespace fusile::cuda
