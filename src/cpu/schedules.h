// How a kernel's loops are arranged on the CPU. Each schedule picks the axis that lanes run along.
#pragma once

#include "cpu/function.h"

namespace fusile::cpu {

/// Lanes run along the last axis of each stage; a work item is a row, or a chunk of rows.
void schedule_rows(Function& function);

/// Lanes run along the last outer axis; a work item is a block of it. This is also the plain map.
/// Each `group` of neighbouring columns has one row result between them.
void schedule_columns(Function& function, const Expr& group);

/// A work item is a tile. Lanes run along one of its sides, and then along the other.
void schedule_tiles(Function& function, const kernel::Transposes& transposes);

/// A column up to this long is summed in order.
inline constexpr int64_t kShortColumn = 128;

}  // namespace fusile::cpu
