#pragma once

#include "kernel/kernel.h"
#include "sym/facts.h"

namespace fusile::kernel {

/// Merges neighbouring axes wherever every access allows, drops what is unused, and numbers loops,
/// instructions and buffers in the order of their use, so that equal kernels have equal text.
Kernel normalise(Kernel kernel, const sym::Facts& sizes);

}  // namespace fusile::kernel
