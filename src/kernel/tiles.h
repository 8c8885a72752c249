// A kernel with contractions, as both targets cut it into tiles.
//
//   for each point of `batch`, and each tile of `rows` by `columns`:
//     for each contraction, and each slice of its depth:
//       fill a tile of each operand, computing its nested contractions first
//       multiply the two, and add to the contraction's accumulators
//     run the kernel's stages on the accumulators (the epilogue)
#pragma once

#include "kernel/masks.h"
#include "sym/oracle.h"

namespace fusile::kernel {

/// Axes that are flattened, in row-major order, into one side of the tiled result. An empty side
/// has one point.
using Side = std::vector<Axis>;

/// An operand that is a strided matrix, and so can be read in place. The element at point `i` of
/// its side and step `k` of the depth is at `start + i * stride + k * depth_stride`. Only `start`
/// varies, with the batch.
struct Matrix {
  int buffer;
  Expr start, stride, depth_stride;
  /// The Bound instructions that `start` uses, if the whole matrix is gathered.
  std::vector<Id> indices{};
};

struct Contraction;

struct Operand {
  Id value;
  DType dtype;
  std::optional<Matrix> matrix;     // or else it has to be computed
  std::vector<Contraction> nested;  // with this operand's side as rows, and its depth as columns
  /// Whether its loads are mostly contiguous along the depth (K-major), rather than along its side.
  bool is_depth_major = true;
  /// Found only for operands with nested contractions. A bound uses an axis of the side only if
  /// that is the side's one axis.
  Mask mask{};
};

struct Contraction {
  Id sum;
  DType dtype;   // of the sum
  Operand a, b;  // along the rows, and along the columns
  Axis depth;
  Expr terms;  // at most the depth's extent; it may vary with the batch
  bool tf32;
  /// For a streamed contraction: the Fold instructions along its depth, each with one value per
  /// row. The first is the maximum that `a` subtracts inside its exponential.
  std::vector<Id> folds{};
  /// If there are any, `a` is computed, and they share its nested contractions and its mask.
  std::vector<CrossSum> cross_sums{};
};

struct Tiles {
  std::vector<Axis> batch;
  Side rows, columns;
  std::vector<Contraction> contractions;
  /// Whether the columns are the axes of stages, so that a tile has to span them. If not, the
  /// kernel has one stage, with no axes.
  bool holds_rows = false;

  /// All of the contractions, each after those that are nested in it.
  std::vector<const Contraction*> all() const;
};

/// Exchanges the rows and the columns.
void transpose(Tiles& tiles);

/// Whether a Fold must be rescaled when the running maximum changes, as the contraction's
/// accumulators are.
bool is_rescaled(const Body& body, const Contraction& contraction, Id fold);

/// Nothing for a kernel without contractions. It may add instructions for masks.
std::optional<Tiles> find_tiles(Kernel& kernel, sym::Oracle& oracle, bool gathers_matrices = false);

}  // namespace fusile::kernel
