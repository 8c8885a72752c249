// What a kernel does about memory when its data cannot stay in the caches: it prefetches, and
// writes around the caches, which saves reading the lines that it overwrites.
#pragma once

#include <set>

#include "kernel/kernel.h"
#include "sym/oracle.h"

namespace fusile::cpu {

bool outgrows_the_caches(const kernel::Kernel& kernel, sym::Oracle& oracle);

/// The buffers that are stored to, and never read or combined with.
std::set<int> write_only_buffers(const kernel::Kernel& kernel);

}  // namespace fusile::cpu
