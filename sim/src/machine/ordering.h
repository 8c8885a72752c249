// The happens-before relation within a cluster, kept as vector clocks. A thread "knows of" an
// access if that access happens before the thread's current instruction.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "lanes.h"

namespace fusile::sim {

// Something that accesses memory: a thread, by its index in the cluster, or asynchronous hardware.
// Warps are numbered through the cluster too.
using Agent = uint32_t;

using Time = uint32_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();

enum class Use : uint8_t { kRead, kWrite, kAtomic };

constexpr const char* name_of(Use use) {
  return use == Use::kRead ? "read" : use == Use::kWrite ? "write" : "atomic update";
}

// For each agent, the time up to which its accesses are known to have finished.
class Clock {
 public:
  Time known(Agent agent) const { return agent < known_.size() ? known_[agent] : 0; }
  // The same, but only for a thread's accesses that were followed by a proxy fence.
  Time fenced(Agent agent) const { return agent < fenced_.size() ? fenced_[agent] : 0; }

  void learn(Agent agent, Time time);
  void join(const Clock& other);

 private:
  friend class Ordering;

  std::vector<Time> known_;
  std::vector<Time> fenced_;
  // The warps at a barrier mostly bring the same clock; serial numbers let it be joined once.
  uint64_t serial_ = 0;
  uint64_t last_joined_ = 0;
};

// Threads share immutable clocks, so that a barrier costs one clock rather than one per thread.
using SharedClock = std::shared_ptr<const Clock>;

class Ordering {
 public:
  Ordering(int blocks, int warps_in_block);

  void start_cluster();
  int warps() const { return static_cast<int>(views_.size()); }

  // Time keeps increasing across clusters, so the records of earlier clusters need no erasing.
  Time now() const { return now_; }
  Time cluster_start() const { return cluster_start_; }
  Time tick() { return now_++; }

  // After a barrier in a cluster of one block, every earlier access by a thread happens before
  // every later one. Testing `is_settled` first lets most accesses skip the clocks.
  void settle() {
    if (blocks_ == 1) settled_before_ = now_;
  }
  bool is_settled(Agent agent, Time time) const {
    return time < settled_before_ && is_thread(agent);
  }

  // A block as a whole. Its time is that of the latest release by any of its threads.
  Agent block_agent(uint32_t rank) const { return warps() * kWarpSize + rank; }
  Agent new_agent(std::string name);
  bool is_thread(Agent agent) const { return agent < views_.size() * kWarpSize; }
  std::string name_of(Agent agent) const;

  SharedClock share(Clock clock);
  // Adds to `clock` what the lanes know and what they have done.
  void release(int warp, Mask lanes, Clock& clock);
  void acquire(int warp, Mask lanes, const Clock& clock);
  // A cheaper acquire, for a clock into which the lanes have just released.
  void adopt(int warp, Mask lanes, SharedClock clock);
  void fence_proxy(int warp, Mask lanes);

  // The lanes that do not know of what `agent` did at `time`.
  Mask unaware(int warp, Mask lanes, Agent agent, Time time) const {
    Mask behind = 0;
    for (const View& view : views_[warp]) {
      if (view.clock->known(agent) < time) behind |= view.lanes;
    }
    if (static_cast<int>(agent / kWarpSize) == warp) behind &= ~(Mask{1} << agent % kWarpSize);
    return behind & lanes;
  }
  // The lanes that do not know of a proxy fence after that access.
  Mask unfenced(int warp, Mask lanes, Agent agent, Time time) const;

 private:
  struct View {
    Mask lanes;
    SharedClock clock;
  };

  template <class Change>
  void update(int warp, Mask lanes, Change change);

  int blocks_;
  int warps_in_block_;
  std::vector<std::vector<View>> views_;  // For each warp, a partition of its lanes.
  std::vector<std::string> agent_names_;
  SharedClock blank_ = std::make_shared<Clock>();
  Time now_ = 1;
  Time cluster_start_ = 1;
  Time settled_before_ = 1;
  uint64_t serials_ = 0;
};

}  // namespace fusile::sim
