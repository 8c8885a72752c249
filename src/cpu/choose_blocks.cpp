// Chooses how a kernel with contractions is cut into blocks, and how those are divided among
// threads. A choice that depends only on sizes is a formula over them, so that it adds no guard.
#include <algorithm>

#include "cpu/packing.h"
#include "cpu/routine.h"
#include "cpu/schedules.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

using kernel::Contraction;
using kernel::Operand;

/// Vectors run along the columns, so a result with few columns is transposed. That is mostly
/// avoided if A is image windows that are gathered a row at a time, since they would have to be
/// transposed too.
void transpose_if_narrow(const kernel::Kernel& kernel, kernel::Tiles& tiles, sym::Oracle& oracle) {
  const Contraction& c = tiles.contractions[0];
  const auto is_divided = [&](Id id) {
    return !sym::stride_of(kernel.body[id].index, c.depth.var);
  };
  const bool are_windows = c.a.is_depth_major && c.b.matrix && tiles.rows.size() > 1 &&
                           std::ranges::any_of(needed(kernel.body, c.a.value), is_divided);
  if (are_windows && !oracle.prefers(sym::less(count(tiles.columns), tuning().short_axis))) return;
  if (tiles.holds_rows || tiles.rows.empty() || !c.folds.empty() || !c.cross_sums.empty() ||
      !oracle.prefers(sym::at_most(count(tiles.columns), tuning().few_columns)) ||
      !oracle.prefers(sym::at_most(kBand, count(tiles.rows)))) {
    return;
  }
  transpose(tiles);
}

/// A bound on the rows, or 0 if there are too many to multiply directly: their number if it is
/// constant, and otherwise the next power of two.
int few_rows(const Expr& rows, sym::Oracle& oracle) {
  if (!oracle.ask(sym::at_most(rows, tuning().direct_rows))) return 0;
  int bound = static_cast<int>(rows.constant().value_or(1));
  while (!oracle.ask(sym::at_most(rows, bound))) bound *= 2;
  return bound;
}

class Chooser {
 public:
  Chooser(const kernel::Kernel& kernel, kernel::Tiles tiles, sym::Oracle& oracle)
      : oracle_(oracle),
        blocks_{.tiles = std::move(tiles)},
        rows_(count(blocks_.tiles.rows)),
        columns_(count(blocks_.tiles.columns)) {
    for (const Contraction& c : blocks_.tiles.contractions) {
      if (const auto matrices = to_pack_once(kernel, blocks_.tiles, c, oracle))
        blocks_.packed_once[c.sum] = *matrices;
      if (const auto operands = find_quantised(kernel, blocks_.tiles, c))
        blocks_.quantised[c.sum] = *operands;
    }
  }

  ByBlocks run() && {
    cut_sides();
    blocks_.by_rows =
        blocks_.columns.item == columns_
            ? 1
            : is_less(weight_of_b() * tuning().column_preference, rows_ * tuning().row_preference);
    if (has_fixed_blocks_) {
      keep_packed(blocks_.tiles.contractions, rows_, blocks_.rows.block, columns_);
    } else {
      share_out();
    }
    return std::move(blocks_);
  }

 private:
  template <class Holds>
  bool any(Holds holds) const {
    return std::ranges::any_of(blocks_.tiles.contractions, holds);
  }

  Expr named(const Expr& e, const Expr& least) {
    if (e.is_constant()) return e;
    const sym::Symbol name = oracle_.define(e);
    oracle_.imply(sym::at_most(least, name));
    return name;
  }
  /// 1 if a < b, and otherwise 0, with no guard.
  Expr is_less(const Expr& a, const Expr& b) { return named(min(max(b - a, 0), 1), 0); }
  Expr select(const Expr& flag, const Expr& a, const Expr& b) {
    return named(flag * a + (1 - flag) * b, 1);
  }

  bool computes_rows() const {
    return any([](auto& c) { return !c.a.matrix; });
  }
  bool is_all_packed() const {
    return blocks_.packed_once.size() == blocks_.tiles.contractions.size();
  }

  /// Threads divide the rows if there are more rows than this. Every thread then packs B, which
  /// costs more than reading A, unless B is packed already. Other kernels divide rows too, so each
  /// thread also finds its part of A in its own cache, and leaves its part of the result there.
  Expr weight_of_b() const {
    if (!is_all_packed()) return 2 * columns_;
    const Expr depth = blocks_.tiles.contractions[0].terms;
    return min(columns_ * depth / (columns_ + depth), computes_rows() ? columns_ / 2 : columns_);
  }

  void cut_sides() {
    const bool computes_rows = this->computes_rows();
    const auto is_computed = [&](auto& c) {
      return !c.b.matrix && !blocks_.quantised.contains(c.sum);
    };
    const bool computes_columns = any(is_computed);
    int64_t panel = 0;
    for (const Contraction& c : blocks_.tiles.contractions)
      panel = std::max(panel, panel_columns(c.dtype));

    blocks_.rows = {kBand, computes_rows ? tuning().computed_rows : tuning().block_rows};
    if (is_all_packed()) blocks_.rows.item = kTileRows;
    blocks_.columns = {panel, tuning().block_columns};
    if (any([&](auto& c) { return is_computed(c) && can_multiply_directly(c); }))
      blocks_.direct_rows = few_rows(rows_, oracle_);
    if (computes_columns && blocks_.direct_rows == 0)
      blocks_.columns.block =
          any(is_computed_wide) ? tuning().wide_columns : tuning().computed_columns;
    if (computes_rows && !computes_columns) blocks_.columns.block = 2 * tuning().block_columns;
    for (const Contraction& c : blocks_.tiles.contractions) {
      fix_if_masked(c.a, blocks_.rows, !c.folds.empty());
      fix_if_masked(c.b, blocks_.columns, false);
    }
    if (any([](auto& c) { return !c.cross_sums.empty(); })) {
      const Expr most = has_fixed_blocks_ ? blocks_.rows.block : tuning().crossed_rows;
      blocks_.rows = {most, most};
      has_fixed_blocks_ = true;
    }
    // A block spans a whole side if cutting that side would recompute a nested contraction.
    if (blocks_.tiles.holds_rows || any([](auto& c) {
          return !c.a.nested.empty() || !c.folds.empty() || !c.cross_sums.empty();
        })) {
      blocks_.columns = {columns_, columns_};
    } else if (any([](auto& c) { return !c.b.nested.empty(); })) {
      blocks_.rows = {rows_, rows_};
    } else if (blocks_.tiles.contractions.size() == 1 && !computes_rows &&
               blocks_.tiles.contractions[0].b.matrix) {
      blocks_.finishes_tiles = true;
      blocks_.rows.block = ceil_div(rows_, kBand) * kBand;
      blocks_.columns.block = ceil_div(columns_, panel) * panel;
      inline_tile_if_frozen(blocks_.tiles.contractions[0], panel);
    }
    // The rows of a block's accumulators lie no further apart than they must.
    if (columns_.is_constant()) {
      blocks_.columns.block =
          min(blocks_.columns.block, blocks_.columns.items(columns_) * blocks_.columns.item);
    }
  }

  void inline_tile_if_frozen(const Contraction& c, int64_t panel) {
    const bool has_plain_floats = c.a.dtype == c.dtype && c.b.dtype == c.dtype && is_float(c.dtype);
    if (!has_plain_floats || !is_all_packed() || c.a.matrix->depth_stride != 1 ||
        blocks_.tiles.rows.size() != 1 || blocks_.tiles.columns.size() != 1) {
      return;
    }
    // The sizes of a packed B are constants.
    const int64_t depth = c.terms.constant_part(), lanes = host_vectors().bytes / bytes(c.dtype);
    if (depth > tuning().inline_depth || columns_ % lanes != 0 ||
        oracle_.prefers(sym::equal(rows_, 1))) {
      return;
    }
    blocks_.inlines_tile = true;
    blocks_.rows.block = 2 * tuning().block_rows;
    // Nothing prefetches the first block of B, so it is small unless many rows make up for that.
    const Expr vectors = min(rows_, tuning().inline_block_rows) * tuning().inline_vectors_per_row;
    blocks_.columns.block = named(max(vectors * lanes / (depth * panel), 1), 1) * panel;
  }

  /// Fixes the block size of a masked or streamed operand. The depth steps that a block takes can
  /// depend on its position, so its position must not depend on the number of threads.
  void fix_if_masked(const Operand& operand, ByBlocks::Cut& cut, bool is_streamed) {
    if (operand.mask.is_empty() && !is_streamed) return;
    cut.item = cut.block =
        operand.mask.bounds.size() > 1 ? tuning().banded_side : tuning().streamed_side;
    has_fixed_blocks_ = true;
  }

  /// Keeps a packed copy of each B that is small enough, if `rows` exceeds `few`. Returns 1 if all
  /// are kept.
  Expr keep_packed(const std::vector<Contraction>& all, const Expr& rows, const Expr& few,
                   const Expr& columns) {
    Expr keeps_all = 1;
    for (const Contraction& c : all) {
      // The runs of a split sum differ in length, and have few rows.
      if (c.terms.varies()) return 0;
      keeps_all = keeps_all * keep_packed(c.a.nested, rows, few, c.terms);
      keep_packed(c.b.nested, columns, blocks_.columns.block, c.terms);
      if (blocks_.packed_once.contains(c.sum)) continue;
      Expr keeps = 0;
      if (c.b.matrix && blocks_.keeps_packed.size() < kMostPackedCopies) {
        const Expr bytes = packed_copy_bytes(c.a.dtype, c.b.dtype, columns, c.terms);
        keeps = is_less(0, min(tuning().packed_copy_bytes - bytes, rows - few));
      }
      if (keeps != 0) blocks_.keeps_packed[c.sum] = keeps;
      keeps_all = named(keeps_all * keeps, 0);
    }
    return keeps_all;
  }

  /// Sets the grain in which threads take work. A thread may take lines of another's items only if
  /// it then packs and computes nothing twice. Otherwise it may take only whole points of the
  /// batch.
  void share_out() {
    const auto is_read_in_place = [](const Contraction& c) {
      return c.a.matrix && c.a.matrix->depth_stride == 1 &&
             ir::bytes(c.a.dtype) * dot_instruction(c.a.dtype, c.b.dtype).terms ==
                 ir::bytes(c.dtype);
    };
    const Expr by_rows = blocks_.by_rows;
    const Expr few =
        blocks_.rows.item == rows_ ? rows_ : select(by_rows, tuning().kept_rows, rows_);
    const Expr keeps_b = keep_packed(blocks_.tiles.contractions, rows_, few, columns_);
    const bool reads_a = blocks_.direct_rows > 0 || !any(std::not_fn(is_read_in_place));
    const Expr down = blocks_.rows.items(rows_), across = blocks_.columns.items(columns_);
    blocks_.grain =
        select(by_rows, across * select(keeps_b, 1, down), down * (reads_a ? 1 : across));
    if (blocks_.finishes_tiles || blocks_.rows.item == rows_) return;
    // Tall blocks help only by packing B less often.
    Expr rows = select(keeps_b, tuning().kept_rows, blocks_.rows.block);
    if (blocks_.tiles.holds_rows)
      rows = min(rows, max(tuning().most_accumulators / columns_ / kBand, 1) * kBand);
    blocks_.rows.block = named(rows, kBand);
  }

  sym::Oracle& oracle_;
  ByBlocks blocks_;
  Expr rows_, columns_;
  /// Whether each item is a block, so that threads lose nothing by taking them one at a time.
  bool has_fixed_blocks_ = false;
};

}  // namespace

ByBlocks choose_blocks(const kernel::Kernel& kernel, kernel::Tiles tiles, sym::Oracle& oracle) {
  transpose_if_narrow(kernel, tiles, oracle);
  return Chooser(kernel, std::move(tiles), oracle).run();
}

}  // namespace fusile::cpu
