// A product of float16 or bfloat16 on Hopper's tensor cores. See prelude/hopper_matmul.cuh.
#pragma once

#include "cuda/emitter.h"
#include "kernel/product.h"

namespace fusile::cuda {

/// Nothing, and nothing written, if the GPU, the type or an operand's layout does not allow it.
std::optional<Code> schedule_hopper(Emitter& emitter, const kernel::ProductShape& shape,
                                    const Gpu& gpu);

}  // namespace fusile::cuda
