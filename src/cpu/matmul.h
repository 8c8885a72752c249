// The schedule for a matrix product: the prelude's routine multiplies, and calls back the epilogue.
#pragma once

#include "cpu/executable.h"

namespace fusile::cpu {

Code generate_matmul(kernel::Kernel& kernel, sym::Oracle& oracle);

}  // namespace fusile::cpu
