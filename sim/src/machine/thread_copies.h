// cp.async: each thread's own copies from global to shared memory. A copy owns its destination from
// its start, and reads its source and lands only when its thread waits for its group.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "machine/addressing.h"
#include "machine/ordering.h"

namespace fusile::sim {

// What the lanes of a warp start with one instruction. Each fills `instruction->count` bytes.
struct WarpCopy {
  const Instruction* instruction = nullptr;
  Mask lanes = 0;
  Pointers sources{};
  Sizes source_bytes{};  // The rest of each copy is filled with zeros.
  std::array<uint32_t, kWarpSize> destinations{};
};

class ThreadCopies {
 public:
  explicit ThreadCopies(Block& block) : block_(block) {}

  void reset();

  // The destinations must have been checked as writes by the lanes.
  void start(const Warp& warp, const WarpCopy& copy);
  void commit(const Warp& warp);
  void wait(const Warp& warp, uint32_t groups_left);

  // Fails if a copy is still in flight.
  void finish_block() const;

 private:
  using Groups = std::array<uint32_t, kWarpSize>;  // A number for each lane.

  struct Pending {
    WarpCopy copy;  // A lane is removed when its copy lands.
    Groups groups;  // Counting from 0.
  };

  struct Queue {
    // The agent of lane 0's copies. The other lanes' agents follow.
    std::optional<Agent> first_agent;
    Groups committed{};
    std::vector<Pending> pending;
  };

  Agent first_agent(const Warp& warp);
  void land(const Warp& warp, const WarpCopy& copy, int lane);

  Block& block_;
  std::vector<Queue> queues_;  // One for each warp.
};

}  // namespace fusile::sim
