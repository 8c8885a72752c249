// Which powers of two divide sizes and offsets, as far as the plan's guards say.
#pragma once

#include "kernel/kernel.h"
#include "sym/oracle.h"

namespace fusile::cuda {

using sym::Expr;

/// The widest access to memory.
inline constexpr int kVectorBytes = 16;
/// The smallest transfer between caches.
inline constexpr int kSectorBytes = 32;

/// The terms of an index, grouped by their varying factors. The invariant part has `varying` equal
/// to 1.
struct Part {
  Expr varying, coefficient;
};
std::vector<Part> parts_of(const Expr& index);

inline Expr without_constant(const Expr& e) { return e - e.constant_part(); }

/// All factors are powers of two, up to kVectorBytes.
class Alignment {
 public:
  explicit Alignment(sym::Oracle& oracle) : oracle_(oracle) {}

  /// Whether `factor` divides every value of `index`. It may cost guards.
  bool ask(const Expr& index, int factor);
  /// Whether `count` elements from `offset` on are aligned as one vector. It may cost guards.
  bool ask(const kernel::Buffer& buffer, const Expr& offset, int count);

  /// The largest factor or count for which the `ask` above is known to be true without a new guard.
  int known(const Expr& index) const;
  int known(const kernel::Buffer& buffer, const Expr& offset) const;

  /// `index / factor`, which must be known to leave no remainder. Equal sizes give equal forms.
  static Expr quotient(const Expr& index, int factor);

  /// The same condition with any known factor divided out, so that the lanes of a vector that lies
  /// on one side of a bound all test the same thing.
  sym::Cond tighten(const sym::Cond& cond) const;

 private:
  int known_of_size(const Expr& size) const;
  int answered(const Expr& size) const;

  sym::Oracle& oracle_;
  std::vector<std::pair<Expr, int>> answers_;
};

}  // namespace fusile::cuda
