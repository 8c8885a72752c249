// Online softmax: the sum of exp(x - max(x)) can be computed in the same pass as the maximum. A
// thread subtracts its running maximum, and rescales its sum whenever that grows.
#pragma once

#include <map>

#include "kernel/kernel.h"

namespace fusile::cuda {

/// The Row instruction of each such sum's maximum, by the slot of the sum.
using OnlineSums = std::map<int, kernel::Id>;

/// Moves each such sum to the end of its maximum's stage. A stage may be left with no effects.
OnlineSums take_sums_online(const kernel::Body& body, std::vector<kernel::Stage>& stages);

}  // namespace fusile::cuda
