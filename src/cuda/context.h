// A GPU in this machine: its primary context, and the kernels that are loaded into it.
#pragma once

#include <map>
#include <mutex>

#include "cuda/driver.h"
#include "cuda/gpu.h"

namespace fusile::cuda {

class GpuContext : public Gpu {
 public:
  /// Raises an Error if it is older than sm_80.
  GpuContext(const Driver& driver, int ordinal);

  /// The kernel `entry` of a cubin or of PTX. It stays loaded for good, because a queued launch or
  /// a captured graph may outlive the plan that made it. Equal images share one module.
  Function load(std::string image, const std::string& entry) const;

  /// Makes the GPU's primary context, which is the one PyTorch uses, current while it lives.
  class Current {
   public:
    explicit Current(const GpuContext& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
    bool pushed_ = false;
  };

  const Driver& driver;

 private:
  Context context_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Module> modules_;  // by image
};

}  // namespace fusile::cuda
