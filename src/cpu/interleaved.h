// Rows that are interleaved in memory, as the groups of a channels-last image are: a short run of
// one row, then a run of the next. They are reduced as columns, and each group is combined after.
#pragma once

#include "kernel/kernel.h"
#include "sym/oracle.h"

namespace fusile::cpu {

/// If the kernel's rows are interleaved, merges the stages' last axis into the last outer one, and
/// returns how many neighbouring columns then make one row. Otherwise returns 1.
sym::Expr merge_interleaved_rows(kernel::Kernel& kernel, sym::Oracle& oracle);

}  // namespace fusile::cpu
