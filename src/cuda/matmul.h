// Kernels with a matrix product.
#pragma once

#include "cuda/executable.h"

namespace fusile::cuda {

/// On Hopper's tensor cores where the GPU and the operands allow, and otherwise in plain tiles.
Code schedule_matmul(kernel::Kernel kernel, sym::Oracle& oracle, const Gpu& gpu);

}  // namespace fusile::cuda
