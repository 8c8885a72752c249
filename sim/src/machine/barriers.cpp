#include "machine/barriers.h"

#include <utility>

#include "machine/block.h"

namespace fusile::sim {

void Barriers::reset() {
  for (Barrier& barrier : barriers_) {
    if (barrier.arrived != 0) barrier = {};
  }
  live_warps_ = static_cast<int>(block_.warps.size());
  tallies_.resize(block_.warps.size());
  exited_ = {};
}

void Barriers::arrive(Warp& warp, const Arrival& arrival) {
  if (arrival.id >= barriers_.size()) {
    fail(Status::kIllegalInstruction, "there is no barrier ", arrival.id, "; they are 0 to 15");
  }
  if (arrival.threads && (*arrival.threads == 0 || *arrival.threads % kWarpSize != 0)) {
    fail(Status::kIllegalInstruction, "a barrier's thread count must be a multiple of 32, not ",
         *arrival.threads);
  }
  Barrier& barrier = barriers_[arrival.id];
  if (barrier.arrived > 0 && barrier.threads != arrival.threads) {
    fail(Status::kIllegalInstruction, "warps disagree on the thread count of barrier ", arrival.id);
  }
  barrier.threads = arrival.threads;
  ++barrier.arrived;
  barrier.tally.votes += std::popcount(arrival.votes & warp.active());
  barrier.tally.voters += std::popcount(warp.active());
  if (arrival.waits) barrier.waiting.push_back(&warp);
  block_.ordering.release(warp.index(), warp.active(), barrier.clock);
  complete_if_full(barrier);
}

void Barriers::note_exit(const Warp& warp) {
  if (!block_.shared.empty()) block_.ordering.release(warp.index(), warp.active(), exited_);
  if (warp.live() != 0) return;
  --live_warps_;
  for (Barrier& barrier : barriers_) {
    if (barrier.arrived > 0) complete_if_full(barrier);
  }
}

Barriers::Tally Barriers::tally(const Warp& warp) const { return tallies_[warp.index()]; }

void Barriers::complete_if_full(Barrier& barrier) {
  const int expected =
      barrier.threads ? static_cast<int>(*barrier.threads / kWarpSize) : live_warps_;
  if (barrier.arrived < expected) return;
  if (!barrier.threads) barrier.clock.join(exited_);
  const SharedClock clock = block_.ordering.share(std::move(barrier.clock));
  for (Warp* warp : barrier.waiting) {
    block_.ordering.adopt(warp->index(), kAllLanes, clock);
    tallies_[warp->index()] = barrier.tally;
    warp->resume();
  }
  barrier = {};
  ++block_.counters.barriers;
}

}  // namespace fusile::sim
