// One thread's accesses to single elements, and how they join into vectors.
#pragma once

#include "cuda/alignment.h"

namespace fusile::cuda {

using kernel::Id;

/// Conditions that must all hold. Two are alike if they are bounds that differ by a constant.
using When = std::vector<sym::Cond>;

/// The `claims` that do not follow from an alike condition in `known`.
When unproved(When claims, const When& known);
/// Keeps only the strongest of each set of alike conditions. Nothing if two conditions contradict
/// each other.
std::optional<When> conjoin(const When& when);

struct Access {
  int slot;
  Expr offset;
  When when;
  std::vector<Id> values;  // the value stored, or all the loads merged into this one
  std::optional<ir::Op> combiner{};
  bool may_collide = false;  // with another thread's store
};

/// Merges loads of the same element, where the union of their conditions can be written as one
/// `When`.
std::vector<Access> merge_loads(std::vector<Access> loads, const sym::Facts& facts);

/// Runs of neighbouring elements, each as long as its alignment allows.
std::vector<std::vector<Access>> join_accesses(std::vector<Access> accesses,
                                               std::span<const kernel::Buffer> buffers,
                                               const Alignment& alignment);

/// The condition under which all elements of a vector are accessed. Nothing if it cannot hold.
std::optional<When> when_all(std::span<const Access> vector);
/// A condition that holds whenever any element is accessed.
When when_any(std::span<const Access> vector);

}  // namespace fusile::cuda
