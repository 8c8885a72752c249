// Blocks that run at one time and can reach each other's shared memory. A launch runs its clusters
// one after another. Unless its kernel asks for more, each has one block.
#pragma once

#include <cstdint>
#include <deque>

#include "machine/block.h"
#include "machine/cluster_barrier.h"
#include "machine/global_history.h"

namespace fusile::sim {

// A shared address that mapa has made holds the block's rank, plus one, from this bit up.
inline constexpr int kRankShift = 24;
inline constexpr uint32_t kOffsetMask = (uint32_t{1} << kRankShift) - 1;

// An address in one block's shared memory.
struct SharedPlace {
  Block& block;
  uint32_t address;
};

class Cluster {
 public:
  Cluster(Launch& to_run, GlobalMemory& memory, FusileSimCounters& totals);

  void run(Dim3 cluster_position);

  // Returns the block of this rank, whose shared memory the lanes are about to use. Fails unless
  // that block's start happens before this access.
  Block& visit(const Warp& warp, Mask lanes, uint32_t rank);
  // The same for an address, which can name another block only if the instruction allows that. The
  // access must also happen before that block exits.
  SharedPlace visit(const Warp& warp, Mask lanes, const Instruction& instruction, uint32_t address);

  // Rethrows an error with the kernel, block, thread and instruction in its message.
  [[noreturn]] void report(const Error& error, int default_thread,
                           const Instruction& instruction) const;

  Launch& launch;
  GlobalMemory& global;
  FusileSimCounters& counters;
  Dim3 position;
  Ordering ordering;
  std::deque<Block> blocks;  // By rank.
  ClusterBarrier barrier;
  GlobalHistory history;

 private:
  [[noreturn]] void report_deadlock() const;
};

void run_grid(Launch& launch, GlobalMemory& memory, FusileSimCounters& counters);

}  // namespace fusile::sim
