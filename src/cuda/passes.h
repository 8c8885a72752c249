// Writes the loops in which a block multiplies slices of operands from shared memory.
#pragma once

#include "cuda/mma_tiling.h"
#include "cuda/tile_grid.h"

namespace fusile::cuda {

/// The contractions of one tile. Their accumulators are left in registers.
class PassWriter {
 public:
  /// Writes all of the passes. Every thread of the block must reach this code.
  PassWriter(Emitter& emitter, const std::vector<Pass>& passes, kernel::Side rows,
             kernel::Side columns, Tile tile, int warps);

  /// Calls `finish` on a few of a lane's accumulators at a time, with their places in the tile. At
  /// each of their points, every contraction is rewritten to its accumulator.
  void for_each_part(const std::function<void(std::vector<Accumulator>&)>& finish);

  /// The value of a Fold for a row of the tile.
  Id fold(Id id, const Expr& row) { return e_.load(folds_.at(id), row, {}); }

 private:
  /// One of a pass's slices, with the part of the operand's side that it takes.
  struct Source {
    const Slice& slice;
    const kernel::Side& side;
    Expr first;
    int slot;
  };
  /// One iteration of a pass's loop.
  struct Step {
    const Pass& pass;
    kernel::Axis depth;  // its extent is the number of terms
    Expr start, stage;
  };

  void write_pass(const Pass& pass);
  void fill(const Source& source, const Step& step);
  void copy(const Source& source, const Step& step);
  void compute_runs(const Source& source, const Step& step);
  /// Opens a loop over a thread's runs of 16 bytes. Returns the points of a run, with their places
  /// in the slice.
  std::vector<Accumulator> open_runs(const Source& source, const Step& step, Id value);
  void compute_nested(const Source& source, const Step& step);
  Access put(const Source& source, const Step& step, Point& point, const Expr& i, const Expr& k);
  std::string name(const Source& source, const Pass& pass, const Expr& stage);

  // In passes_streamed.cpp.
  /// The range [first, end) of a pass's steps that are not masked.
  std::pair<Expr, Expr> unmasked_steps(const Pass& pass, const Expr& terms);
  void skip_if_masked(const Source& source, const Step& step);
  void start_folds(const Pass& pass);
  void stream(const Source& source, const Step& step);

  Emitter& e_;
  kernel::Side rows_, columns_;
  Tile tile_;
  int warps_;
  WarpTile part_;
  Expr part_row_, part_column_;     // in the tile
  std::map<Id, int> folds_;         // their slots in shared memory
  int factors_ = 0;                 // the slot of each row's rescaling factor
  std::map<Id, std::string> sums_;  // the accumulator arrays, by contraction
};

}  // namespace fusile::cuda
