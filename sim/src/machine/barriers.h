// A block's sixteen named barriers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "machine/ordering.h"

namespace fusile::sim {

class Block;
class Warp;

class Barriers {
 public:
  struct Arrival {
    uint32_t id = 0;
    std::optional<uint32_t> threads;  // By default, all that have not exited.
    bool waits = true;
    Mask votes = 0;  // For bar.red.
  };

  struct Tally {
    int votes = 0;
    int voters = 0;
  };

  explicit Barriers(Block& block) : block_(block) {}

  void reset();
  // The last warp to arrive resumes those that wait.
  void arrive(Warp& warp, const Arrival& arrival);
  void note_exit(const Warp& warp);
  // The votes at the barrier that the warp has just left.
  Tally tally(const Warp& warp) const;

 private:
  struct Barrier {
    int arrived = 0;  // Hardware counts whole warps.
    std::optional<uint32_t> threads;
    std::vector<Warp*> waiting;
    Clock clock;
    Tally tally;
  };

  void complete_if_full(Barrier& barrier);

  Block& block_;
  std::array<Barrier, 16> barriers_;
  std::vector<Tally> tallies_;
  int live_warps_ = 0;
  Clock exited_;
};

}  // namespace fusile::sim
