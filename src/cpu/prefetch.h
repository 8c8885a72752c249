// Software prefetching in a kernel's innermost loop.
#pragma once

#include <set>

#include "cpu/emitter.h"

namespace fusile::cpu {

/// Loads of the buffers in `slots` also fetch what they will need after `steps` more of `var`.
struct PrefetchPlan {
  sym::Symbol var{};
  sym::Expr steps{};
  std::set<int> slots{};
  bool is_scattered = false;  // in short runs, which the processor does not fetch early by itself
};

/// The buffers that these effects load from at offsets that move with `var`.
std::set<int> buffers_read_along(const kernel::Kernel& kernel,
                                 std::span<const kernel::Effect> effects, sym::Symbol var);

/// Writes the prefetches for one step of the loop over `var`, if they pay.
void prefetch(const Emitter& block, std::span<const Effect> effects, sym::Symbol var,
              const PrefetchPlan& ahead);

/// Where the loads of rows that an index tensor picks will be a few indices from now, which the
/// processor cannot foresee. An index is not checked first, since a prefetch never faults.
std::vector<std::string> rows_gathered_later(const Emitter& block, std::span<const Effect> effects,
                                             sym::Symbol var);

}  // namespace fusile::cpu
