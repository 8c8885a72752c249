// Questions about a kernel that both targets ask.
#pragma once

#include <set>

#include "kernel/kernel.h"
#include "sym/facts.h"

namespace fusile::kernel {

/// The values that it uses: its arguments, and the Bound instructions in its offset and conditions.
std::vector<Id> operands(const Instr& instr);
std::vector<Id> operands(const Effect& effect);

/// The instructions that the effects need, operands first. Those for which `is_given` is true are
/// included, but their operands are not followed.
std::vector<Id> needed(const Body& body, std::span<const Effect> effects,
                       const std::function<bool(Id)>& is_given = nullptr);

/// The same for one value.
std::vector<Id> needed(const Body& body, Id value,
                       const std::function<bool(Id)>& is_given = nullptr);

/// The same, without looking into contractions and folds.
std::vector<Id> needed_outside_depths(const Body& body, std::span<const Effect> effects);

/// Which loop variables each instruction depends on. The body may grow between queries. A Row
/// depends on every outer axis, and a Contract or a Fold does not depend on its depth.
class Dependence {
 public:
  explicit Dependence(const Kernel& kernel) : kernel_(kernel) {}
  const std::set<sym::Symbol>& of(Id id);
  bool on(Id id, sym::Symbol var) { return of(id).contains(var); }
  /// Also through the Bound instructions that `index` uses.
  bool on(const Expr& index, sym::Symbol var);
  /// How far `offset` moves for a step of `var`: 0 if it is invariant, 1 if contiguous, and
  /// nothing if it has to be gathered.
  std::optional<Expr> stride(const Expr& offset, sym::Symbol var);

 private:
  const Kernel& kernel_;
  std::vector<std::set<sym::Symbol>> sets_;
};

/// The effects of all of its stages and cross sums.
std::vector<Effect> all_effects(const Kernel& kernel);
/// Every axis of the kernel once, including its depths and its chunk number.
std::vector<Axis> all_axes(const Kernel& kernel);

/// `sizes`, with the range of each of the kernel's loop variables.
sym::Facts facts_of(const Kernel& kernel, const sym::Facts& sizes);

/// The number of points.
Expr count(std::span<const Axis> axes);
/// The row-major index of the current point.
Expr flat_index(std::span<const Axis> axes);

/// Roughly, in vector instructions.
int cost(const Instr& instr);

/// A plain map whose operands disagree on the fastest axis. `values` are best computed with lanes
/// along outer[axis], then transposed; the rest of the kernel has lanes along the last axis.
struct Transposes {
  size_t axis;
  std::vector<Id> values;
};
std::optional<Transposes> find_transposes(const Kernel& kernel);

}  // namespace fusile::kernel
