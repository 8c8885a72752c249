// Contractions whose B is frozen and quantised, for prelude/matmul_quantised.h.
#pragma once

#include "kernel/quantised.h"
#include "kernel/tiles.h"
#include "runtime/target.h"

namespace fusile::cpu {

struct QuantisedOperands {
  kernel::Quantised b;
  int64_t group;  // terms that share a scale and a zero point of B
  /// Set if A is to be multiplied as bytes. Its scale and zero point are invariant along the depth.
  std::optional<kernel::Quantised> a;
};

/// Nothing unless the routine can take them.
std::optional<QuantisedOperands> find_quantised(const kernel::Kernel& kernel,
                                                const kernel::Tiles& tiles,
                                                const kernel::Contraction& contraction);

/// The codes, the scales and the zero points of a `matmul::QuantisedMatrix`.
std::array<runtime::Packing, 3> pack_quantised(const kernel::Kernel& kernel,
                                               const kernel::Side& columns,
                                               const kernel::Contraction& contraction,
                                               const QuantisedOperands& operands,
                                               sym::Oracle& oracle);

/// See Code::routines.
std::string quantised_routine_source(const kernel::Body& body,
                                     const kernel::Contraction& contraction,
                                     const QuantisedOperands& operands);

}  // namespace fusile::cpu
