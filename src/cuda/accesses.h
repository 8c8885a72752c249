// One thread's accesses to single elements, and how they join into vectors.
#pragma once

#include "cuda/alignment.h"

namespace fusile::cuda {

using kernel::Id;

/// Conditions that must all hold. Two are alike if they are bounds that differ by a constant.
using When = std::vector<sym::Cond>;

/// Those of `claims` that do not follow from one of `known` that is alike.
When unproved(When claims, const When& known);
/// Keeps the strongest of those that are alike. Nothing if two of them exclude each other.
std::optional<When> conjoin(const When& when);

struct Access {
  int slot;
  Expr offset;
  When when;
  std::vector<Id> values;  // the one that is stored, or all that the load stands for
  std::optional<ir::Op> combiner{};
  bool may_collide = false;  // with another thread's store
};

/// Loads of one element become one load, wherever one list of conditions can say when.
std::vector<Access> merge_loads(std::vector<Access> loads, const sym::Facts& facts);

/// Runs of neighbouring elements, each as long as its alignment allows.
std::vector<std::vector<Access>> join_accesses(std::vector<Access> accesses,
                                               std::span<const kernel::Buffer> buffers,
                                               const Alignment& alignment);

/// When every element of a vector is accessed, if ever.
std::optional<When> when_all(std::span<const Access> vector);
/// Something that holds whenever any of them is.
When when_any(std::span<const Access> vector);

}  // namespace fusile::cuda
