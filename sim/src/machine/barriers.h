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
  explicit Barriers(Block& block) : block_(block) {}

  void reset();
  // The last warp to arrive resumes them all. By default the barrier waits for every thread that
  // has not exited.
  void arrive(Warp& warp, uint32_t id, std::optional<uint32_t> threads);
  void note_exit(const Warp& warp);
  const Clock& known_at_exit() const { return exited_; }

 private:
  struct Barrier {
    std::optional<uint32_t> threads;
    std::vector<Warp*> waiting;  // Hardware counts whole warps.
    Clock clock;
  };

  void complete_if_full(Barrier& barrier);

  Block& block_;
  std::array<Barrier, 16> barriers_;
  int live_warps_ = 0;
  Clock exited_;
};

}  // namespace fusile::sim
