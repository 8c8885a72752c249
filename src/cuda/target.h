#pragma once

#include "cuda/context.h"
#include "runtime/target.h"

namespace fusile::cuda {

/// Its executables load on that GPU.
const runtime::Target& target(const GpuContext& gpu);

/// For a kind of GPU. Its executables can only be exported.
std::unique_ptr<runtime::Target> make_target(const Gpu& gpu);

}  // namespace fusile::cuda
