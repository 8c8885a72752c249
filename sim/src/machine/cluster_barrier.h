// barrier.cluster, at which every warp of a cluster first arrives and later waits.
#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "machine/ordering.h"

namespace fusile::sim {

class Warp;

class ClusterBarrier {
 public:
  explicit ClusterBarrier(Ordering& ordering) : ordering_(ordering) {}

  void reset();
  // An arrival publishes the accesses up to the warp's last fence. An arrival that is not relaxed
  // is itself a fence.
  void fence(const Warp& warp);
  void arrive(const Warp& warp);
  // Returns whether all warps have arrived or exited.
  bool try_wait(const Warp& warp);
  void note_exit(const Warp& warp);

 private:
  void complete_if_full();

  Ordering& ordering_;
  int live_warps_ = 0;
  std::map<int, Clock> fenced_;  // Keyed by warp, as are the two sets.
  std::set<int> arrived_;
  std::set<int> free_to_pass_;
  Clock gathering_;
  Clock completed_;
};

}  // namespace fusile::sim
