// Writes the code that leaves a block of a contraction's sums in scratch.
#pragma once

#include "cpu/depth_order.h"
#include "cpu/schedules.h"
#include "cpu/sweep.h"

namespace fusile::cpu {

class ContractionWriter {
 public:
  /// It must be the first to take scratch.
  ContractionWriter(Function& function, const ByBlocks& schedule);

  /// Operands that are not in memory are computed into tiles, a slice of the depth at a time, and a
  /// routine multiplies. `results` learns the loads of the present point's sum and folds.
  void multiply(const kernel::Contraction& contraction, const Span& rows, const Span& columns,
                kernel::Rewriter& results);
  /// For at most `most_rows`, with columns that are computed in registers. Returns that load.
  Id decode(const kernel::Contraction& contraction, const Span& rows, const Span& columns,
            int most_rows);
  /// In contraction_quantised.cpp. Returns that load too.
  Id multiply_quantised(const kernel::Contraction& contraction, const Span& rows,
                        const Span& columns, const QuantisedOperands& operands);

  /// These come before and after the blocks of a run. `multiply` adds to the sums.
  void clear_cross_sums(const kernel::Contraction& contraction);
  void store_cross_sums(const kernel::Contraction& contraction);

  /// For operands that both are in memory: the arguments that `matmul::multiply` starts with.
  std::string call_arguments(const kernel::Contraction& contraction, const Span& rows,
                             const Span& columns);

 private:
  /// Scratch, in rows that are `pitch` apart.
  struct Tile {
    int slot;
    Expr pitch;
  };
  /// Some of a contraction's terms, as places in an order.
  struct Slice {
    const kernel::Contraction& contraction;
    const DepthOrder& order;
    Expr begin, end, most;

    Span loops() const;
  };

  Tile add_tile(ir::DType dtype, const Expr& rows, const Expr& columns);
  Id load(const Tile& tile, const Span& rows, const Span& columns);
  /// A value at one of the terms of the order's present point.
  Id at_term(Id value, const Slice& slice, int phase, const sym::Substitution& others = nullptr);
  /// A tile for each value, all in one sweep.
  std::map<Id, Tile> fill(const std::vector<Id>& values, bool is_deep, const Span& span,
                          const Slice& slice);
  /// Opens the loop over the slices of a contraction that are not masked.
  Slice open_slices(const kernel::Contraction& contraction, const DepthOrder& order,
                    const Span& rows, const Span& columns);
  /// `results` learns the loads of an operand's nested sums.
  void multiply_nested(const kernel::Operand& operand, const Span& span, const Slice& slice,
                       kernel::Rewriter& results);

  // In contraction_streamed.cpp.
  /// The slice as one more axis of a row, and the position along the depth at its present point.
  std::pair<Axis, Expr> as_row(const Slice& slice);
  /// A multiple of `unit` after which the slice is masked, or its end. Skips one that all is.
  Expr unmasked_end(Id test, const Span& span, const Slice& slice, const Expr& unit);
  /// Sets the sums and the folds to those of no terms. Returns where each fold is kept.
  std::vector<int> clear(const kernel::Contraction& contraction, const Tile& sums,
                         const Span& rows);
  /// Fills the first operand's tile and updates the folds, and scales the sums to their maximum.
  std::string stream(const Span& rows, const Span& columns, const Slice& slice, const Tile& sums,
                     const std::vector<int>& folds);

  // In contraction_crossed.cpp.
  struct Crossed {
    Tile sums, factor;
  };
  void fill_cross_factors(const kernel::Contraction& contraction, const Span& rows);
  /// Fills the first operand's tile, and adds the slice to the cross sums.
  std::string cross(const Span& rows, const Slice& slice);

  // In contraction_quantised.cpp.
  /// Stores a float32 that is the same along the depth for each row, and returns where.
  std::string for_each_row(Id value, const kernel::Contraction& contraction, const Span& rows);

  /// These give the initialiser of a `matmul::Matrix`.
  std::string as_matrix(const Tile& tile, bool is_deep);
  std::string operand(const kernel::Operand& operand, const Span& span, const Slice& slice);
  std::string in_place(const kernel::Matrix& matrix, const Span& span, const Expr& first_term);
  /// And this that of a `matmul::PackedCopy`.
  std::string packed_copy(const kernel::Contraction& contraction, const Span& columns,
                          const Expr& first_term);
  std::string routine(ir::DType a, ir::DType b);
  std::string shared_routine(const std::string& source);
  std::string routine_scratch();

  Function& f_;
  const std::map<Id, Expr>& keeps_packed_;
  const std::map<Id, FrozenMatrices>& packed_once_;
  int copied_sources_;  // the slot of each packed copy's `source`
  size_t copies_ = 0;
  std::optional<int> routine_scratch_;
  std::vector<Crossed> crossed_;
};

}  // namespace fusile::cpu
