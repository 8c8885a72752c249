// Writes the code that computes a block of a contraction's accumulators in scratch.
#pragma once

#include "cpu/depth_order.h"
#include "cpu/schedules.h"
#include "cpu/sweep.h"

namespace fusile::cpu {

class ContractionWriter {
 public:
  /// Must be constructed before anything else allocates scratch.
  ContractionWriter(Function& function, const ByBlocks& schedule);

  /// Operands that are not in memory are computed into tiles, a slice of the depth at a time, and a
  /// routine multiplies. `results` is set to rewrite the contraction and its folds to loads of
  /// their values at the current point.
  void multiply(const kernel::Contraction& contraction, const Span& rows, const Span& columns,
                kernel::Rewriter& results);
  /// For at most `most_rows` rows, with B computed in registers. Returns the load of the current
  /// point's accumulator.
  Id multiply_directly(const kernel::Contraction& contraction, const Span& rows,
                       const Span& columns, int most_rows);
  /// In contraction_quantised.cpp. Returns the load of the current point's accumulator.
  Id multiply_quantised(const kernel::Contraction& contraction, const Span& rows,
                        const Span& columns, const QuantisedOperands& operands);

  /// These come before and after the blocks of a run. `multiply` adds to the cross sums'
  /// accumulators.
  void clear_cross_sums(const kernel::Contraction& contraction);
  void store_cross_sums(const kernel::Contraction& contraction);

  /// Defines `product`, a `matmul::Product` whose operands are both in memory.
  void define_product(const kernel::Contraction& contraction, const Span& rows,
                      const Span& columns);
  /// The names of the shared routine for these types, and of its scratch.
  std::string routine(ir::DType a, ir::DType b);
  std::string routine_scratch();

 private:
  /// Scratch, in rows that are `pitch` apart.
  struct Tile {
    int slot;
    Expr pitch;
  };
  /// A range of a contraction's terms, given as places in a DepthOrder.
  struct Slice {
    const kernel::Contraction& contraction;
    const DepthOrder& order;
    Expr begin, end, most;

    Span loops() const;
  };

  Tile add_tile(ir::DType dtype, const Expr& rows, const Expr& columns);
  Id load(const Tile& tile, const Span& rows, const Span& columns);
  /// `value` at term `phase` of the order's current point.
  Id at_term(Id value, const Slice& slice, int phase, const sym::Substitution& others = nullptr);
  /// A tile for each value, all in one sweep.
  std::map<Id, Tile> fill(const std::vector<Id>& values, bool is_depth_major, const Span& span,
                          const Slice& slice);
  /// Opens the loop over the slices of a contraction that are not masked.
  Slice open_slices(const kernel::Contraction& contraction, const DepthOrder& order,
                    const Span& rows, const Span& columns);
  /// Computes an operand's nested contractions, and sets `results` to rewrite them to loads.
  void multiply_nested(const kernel::Operand& operand, const Span& span, const Slice& slice,
                       kernel::Rewriter& results);

  // In contraction_streamed.cpp.
  /// A new axis over the slice's terms, and the depth position at its current point.
  std::pair<Axis, Expr> as_row(const Slice& slice);
  /// Trims the slice's masked tail, in multiples of `unit`, and returns the new end. The generated
  /// code skips a slice that is fully masked.
  Expr unmasked_end(Id test, const Span& span, const Slice& slice, const Expr& unit);
  /// Initialises the accumulators and the folds to their identities. Returns each fold's scratch
  /// slot.
  std::vector<int> clear(const kernel::Contraction& contraction, const Tile& sums,
                         const Span& rows);
  /// Fills the first operand's tile, updates the folds, and rescales the accumulators to the new
  /// maximum.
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
  /// Stores, for each row, a float32 that is invariant along the depth, and returns their address.
  std::string for_each_row(Id value, const kernel::Contraction& contraction, const Span& rows);

  /// These give the initialiser of a `matmul::Matrix`.
  std::string as_matrix(const Tile& tile, bool is_depth_major);
  std::string operand(const kernel::Operand& operand, const Span& span, const Slice& slice);
  std::string in_place(const kernel::Matrix& matrix, const Span& span, const Expr& first_term);
  /// The initialiser of a `matmul::PackedCopy`.
  std::string packed_copy(const kernel::Contraction& contraction, const Span& columns,
                          const Expr& first_term);
  std::string shared_routine(const std::string& source);

  Function& f_;
  const std::map<Id, Expr>& keeps_packed_;
  const std::map<Id, FrozenMatrices>& packed_once_;
  int copied_sources_;  // the slot of each packed copy's `source`
  size_t copies_ = 0;
  std::optional<int> routine_scratch_;
  std::vector<Crossed> crossed_;
};

}  // namespace fusile::cpu
