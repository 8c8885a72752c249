#include "compiler/devices.h"

#include "cpu/device.h"
#include "cuda/device.h"
#include "runtime/environment.h"
#include "support/error.h"

namespace fusile::compiler {

const runtime::Device& device_at(runtime::Place place) {
  const std::string_view target = runtime::setting("FUSILE_TARGET", "cpu");
  if (target != "cpu" && target != "cuda-sim") {
    throw Error("FUSILE_TARGET is '{}'. Set it to cuda-sim or cpu, or unset it.", target);
  }
  if (place.is_host() && target == "cuda-sim") return cuda::simulated_device();
  return memory_at(place);
}

const runtime::Device& memory_at(runtime::Place place) {
  return place.is_host() ? cpu::device() : cuda::device(place.gpu);
}

}  // namespace fusile::compiler
