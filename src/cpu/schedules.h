// How a kernel's loops are arranged on the CPU. A schedule is plain data: `choose_schedule` makes
// one, and `write` gives its source. Each kind picks the axis that lanes run along.
#pragma once

#include <variant>

#include "cpu/function.h"
#include "cpu/packing.h"
#include "cpu/quantised.h"

namespace fusile::cpu {

/// Lanes run along the last axis of each stage; a work item is a row, or a chunk of rows.
struct ByRows {};

/// Lanes run along the last outer axis; a work item is a block of it. This is also the plain map.
struct ByColumns {
  Expr group;  // so many neighbouring columns have one row result between them
  /// For a permutation of short rows: the outer axis along which they are read. A work item is then
  /// a tile of rows, and the next item is the same tile one step along this axis.
  std::optional<size_t> read_along{};
};

/// For a reduction over overlapping windows, such as a depthwise filter's. Lanes run along the last
/// outer axis, the channels. A work item is a few neighbouring pixels along the axis before it.
struct ByWindows {
  int side_by_side;
};

/// A work item is a tile. Lanes run along one of its sides, and then along the other.
struct Transposing {
  kernel::Transposes transposes;
};

/// For a kernel with contractions. A thread joins its work items into blocks, and holds the sums
/// of one block at a time.
struct ByBlocks {
  struct Cut {
    Expr item, block;  // the latter is a multiple of the former

    Expr items(const Expr& extent) const { return extent == item ? 1 : ceil_div(extent, item); }
  };
  kernel::Tiles tiles;
  Cut rows, columns;
  /// 1 if items are numbered across the result, and 0 if down it.
  Expr by_rows;
  /// For the contractions, by sum, whose B a thread may pack once for all its blocks: 1 if it does.
  std::map<Id, Expr> keeps_packed;
  /// Those whose B is frozen, and is packed before the first launch.
  std::map<Id, FrozenMatrices> packed_once;
  /// And those whose frozen B is packed as its integer codes.
  std::map<Id, QuantisedOperands> quantised;
  /// See Code::grain.
  Expr grain;
  /// If not 0, there are no more rows than this, and computed columns are never stored.
  int direct_rows = 0;
  /// Whether the routine calls the epilogue on each register tile, so that no sums are held.
  bool finishes_tiles = false;
  /// Whether the kernel has the register tile itself, if its epilogue allows: see matmul_inline.h.
  bool inlines_tile = false;
};

struct Schedule {
  std::variant<ByRows, ByColumns, ByWindows, Transposing, ByBlocks> loops;
  bool is_large = false;  // see Function
};

/// Whether the columns are computed from memory that runs along the depth, and so can be
/// multiplied straight from registers.
inline bool can_multiply_directly(const kernel::Contraction& c) {
  return !c.b.matrix && c.b.is_depth_major && c.b.nested.empty() && c.a.nested.empty() &&
         c.folds.empty() && c.cross_sums.empty();
}

/// Whether the columns are computed side by side, in the type that the register tile takes.
inline bool is_computed_wide(const kernel::Contraction& c) {
  return !c.b.matrix && !c.b.is_depth_major && c.b.nested.empty() && c.b.dtype == c.dtype;
}

std::optional<ByWindows> choose_windows(const kernel::Kernel& kernel, sym::Oracle& oracle);
ByBlocks choose_blocks(const kernel::Kernel& kernel, kernel::Tiles tiles, sym::Oracle& oracle);

/// It may rearrange the kernel, without changing what that computes.
Schedule choose_schedule(kernel::Kernel& kernel, sym::Oracle& oracle);

void write(Function& function, const ByRows& schedule);
void write(Function& function, const ByColumns& schedule);
void write(Function& function, const ByWindows& schedule);
void write(Function& function, const Transposing& schedule);
void write(Function& function, const ByBlocks& schedule);

/// The stages of one row, as ByRows has them, inside a loop over `rows`. If the length of a row
/// varies, `longest` must bound it.
void write_row(Function& function, std::vector<kernel::Stage> stages, std::span<const Axis> rows,
               const std::optional<Expr>& longest = {});

}  // namespace fusile::cpu
