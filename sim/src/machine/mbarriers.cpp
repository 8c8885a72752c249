#include "machine/mbarriers.h"

#include <cstdlib>

#include "machine/block.h"

namespace fusile::sim {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;

}  // namespace

Mbarrier::Mbarrier(Agent agent, Agent initializer, Time initialized_at, int arrivals)
    : agent_(agent),
      initializer_(initializer),
      initialized_at_(initialized_at),
      expected_arrivals_(arrivals),
      pending_arrivals_(arrivals) {}

void Mbarrier::arrive(int thread, int count, const Clock& published) {
  if (!previous_phase_seen_) {
    fail_in(thread, Status::kLaunchFailed, "arrival in phase ", phase_,
            " of an mbarrier before any thread has seen the previous phase complete; it expects ",
            expected_arrivals_, " arrivals a phase");
  }
  if (count < 1 || count > pending_arrivals_) {
    fail_in(thread, Status::kLaunchFailed, count, " arrivals on an mbarrier that has ",
            pending_arrivals_, " pending");
  }
  pending_arrivals_ -= count;
  gathering_.join(published);
  advance_if_complete();
}

void Mbarrier::expect_bytes(int64_t bytes) {
  pending_bytes_ += bytes;
  if (std::abs(pending_bytes_) > kMaxCount) {
    fail(Status::kLaunchFailed, "an mbarrier's byte count, ", pending_bytes_, ", is out of range");
  }
}

void Mbarrier::deliver_bytes(int64_t bytes, Time time) {
  expect_bytes(-bytes);
  gathering_.learn(agent_, time);
  advance_if_complete();
}

void Mbarrier::advance_if_complete() {
  if (pending_arrivals_ != 0 || pending_bytes_ != 0) return;
  ++phase_;
  pending_arrivals_ = expected_arrivals_;
  completed_ = gathering_;
  previous_phase_seen_ = false;
  is_awaited_ = false;
}

const Clock* Mbarrier::try_wait(uint32_t parity) {
  if (phase_ % 2 == parity % 2) {
    is_awaited_ = true;
    return nullptr;
  }
  previous_phase_seen_ = true;
  return &completed_;
}

void Mbarriers::initialize(const Warp& warp, int lane, uint32_t address, uint32_t arrivals,
                           int line) {
  const int thread = warp.thread(lane);
  if (address % kBytes != 0) {
    fail_in(thread, Status::kMisalignedAddress, "misaligned mbarrier at ", Hex{address});
  }
  if (arrivals < 1 || arrivals > kMaxCount) {
    fail_in(thread, Status::kLaunchFailed, "an mbarrier cannot expect ", arrivals, " arrivals");
  }
  // Recorded as a write that never finishes, so that any other use of these bytes is a race.
  Ordering& ordering = block_.ordering;
  const Stamp stamp{.agent = ordering.new_agent("an mbarrier that has not been invalidated"),
                    .time = kNever,
                    .line = line,
                    .use = Use::kWrite};
  block_.shared.access({warp.id(), lane_bit(lane), stamp}, address, kBytes);
  const Agent copies = ordering.new_agent("a TMA load");
  barriers_.try_emplace(address, copies, thread, ordering.now(), arrivals);
}

void Mbarriers::invalidate(const Warp& warp, int lane, uint32_t address) {
  at(warp, lane_bit(lane), address);
  barriers_.erase(address);
  free_bytes(address);
}

void Mbarriers::reset() {
  for (const auto& entry : barriers_) free_bytes(entry.first);
  barriers_.clear();
}

// A write at time 0 marks the bytes as unwritten.
void Mbarriers::free_bytes(uint32_t address) {
  block_.shared.overwrite({.time = 0, .use = Use::kWrite}, address, kBytes);
}

Mbarrier* Mbarriers::find(uint32_t address) {
  const auto found = barriers_.find(address);
  return found == barriers_.end() ? nullptr : &found->second;
}

Mbarrier& Mbarriers::at(const Warp& warp, Mask lanes, uint32_t address) {
  Mbarrier* barrier = find(address);
  if (barrier == nullptr) {
    fail_in(warp.thread(first_lane(lanes)), Status::kLaunchFailed,
            "no mbarrier has been initialized at shared offset ",
            static_cast<int32_t>(address - kSharedBase));
  }
  if (const Mask racing = block_.ordering.unaware(warp.id(), lanes, barrier->initializer_,
                                                  barrier->initialized_at_)) {
    fail_in(warp.thread(first_lane(racing)), Status::kLaunchFailed,
            "shared-memory race: no barrier orders this after the mbarrier.init by ",
            block_.ordering.name_of(barrier->initializer_));
  }
  return *barrier;
}

std::string Mbarriers::describe_awaited() const {
  std::string description;
  for (const auto& [address, barrier] : barriers_) {
    if (!barrier.is_awaited_) continue;
    description += text("\n  the mbarrier at shared offset ", address - kSharedBase, ", in phase ",
                        barrier.phase_, ", lacks ", barrier.pending_arrivals_, " arrivals and ",
                        barrier.pending_bytes_, " bytes");
  }
  return description;
}

}  // namespace fusile::sim
