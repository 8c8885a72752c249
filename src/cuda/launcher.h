// Launches a compiled CUDA kernel.
#pragma once

#include <functional>

#include "cuda/context.h"
#include "runtime/executable.h"

namespace fusile::cuda {

/// A kernel's parameters are its tensor maps, buffers, sizes, divisors and reals, in this order.
/// `Executable::sizes` has the offset, extents and strides of each map, the sizes, the divisors,
/// and then the blocks, the threads and the bytes of shared memory. See Code.
struct Signature {
  static constexpr size_t kMostAxes = 5;
  struct Map {
    int buffer, element_bytes, swizzle_bytes;
    std::vector<uint32_t> box;  // with an extent for each axis
  };

  bool wide = false;
  std::vector<Map> tensor_maps;
  size_t sizes = 0, divisors = 0;

  /// The length of `Executable::sizes`.
  size_t value_count() const;
};

class Launcher : public runtime::Executable {
 public:
  /// With no `gpu`, it can only be exported.
  Launcher(Signature signature, const GpuContext* gpu)
      : signature(std::move(signature)), gpu(gpu) {}

  void launch(const runtime::LaunchArguments& arguments) const override;

  const Signature signature;
  const GpuContext* const gpu;
  Function function = nullptr;
};

/// Hands `use` the launch that a Launcher would make. Its context must be current.
void with_launch(const runtime::Executable& executable, const runtime::LaunchArguments& arguments,
                 const std::function<void(const KernelLaunch&)>& use);

}  // namespace fusile::cuda
