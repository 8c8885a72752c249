#include "machine/cluster_barrier.h"

#include <utility>

#include "machine/block.h"

namespace fusile::sim {

void ClusterBarrier::reset() {
  live_warps_ = ordering_.warps();
  fenced_.clear();
  arrived_.clear();
  free_to_pass_.clear();
  gathering_ = {};
}

void ClusterBarrier::fence(const Warp& warp) {
  ordering_.release(warp.id(), warp.active(), fenced_[warp.id()]);
}

void ClusterBarrier::arrive(const Warp& warp) {
  if (free_to_pass_.contains(warp.id()) || !arrived_.insert(warp.id()).second) {
    fail(Status::kLaunchFailed, "a second barrier.cluster.arrive with no wait after the first");
  }
  gathering_.join(fenced_[warp.id()]);
  gathering_.learn(ordering_.block_agent(warp.block().rank), ordering_.cluster_start());
  complete_if_full();
}

bool ClusterBarrier::try_wait(const Warp& warp) {
  if (free_to_pass_.erase(warp.id()) == 0) return false;
  ordering_.acquire(warp.id(), warp.active(), completed_);
  return true;
}

void ClusterBarrier::note_exit(const Warp& warp) {
  if (warp.live() != 0) return;
  --live_warps_;
  arrived_.erase(warp.id());
  complete_if_full();
}

void ClusterBarrier::complete_if_full() {
  if (arrived_.empty() || std::ssize(arrived_) < live_warps_) return;
  free_to_pass_ = std::exchange(arrived_, {});
  completed_ = gathering_;
}

}  // namespace fusile::sim
