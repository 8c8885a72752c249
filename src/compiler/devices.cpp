#include "compiler/devices.h"

#include "cpu/device.h"
#include "cpu/target.h"
#include "cuda/device.h"
#include "cuda/target.h"
#include "runtime/environment.h"

namespace fusile::compiler {

const runtime::Device& device_at(runtime::Place place) {
  if (runtime::simulates_gpu() && place.is_host()) return cuda::simulated_device();
  return memory_at(place);
}

const runtime::Device& memory_at(runtime::Place place) {
  return place.is_host() ? cpu::device() : cuda::device(place.gpu);
}

const runtime::Target& target_of(const runtime::Device& device) {
  const auto* gpu = dynamic_cast<const cuda::Device*>(&device);
  return gpu != nullptr ? cuda::target(gpu->gpu()) : cpu::target();
}

}  // namespace fusile::compiler
