// One GPU: what it offers, its primary context and the kernels that are loaded into it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "cuda/driver.h"

namespace fusile::cuda {

class Gpu {
 public:
  /// Raises an Error if it is older than sm_80.
  Gpu(const Driver& driver, int ordinal);

  struct Loaded {
    Function function;
    std::string report;  // see Binary
  };
  /// The kernel `entry` of `source`. It stays loaded for good, because a queued launch or a
  /// captured graph may outlive the plan that made it. Equal sources share one module.
  Loaded load(const std::string& source, const std::string& entry, bool specific) const;

  /// Makes the GPU's primary context, which is the one PyTorch uses, current while it lives.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
    bool pushed_ = false;
  };

  const Driver& driver;
  int driver_version = 0;  // 13000 for CUDA 13.0
  std::string name;
  int capability = 0;  // 90 for sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block can have

 private:
  Context context_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Module> modules_;  // by image
};

}  // namespace fusile::cuda
