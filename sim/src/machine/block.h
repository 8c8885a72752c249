// One block: its warps, its shared memory, and the hardware that they share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "error.h"
#include "fusile_sim.h"
#include "machine/barriers.h"
#include "machine/global_memory.h"
#include "machine/launch.h"
#include "machine/mbarriers.h"
#include "machine/ordering.h"
#include "machine/shared_memory.h"
#include "machine/tensor_copies.h"
#include "machine/thread_copies.h"
#include "machine/warp.h"
#include "machine/warpgroups.h"

namespace fusile::sim {

class Cluster;

// Odd numbers run before even ones. Some blocks or warps then run before both neighbours and some
// after, which exposes a kernel that relies on either order.
constexpr uint64_t whose_turn(uint64_t turn, uint64_t count) {
  return turn < count / 2 ? 2 * turn + 1 : 2 * (turn - count / 2);
}

class Block {
 public:
  Block(Cluster& owner, uint32_t rank_in_cluster);

  void start(Dim3 block_position);
  // Runs each warp until it must wait. Returns whether any warp made progress.
  bool run();
  bool is_live() const;
  // Fails if a copy or another block may still have been using its shared memory when it exited.
  void finish();

  void note_visitors(const Warp& warp, Mask lanes, const Instruction& instruction);
  void check_for_endless_loop() const;

  WarpStorage borrow_storage();
  void return_storage(WarpStorage storage);

  Cluster& cluster;
  Launch& launch;
  GlobalMemory& global;
  FusileSimCounters& counters;
  Ordering& ordering;
  uint32_t rank;
  Dim3 position;
  std::vector<Dim3> thread_positions;
  std::vector<Warp> warps;
  SharedMemory shared;
  Barriers barriers;
  Mbarriers mbarriers;
  TensorCopies tensor_copies;
  ThreadCopies thread_copies;
  Warpgroups warpgroups;

 private:
  struct Visit {
    Time time;
    const Instruction* instruction;
  };

  std::map<int, Visit> visits_;  // The latest access by each thread of another block.
  std::vector<WarpStorage> spare_storage_;
  uint64_t instructions_at_start_ = 0;
};

}  // namespace fusile::sim
