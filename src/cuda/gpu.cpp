#include "cuda/gpu.h"

#include <array>

#include "cuda/nvrtc.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

// Values of CUdevice_attribute.
constexpr int kMultiprocessors = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kMostSharedBytes = 97;

constexpr int kOldestCapability = 80;
// The first to allow 32 KB of kernel parameters.
constexpr int kOldestDriver = 12010;

}  // namespace

Gpu::Gpu(const Driver& driver, int ordinal) : driver(driver) {
  int device = 0;
  driver.get_version(&driver_version);
  driver.get_device(&device, ordinal);
  const auto attribute = [&](int which) {
    int value = 0;
    driver.get_attribute(&value, which, device);
    return value;
  };
  std::array<char, 256> text{};
  driver.get_name(text.data(), text.size() - 1, device);
  name = text.data();
  capability = 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor);
  multiprocessors = attribute(kMultiprocessors);
  shared_bytes = attribute(kMostSharedBytes);
  if (capability < kOldestCapability) {
    throw Error(
        "cuda:{} is a {} (sm_{}), and Fusile needs sm_{} or later. Use CPU tensors instead.",
        ordinal, name, capability, kOldestCapability);
  }
  if (driver_version < kOldestDriver) {
    throw Error("the driver is for CUDA {}.{}. Install one for CUDA 12.1 or later.",
                driver_version / 1000, driver_version % 1000 / 10);
  }
  driver.retain_primary_context(&context_, device);
}

Gpu::Loaded Gpu::load(const std::string& source, const std::string& entry, bool specific) const {
  Binary binary = compile(*this, source, specific);
  const Current current(*this);
  const std::lock_guard lock(mutex_);
  // The map keeps the image alive, which a driver that loads kernels lazily may rely on.
  auto& [image, module] = *modules_.try_emplace(std::move(binary.image)).first;
  if (module == nullptr) driver.load_module(&module, image.c_str());
  Function function = nullptr;
  driver.get_function(&function, module, entry.c_str());
  return {function, std::move(binary.report)};
}

Gpu::Current::Current(const Gpu& gpu) : driver_(gpu.driver) {
  Context current = nullptr;
  driver_.get_context(&current);
  if (current == gpu.context_) return;
  driver_.push_context(gpu.context_);
  pushed_ = true;
}

Gpu::Current::~Current() {
  Context popped = nullptr;
  // This fails only with a dead context, which the next call reports.
  if (pushed_) static_cast<void>(driver_.pop_context.code_of(&popped));
}

}  // namespace fusile::cuda
