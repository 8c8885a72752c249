// A kernel with its grid and its arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "error.h"
#include "ptx/kernel.h"

namespace fusile::sim {

struct Dim3 {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;

  uint64_t volume() const { return uint64_t{x} * y * z; }
  Dim3 position_of(uint64_t index) const {
    return {static_cast<uint32_t>(index % x), static_cast<uint32_t>(index / x % y),
            static_cast<uint32_t>(index / x / y)};
  }
};

inline void append(std::string& out, Dim3 dim) {
  out += text("(", dim.x, ", ", dim.y, ", ", dim.z, ")");
}

struct Launch {
  const Kernel& kernel;
  Dim3 grid;
  Dim3 block;
  uint32_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;

  // The blocks of one cluster, and the clusters of the grid.
  Dim3 cluster() const {
    const auto& [x, y, z] = kernel.bounds.cluster;
    return {x, y, z};
  }
  Dim3 clusters() const {
    return {grid.x / cluster().x, grid.y / cluster().y, grid.z / cluster().z};
  }
};

}  // namespace fusile::sim
