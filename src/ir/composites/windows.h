// Reductions in which each element of the result combines a window of the operand. Pooling, its
// gradients and resampling differ only in where the windows lie and in what they combine.
#pragma once

#include "ir/composites/tensor.h"

namespace fusile::ir {

/// The window along one axis, in terms of the result's position along it.
struct Span {
  int dim;
  Expr first, width;
  /// Positions from here on, and negative ones, are padding. Not given if there are none.
  std::optional<Expr> end{};
  Expr step = 1;
  /// If given, positions are clamped between 0 and this.
  std::optional<Expr> last{};
};

inline Expr clamp(const Expr& position, const Expr& last) {
  return sym::min(sym::max(position, 0), last);
}

class Windows {
 public:
  /// A position in the operand, with one entry for each span.
  using Tap = std::vector<Expr>;

  /// `shape` is that of the result. Along an axis with no span it is the operand's.
  Windows(Tensor x, Shape shape, std::vector<Span> spans);

  /// A small window is unrolled, with one tap per element. A larger one has a single tap, which
  /// runs along extra axes.
  const std::vector<Tap>& taps() const { return taps_; }
  bool is_unrolled() const { return extra_axes_.empty(); }

  // One value for each window, and for each position along the extra axes.

  Tensor read(const Tap& tap, const Operand& padding) const;
  /// The element at the tap or, in the padding, the nearest one.
  Tensor nearest(const Tap& tap) const;
  /// `value` where the tap is on the operand, and `padding` elsewhere.
  Tensor masked(const Tap& tap, Tensor value, const Operand& padding) const;
  /// int64.
  Tensor number(const Expr& value) const { return positions(*x_.b, shape_, value); }

  /// Combines one value for each tap. The extra axes stay, with extent 1.
  Tensor fold(Op combiner, const std::vector<Tensor>& values) const;

 private:
  Tensor x_;
  Shape shape_;  // with the extra axes
  std::vector<Span> spans_;
  std::vector<int> extra_axes_;
  std::vector<Tap> taps_;
};

}  // namespace fusile::ir
