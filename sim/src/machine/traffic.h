// What one warp request costs the memory system.
#pragma once

#include <cstdint>

#include "lanes.h"

namespace fusile::sim {

inline constexpr uint64_t kSectorBytes = 32;

struct GlobalTraffic {
  uint64_t bytes = 0;  // Distinct bytes.
  uint64_t sectors = 0;
  uint64_t lowest = 0;  // The least and greatest address.
  uint64_t highest = 0;
};

// In both functions, each lane accesses `width` aligned bytes.
GlobalTraffic global_traffic(const Row& addresses, Mask lanes, int width);
int bank_conflicts(const Row& addresses, Mask lanes, int width);

}  // namespace fusile::sim
