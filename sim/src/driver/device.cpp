#include "driver/device.h"

#include <algorithm>
#include <utility>

namespace fusile::sim {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxClusterSize = 8;
constexpr Dim3 kMaxBlock{1024, 1024, 64};
constexpr Dim3 kMaxGrid{0x7fffffff, 65535, 65535};

bool fits(Dim3 dim, Dim3 limit) {
  return dim.x - 1 < limit.x && dim.y - 1 < limit.y && dim.z - 1 < limit.z;
}

void check_launch(const Launch& launch) {
  const Kernel& kernel = launch.kernel;
  const auto require = [&](bool holds, const auto&... parts) {
    if (holds) return;
    fail(Status::kInvalidValue, "illegal launch of kernel ", kernel.name, " with grid ",
         launch.grid, " and block ", launch.block, ": ", parts...);
  };
  const uint64_t threads = launch.block.volume();
  const syntax::LaunchBounds& bounds = kernel.bounds;
  require(fits(launch.grid, kMaxGrid), "the grid's extents must be from 1 to ", kMaxGrid);
  require(fits(launch.block, kMaxBlock), "the block's extents must be from 1 to ", kMaxBlock);
  require(threads <= kMaxThreads, "a block has at most ", kMaxThreads, " threads");
  require(bounds.max_threads == 0 || threads <= bounds.max_threads,
          "its launch bounds allow at most ", bounds.max_threads, " threads");
  require(bounds.required_threads == 0 || threads == bounds.required_threads, "it requires ",
          bounds.required_threads, " threads");
  const Dim3 cluster = launch.cluster();
  require(cluster.volume() - 1 < kMaxClusterSize, "a cluster has from 1 to ", kMaxClusterSize,
          " blocks");
  require(launch.clusters().volume() * cluster.volume() == launch.grid.volume(),
          "the grid must be made of whole clusters of ", cluster);
  require(launch.dynamic_shared_bytes <= kernel.max_dynamic_shared_bytes,
          launch.dynamic_shared_bytes, " bytes of dynamic shared memory exceed its limit of ",
          kernel.max_dynamic_shared_bytes, ", which cuFuncSetAttribute can raise");
}

}  // namespace

void Device::configure(int compute_capability, int sm_count) {
  const Model* model = std::ranges::find(kModels, compute_capability, &Model::compute_capability);
  if (model == std::end(kModels) || sm_count < 1) {
    fail(Status::kInvalidValue, "cannot simulate compute capability ", compute_capability, " with ",
         sm_count, " SMs; choose 80, 86, 89, 90, 100 or 120, and at least one SM");
  }
  model_ = *model;
  sm_count_ = sm_count;
}

int Device::attribute(int number) const {
  const std::pair<int, uint64_t> attributes[] = {
      {1, kMaxThreads},  // MAX_THREADS_PER_BLOCK
      {2, kMaxBlock.x},  // MAX_BLOCK_DIM_X, Y and Z
      {3, kMaxBlock.y},
      {4, kMaxBlock.z},
      {5, kMaxGrid.x},  // MAX_GRID_DIM_X, Y and Z
      {6, kMaxGrid.y},
      {7, kMaxGrid.z},
      {8, kDefaultSharedLimit},                // MAX_SHARED_MEMORY_PER_BLOCK
      {10, kWarpSize},                         // WARP_SIZE
      {12, 65536},                             // MAX_REGISTERS_PER_BLOCK
      {16, sm_count_},                         // MULTIPROCESSOR_COUNT
      {38, model_.l2_megabytes << 20},         // L2_CACHE_SIZE
      {39, model_.threads_per_sm},             // MAX_THREADS_PER_MULTIPROCESSOR
      {75, model_.compute_capability / 10},    // COMPUTE_CAPABILITY_MAJOR
      {76, model_.compute_capability % 10},    // COMPUTE_CAPABILITY_MINOR
      {81, max_shared_bytes() + kSharedBase},  // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
      {82, 65536},                             // MAX_REGISTERS_PER_MULTIPROCESSOR
      {97, max_shared_bytes()},                // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
      {106, model_.blocks_per_sm},             // MAX_BLOCKS_PER_MULTIPROCESSOR
      {111, kSharedBase},                      // RESERVED_SHARED_MEMORY_PER_BLOCK
      {115, 1},                                // MEMORY_POOLS_SUPPORTED
  };
  for (const auto& [known, value] : attributes) {
    if (known == number) return static_cast<int>(value);
  }
  fail(Status::kInvalidValue, "device attribute ", number, " is not simulated");
}

Module& Device::load(const char* source) {
  auto loaded = std::make_unique<Module>(source, model_.compute_capability, memory);
  Module& module = *loaded;
  modules_[&module] = std::move(loaded);
  for (Kernel& kernel : module.kernels()) kernels_[&kernel] = &kernel;
  return module;
}

void Device::unload(const void* handle) {
  for (const Kernel& kernel : module_at(handle).kernels()) kernels_.erase(&kernel);
  modules_.erase(handle);
}

Module& Device::module_at(const void* handle) {
  const auto found = modules_.find(handle);
  if (found == modules_.end()) fail(Status::kInvalidHandle, "the module is not loaded");
  return *found->second;
}

Kernel& Device::kernel_at(const void* handle) {
  const auto found = kernels_.find(handle);
  if (found == kernels_.end())
    fail(Status::kInvalidHandle, "the function is not in a loaded module");
  return *found->second;
}

void Device::allow_dynamic_shared(Kernel& kernel, int bytes) const {
  if (bytes < 0 || kernel.static_shared_bytes + bytes > static_cast<uint64_t>(max_shared_bytes())) {
    fail(Status::kInvalidValue, "kernel ", kernel.name, " cannot have ", bytes, " dynamic and ",
         kernel.static_shared_bytes, " static bytes of shared memory; the limit is ",
         max_shared_bytes(), " in all");
  }
  kernel.max_dynamic_shared_bytes = bytes;
}

uint64_t Device::allocate(uint64_t bytes) {
  auto allocation = std::make_unique<Allocation>(memory, bytes);
  const uint64_t address = allocation->address();
  allocations_[address] = std::move(allocation);
  return address;
}

void Device::free(uint64_t address) {
  if (address != 0 && allocations_.erase(address) == 0) {
    fail(Status::kInvalidValue, Hex{address}, " is not the start of a live allocation");
  }
}

Work Device::prepare(Launch launch) {
  check_launch(launch);
  const void* function = &launch.kernel;
  return [this, function, launch = std::move(launch)]() mutable {
    kernel_at(function);  // A graph can outlive the module.
    run_grid(launch, memory, counters);
  };
}

}  // namespace fusile::sim
