#pragma once

#include "cuda/context.h"
#include "runtime/device.h"

namespace fusile::cuda {

class Device : public runtime::Device {
 public:
  virtual const GpuContext& gpu() const = 0;
};

/// The GPU that PyTorch and DLPack know by this number. The first call loads the driver.
const Device& device(int ordinal);
/// The same with the simulator in the driver's place, and with memory of its own.
const Device& simulated_gpu();
/// The simulator on host memory.
const Device& simulated_device();

}  // namespace fusile::cuda
