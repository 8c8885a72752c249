#include "machine/barriers.h"

#include <utility>

#include "machine/block.h"

namespace fusile::sim {

void Barriers::reset() {
  for (Barrier& barrier : barriers_) {
    if (!barrier.waiting.empty()) barrier = {};
  }
  live_warps_ = static_cast<int>(block_.warps.size());
  exited_ = {};
}

void Barriers::arrive(Warp& warp, uint32_t id, std::optional<uint32_t> threads) {
  if (id >= barriers_.size()) {
    fail(Status::kIllegalInstruction, "there is no barrier ", id, "; they are 0 to 15");
  }
  if (threads && (*threads == 0 || *threads % kWarpSize != 0)) {
    fail(Status::kIllegalInstruction, "a barrier's thread count must be a multiple of 32, not ",
         *threads);
  }
  Barrier& barrier = barriers_[id];
  if (!barrier.waiting.empty() && barrier.threads != threads) {
    fail(Status::kIllegalInstruction, "warps disagree on the thread count of barrier ", id);
  }
  barrier.threads = threads;
  barrier.waiting.push_back(&warp);
  block_.ordering.release(warp.id(), warp.active(), barrier.clock);
  complete_if_full(barrier);
}

void Barriers::note_exit(const Warp& warp) {
  if (!block_.shared.empty()) block_.ordering.release(warp.id(), warp.active(), exited_);
  if (warp.live() != 0) return;
  --live_warps_;
  for (Barrier& barrier : barriers_) {
    if (!barrier.waiting.empty()) complete_if_full(barrier);
  }
}

void Barriers::complete_if_full(Barrier& barrier) {
  const int expected =
      barrier.threads ? static_cast<int>(*barrier.threads / kWarpSize) : live_warps_;
  if (std::ssize(barrier.waiting) < expected) return;
  if (!barrier.threads) {
    barrier.clock.join(exited_);
    block_.ordering.settle();
  }
  const SharedClock clock = block_.ordering.share(std::move(barrier.clock));
  for (Warp* warp : barrier.waiting) {
    block_.ordering.adopt(warp->id(), kAllLanes, clock);
    warp->resume();
  }
  barrier = {};
  ++block_.counters.barriers;
}

}  // namespace fusile::sim
