#pragma once

#include "runtime/device.h"

namespace fusile::cuda {

/// The GPU that PyTorch and DLPack know by this number. The first call loads the driver.
const runtime::Device& device(int ordinal);

/// The same back end on host memory, with the simulator in the driver's place.
const runtime::Device& simulated_device();

}  // namespace fusile::cuda
