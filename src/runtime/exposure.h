#pragma once

#include "runtime/device.h"
#include "runtime/tensor.h"

namespace fusile::runtime {

/// Lets a simulated device access some memory for the object's lifetime.
class Exposure {
 public:
  explicit Exposure(const Device& device) : device_(device) {}
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure() {
    for (const Extent extent : extents_) device_.withdraw(address(extent), extent.bytes);
  }

  void add(Extent extent) {
    if (extent.bytes == 0) return;
    extents_.push_back(extent);
    device_.expose(address(extent), extent.bytes);
  }

 private:
  static const void* address(Extent extent) {
    return reinterpret_cast<const void*>(extent.start);  // NOLINT(performance-no-int-to-ptr)
  }

  const Device& device_;
  std::vector<Extent> extents_;
};

}  // namespace fusile::runtime
