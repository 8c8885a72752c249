// Writes out loops that are too short to fill a vector, so that lanes can run along a longer one.
#pragma once

#include "kernel/kernel.h"
#include "sym/facts.h"

namespace fusile::kernel {

/// Makes a kernel whose stages have constant extents into a plain map. It has no chunks.
void unroll_stages(Kernel& kernel, const sym::Facts& sizes);

/// Removes the last of `axes`, which has a constant extent, by repeating the stage's effects.
void unroll_last_axis(Kernel& kernel, std::vector<Axis>& axes, Stage& stage,
                      const sym::Facts& sizes);

/// Removes the last outer axis, which has a constant extent, by giving each of its points row
/// results of its own. Memory then runs along the stages' axes. The kernel has no chunks.
void unroll_columns(Kernel& kernel, const sym::Facts& sizes);

}  // namespace fusile::kernel
