// The simulated device: its properties, and everything that has been loaded or allocated on it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "driver/graphs.h"
#include "driver/models.h"
#include "driver/module.h"
#include "driver/streams.h"
#include "fusile_sim.h"
#include "machine/cluster.h"
#include "machine/global_memory.h"

namespace fusile::sim {

class Device {
 public:
  void configure(int compute_capability, int sm_count);
  const Model& model() const { return model_; }
  // By its number in CUdevice_attribute.
  int attribute(int number) const;

  Module& load(const char* source);
  void unload(const void* handle);
  Module& module_at(const void* handle);
  Kernel& kernel_at(const void* handle);
  void allow_dynamic_shared(Kernel& kernel, int bytes) const;

  uint64_t allocate(uint64_t bytes);
  void free(uint64_t address);

  // Checks the launch now, and returns a function that runs it.
  Work prepare(Launch launch);

  GlobalMemory memory;
  Graphs graphs;
  Streams streams{graphs};
  FusileSimCounters counters{};

 private:
  int max_shared_bytes() const { return model_.shared_kilobytes * 1024; }

  Model model_{};
  int sm_count_ = 0;
  std::map<const void*, std::unique_ptr<Module>> modules_;
  std::map<const void*, Kernel*> kernels_;
  std::map<uint64_t, std::unique_ptr<Allocation>> allocations_;
};

}  // namespace fusile::sim
