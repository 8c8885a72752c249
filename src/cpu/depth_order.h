// The order in which a contraction goes through its depth when it computes an operand.
//
// An index such as k / 32, for the scale of a group, would have to be gathered lane by lane. So the
// depth is split into nested loops (digits) until no such division is left. If the last digit is
// short, as when it picks one half of a byte, it is interchanged with the one before: a run of
// bytes then gives a run of low halves and a run of high ones. A sum may take its terms in any
// order, so the other operand only has to use the same order.
#pragma once

#include "cpu/function.h"
#include "kernel/tiles.h"

namespace fusile::cpu {

class DepthOrder {
 public:
  DepthOrder(Function& function, const kernel::Contraction& contraction);
  /// The natural order.
  DepthOrder(Function& function, const Axis& depth)
      : loops{depth}, f_(function), depth_(depth.var) {}

  /// Each of their points stands for `phases` terms.
  kernel::Side loops;
  int phases = 1;
  /// A number of terms that divides the depth and covers whole runs of the last loop, or 1 if there
  /// is none.
  Expr group = 1;

  /// The position along the depth of term `phase` of the current point.
  Expr position(int phase) const { return flat_index(loops) * phases + phase; }
  /// That term's place in this order.
  Expr place(int phase) const;

 private:
  Expr in_digits(const Expr& index) const;
  bool split_once(std::span<const Expr> indices);
  bool split(size_t loop, const Expr& low);
  bool is_multiple(const Expr& number, const Expr& factor) const;

  Function& f_;
  sym::Symbol depth_;
};

}  // namespace fusile::cpu
