// Which device does the work on memory that lies at a place.
#pragma once

#include "runtime/device.h"
#include "runtime/target.h"
#include "runtime/tensor.h"

namespace fusile::compiler {

/// On the host that is the CPU, or the simulator under FUSILE_TARGET=cuda-sim.
const runtime::Device& device_at(runtime::Place place);

/// The device that can allocate there, which a simulated one cannot.
const runtime::Device& memory_at(runtime::Place place);

/// Its executables load on, and launch on, that device.
const runtime::Target& target_of(const runtime::Device& device);

}  // namespace fusile::compiler
