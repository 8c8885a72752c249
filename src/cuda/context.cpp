#include "cuda/context.h"

#include <array>

#include "support/error.h"

namespace fusile::cuda {
namespace {

// Values of CUdevice_attribute.
constexpr int kMultiprocessors = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kMostSharedBytes = 97;

// A value of CUfunction_attribute.
constexpr int kMostDynamicSharedBytes = 8;

constexpr int kOldestCapability = 80;
// The first to allow 32 KB of kernel parameters.
constexpr int kOldestDriver = 12010;

}  // namespace

GpuContext::GpuContext(const Driver& driver, int ordinal) : driver(driver) {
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
  reads_ptx = driver.simulated;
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

Function GpuContext::load(std::string image, const std::string& entry) const {
  const Current current(*this);
  const std::lock_guard lock(mutex_);
  // The map keeps the image alive, which a driver that loads kernels lazily may rely on.
  auto& [kept, module] = *modules_.try_emplace(std::move(image)).first;
  if (module == nullptr) driver.load_module(&module, kept.c_str());
  Function function = nullptr;
  driver.get_function(&function, module, entry.c_str());
  // This only raises the limit: each launch gets the shared memory that it asks for. No kernel has
  // static shared memory.
  driver.set_attribute(function, kMostDynamicSharedBytes, shared_bytes);
  return function;
}

GpuContext::Current::Current(const GpuContext& gpu) : driver_(gpu.driver) {
  Context current = nullptr;
  driver_.get_context(&current);
  if (current == gpu.context_) return;
  driver_.push_context(gpu.context_);
  pushed_ = true;
}

GpuContext::Current::~Current() {
  Context popped = nullptr;
  // This fails only with a dead context, which the next call reports.
  if (pushed_) static_cast<void>(driver_.pop_context.code_of(&popped));
}

}  // namespace fusile::cuda
