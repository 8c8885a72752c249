// Which host bytes count as device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace fusile::sim {

inline std::byte* host_pointer(uint64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline uint64_t device_address(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

class GlobalMemory {
 public:
  void declare(uint64_t start, uint64_t bytes);
  void undeclare(uint64_t start, uint64_t bytes);

  bool contains(uint64_t start, uint64_t bytes);
  // Fails unless the range is device memory. The error gives the distance to the nearest valid
  // range.
  void check(uint64_t start, uint64_t bytes, int thread = -1);

  void watch(uint64_t start, uint64_t bytes) { watched_ = {start, start + bytes}; }
  bool is_watched(uint64_t address) const {
    return watched_.first <= address && address < watched_.second;
  }

 private:
  using Range = std::pair<uint64_t, uint64_t>;  // First byte, and one past the last.

  void merge();

  std::multiset<Range> declared_;
  std::vector<Range> merged_;
  bool is_merged_ = true;
  Range watched_;
};

// Device memory that the simulator owns. It starts as all ones, which is NaN in every float type.
class Allocation {
 public:
  Allocation(GlobalMemory& memory, uint64_t bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  uint64_t address() const { return address_; }

 private:
  GlobalMemory& memory_;
  std::unique_ptr<std::byte[]> storage_;
  uint64_t address_ = 0;
  uint64_t bytes_;
};

}  // namespace fusile::sim
