// A contraction is inlined like any other value, provided that its task can be cut into tiles.
#pragma once

#include "fusion/task.h"

namespace fusile::fusion {

/// A task's loops, sorted into the rows and columns of its contractions. The other loops are the
/// batch.
struct Sides {
  Loops rows;
  Loops columns;  // the side that has the task's fastest loop
  int contractions = 0;
  Expr depth;     // summed over the contractions
  int words = 0;  // 32-bit words in one accumulator of each contraction, added up
  bool has_frozen_operand = false;
  /// Whether the contraction is streamed, and whether its softmaxes are the columns.
  bool streams = false, streams_columns = false;
  /// The estimated length of the shortest side that covers only a slice of a contraction's full
  /// side.
  std::optional<double> shortest_slice;
};

/// Nothing if the task cannot be tiled: if a loop mixes rows with columns or would recompute a
/// contraction, if its contractions disagree, if a streamed one is not alone, or if it runs fastest
/// along their batch.
std::optional<Sides> sides_of(const ir::Graph& graph, const Tasks& tasks, const Task& task,
                              const sym::Oracle& oracle);

/// Whether every one of `part` is among `loops`.
bool includes(const Loops& loops, const Loops& part);

}  // namespace fusile::fusion
