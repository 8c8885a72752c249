#include "compiler/devices.h"

#include "cpu/device.h"
#include "runtime/environment.h"
#include "support/error.h"

namespace fusile::compiler {

const runtime::Device& device_at(runtime::Place place) {
  const std::string_view target = runtime::setting("FUSILE_TARGET", "cpu");
  if (target != "cpu" && target != "cuda-sim") {
    throw Error("FUSILE_TARGET is '{}'. Set it to cuda-sim or cpu, or unset it.", target);
  }
  if (place.is_host() && target == "cuda-sim") throw Error("this build has no CUDA back end");
  return memory_at(place);
}

const runtime::Device& memory_at(runtime::Place place) {
  if (!place.is_host()) throw Error("this build has no CUDA back end");
  return cpu::device();
}

}  // namespace fusile::compiler
