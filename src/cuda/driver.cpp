#include "cuda/driver.h"

#include <new>

#include "support/error.h"

namespace fusile::cuda {
namespace {

constexpr int kOutOfMemory = 2;
constexpr int kIllegalInstruction = 715;
constexpr int kLaunchFailed = 719;

}  // namespace

const Driver& Driver::real() {
  static const Driver& driver = *new Driver(
      Library({"libcuda.so.1"}, "the CUDA driver", "Install NVIDIA's driver, or use CPU tensors."),
      false);
  return driver;
}

const Driver& Driver::simulator() {
  static const Driver& driver =
      *new Driver(Library({own_folder() + "/libfusile_sim.so", "libfusile_sim.so"},
                          "the CUDA simulator", "Build it, or unset FUSILE_TARGET."),
                  true);
  return driver;
}

Driver::Driver(Library library, bool simulated) : library(library), simulated(simulated) {
  init(0);
}

void Driver::fail(const char* call, int code) const {
  if (code == kOutOfMemory) throw std::bad_alloc();
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (get_error_name.code_of(code, &name) != 0 || get_error_string.code_of(code, &meaning) != 0) {
    throw Error("CUDA: {} failed with code {}", call, code);
  }
  if (code == kLaunchFailed || code == kIllegalInstruction) {
    throw IndexError(
        "CUDA: {} failed with {}: {}. A kernel stops like this at an index that is out of range "
        "or an integer division by zero; run it on the CPU to see which.",
        call, name, meaning);
  }
  throw Error("CUDA: {} failed with {}: {}", call, name, meaning);
}

void Driver::missing(const char* call) {
  throw Error("CUDA: the driver has no {}. Install one for CUDA 12.1 or later.", call);
}

}  // namespace fusile::cuda
