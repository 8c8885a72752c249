// A block's shared memory, with the history that exposes races and reads of unwritten bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "machine/ordering.h"

namespace fusile::sim {

// The record of an access.
struct Stamp {
  Agent agent = 0;  // The first agent. Bit i of `others` stands for agent + i.
  Mask others = 1;
  Time time = 0;
  int line = 0;
  Use use = Use::kRead;
};

// Lanes of one warp accessing the same bytes, or having asynchronous hardware do so.
struct SharedAccess {
  int warp;
  Mask lanes;
  Stamp stamp;
  bool is_async = false;
  Mask addressers = kAllLanes;  // The lanes that supplied the address. Errors name them first.
};

class SharedMemory {
 public:
  SharedMemory(const Ordering& ordering, uint64_t bytes, int cell_bytes);

  bool empty() const { return data_.empty(); }

  // Checks and records an access, and returns where its bytes are. They must be whole cells.
  std::byte* access(const SharedAccess& access, uint32_t address, uint32_t bytes);
  // Records a write without checking it, when work that was checked at its start finishes.
  std::byte* overwrite(const Stamp& stamp, uint32_t address, uint32_t bytes);

 private:
  struct Cell {
    Stamp write;
    std::vector<Stamp> since;  // Each agent's latest read and latest atomic since the write.
    bool has_atomics = false;
  };

  void check(const SharedAccess& access, const Cell& cell, uint32_t address) const;
  void check_after(const SharedAccess& access, const Stamp& earlier, uint32_t address) const;
  static void record(const Stamp& stamp, Cell& cell);

  const Ordering& ordering_;
  std::vector<std::byte> data_;
  std::vector<Cell> cells_;
  int cell_shift_;
};

}  // namespace fusile::sim
