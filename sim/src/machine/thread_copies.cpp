#include "machine/thread_copies.h"

#include <algorithm>

#include "machine/cluster.h"

namespace fusile::sim {

void ThreadCopies::reset() { queues_.assign(block_.warps.size(), {}); }

Agent ThreadCopies::first_agent(const Warp& warp) {
  std::optional<Agent>& first = queues_[warp.index()].first_agent;
  if (first) return *first;
  const auto new_agent = [&](int lane) {
    return block_.ordering.new_agent("a cp.async of " + block_.ordering.name_of(warp.thread(lane)));
  };
  first = new_agent(0);
  for (int lane = 1; lane < kWarpSize; ++lane) new_agent(lane);
  return *first;
}

void ThreadCopies::start(const Warp& warp, const WarpCopy& copy) {
  const Agent first = first_agent(warp);
  for (const int lane : Lanes{copy.lanes}) {
    const Stamp stamp{
        .agent = first + lane, .time = kNever, .line = copy.instruction->line, .use = Use::kWrite};
    block_.shared.overwrite(stamp, copy.destinations[lane], copy.instruction->count);
  }
  Queue& queue = queues_[warp.index()];
  queue.pending.push_back({copy, queue.committed});
}

void ThreadCopies::commit(const Warp& warp) {
  for (const int lane : Lanes{warp.active()}) ++queues_[warp.index()].committed[lane];
}

void ThreadCopies::wait(const Warp& warp, uint32_t groups_left) {
  Queue& queue = queues_[warp.index()];
  for (auto& [copy, groups] : queue.pending) {
    for (const int lane : Lanes{copy.lanes & warp.active()}) {
      if (queue.committed[lane] - groups[lane] <= groups_left) continue;
      land(warp, copy, lane);
      copy.lanes &= ~lane_bit(lane);
    }
  }
  std::erase_if(queue.pending, [](const Pending& pending) { return pending.copy.lanes == 0; });
}

// From here on the copy counts as an ordinary write by the thread, so other threads need a barrier
// to see it.
void ThreadCopies::land(const Warp& warp, const WarpCopy& copy, int lane) {
  const int bytes = copy.instruction->count;
  const Stamp stamp{static_cast<Agent>(warp.thread(0)), lane_bit(lane), block_.ordering.now(),
                    copy.instruction->line, Use::kWrite};
  std::byte* destination = block_.shared.overwrite(stamp, copy.destinations[lane], bytes);
  std::fill(std::copy_n(copy.sources[lane], copy.source_bytes[lane], destination),
            destination + bytes, std::byte{0});
}

void ThreadCopies::finish_block() const {
  for (const Warp& warp : block_.warps) {
    const std::vector<Pending>& pending = queues_[warp.index()].pending;
    if (pending.empty()) continue;
    const WarpCopy& copy = pending.front().copy;
    block_.cluster.report(
        Error(Status::kLaunchFailed,
              "the block exited with a cp.async in flight; run cp.async.wait_all"),
        warp.thread(first_lane(copy.lanes)), *copy.instruction);
  }
}

}  // namespace fusile::sim
