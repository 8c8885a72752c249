// From the addresses of one warp request to host pointers, with every check and count on the way.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "machine/shared_memory.h"
#include "machine/warp.h"

namespace fusile::sim {

// Where a space appears among generic addresses. Global and constant addresses are generic already,
// and the other windows lie where no host pointer does.
constexpr uint64_t window_of(Space space) {
  const bool is_host =
      space == Space::kGeneric || space == Space::kGlobal || space == Space::kConst;
  return is_host ? 0 : (uint64_t{0x7f00} + static_cast<uint64_t>(space)) << 48;
}

struct Request {
  Use use;
  int width;  // Bytes per lane.
  Mask lanes;
  bool is_collective = false;  // The whole warp reads the shared bytes that each lane points to.
  // Lanes that store the same value at the same address as the previous lane.
  Mask echoes = 0;
};

using Pointers = std::array<std::byte*, kWarpSize>;
using Sizes = std::array<uint32_t, kWarpSize>;

// `address` is an operand of `instruction`, in its space. Only the request's lanes are set.
Pointers locate(Warp& warp, const Instruction& instruction, const Operand& address,
                const Request& request);

// For a read of global memory in which each active lane takes only its first `sizes[lane]` of
// `width` aligned bytes. The address of a lane that takes none is ignored.
Pointers locate_sources(Warp& warp, const Instruction& instruction, const Operand& address,
                        int width, const Sizes& sizes);

// For operands that must name shared memory, whether written as shared or as generic addresses.
uint32_t shared_address(const Warp& warp, const Instruction& instruction, const Operand& address,
                        int lane);

// Checks a read of bytes at a generic address in parameter, constant or global memory.
const std::byte* locate_descriptor(Warp& warp, int lane, uint64_t address, uint64_t bytes);

}  // namespace fusile::sim
