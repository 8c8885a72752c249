// From a group of tasks to a kernel.
#pragma once

#include "fusion/fuse.h"
#include "kernel/kernel.h"

namespace fusile::kernel {

struct Lowered {
  /// A buffer's id is the node that owns its memory.
  Kernel kernel;
  std::vector<int> origins;
  Expr bytes;
};

Lowered lower(const fusion::Fused& fused, const fusion::Group& group, sym::Oracle& oracle);

}  // namespace fusile::kernel
