// How axes are cut into units: the neighbouring points that one thread takes together.
#pragma once

#include "cuda/emitter.h"

namespace fusile::cuda {

struct Tiling {
  std::vector<kernel::Axis> axes;
  /// By axis: a unit's extent along it, and the number of units along it.
  std::vector<int> lanes;
  std::vector<Expr> counts;
  /// The last axis is cut into this many equal parts, and a unit takes the same lanes of each.
  int parts = 1;
  /// For rows that can start anywhere in a vector: the offset of a row's start. Units are then
  /// aligned in memory, so a row's first and last units may extend outside it.
  std::optional<Expr> origin;
  /// Per unit: the bytes read from memory rather than from a cache, and the instruction cost.
  int bytes_read = 0, cost = 0;

  int points() const;
  Expr units() const { return sym::product(counts); }
  /// How many units a thread should take at once to have `bytes` in flight.
  int units_for(int bytes) const;
  /// The points of a unit, in row-major order, each added to `outer`.
  std::vector<Position> locate(Emitter& emitter, const Expr& unit, const Position& outer) const;
};

struct TilingOptions {
  int most_lanes = kVectorBytes;
  bool may_shift = false;  // see Tiling::origin
  bool may_cut = false;    // see Tiling::parts
};

/// Units as wide as the accesses of `effects` allow, under guards on their alignment.
Tiling tile(Emitter& emitter, std::vector<kernel::Axis> axes,
            const std::vector<kernel::Effect>& effects, TilingOptions options);

}  // namespace fusile::cuda
