// Barrier objects in shared memory, which count arrivals and bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "machine/ordering.h"

namespace fusile::sim {

class Block;
class Warp;

class Mbarrier {
 public:
  Mbarrier(Agent agent, Agent initializer, Time initialized_at, int arrivals);

  // `published` is what the arriving thread releases.
  void arrive(int thread, int count, const Clock& published);
  void expect_bytes(int64_t bytes);
  void deliver_bytes(int64_t bytes, Time time);

  // If the phase with this parity is over, returns the clock that its waiters acquire. Otherwise
  // null.
  const Clock* try_wait(uint32_t parity);

  bool is_awaited() const { return is_awaited_; }
  // The agent that stands for the copies that complete on this barrier.
  Agent agent() const { return agent_; }

 private:
  friend class Mbarriers;

  void advance_if_complete();

  Agent agent_;
  Agent initializer_;
  Time initialized_at_;
  int expected_arrivals_;
  int pending_arrivals_;
  int64_t pending_bytes_ = 0;
  uint64_t phase_ = 0;
  bool is_awaited_ = false;
  bool previous_phase_seen_ = true;
  Clock gathering_;
  Clock completed_;
};

class Mbarriers {
 public:
  static constexpr uint32_t kBytes = 8;

  explicit Mbarriers(Block& block) : block_(block) {}

  void reset();
  void initialize(const Warp& warp, int lane, uint32_t address, uint32_t arrivals, int line);
  void invalidate(const Warp& warp, int lane, uint32_t address);
  // Fails unless a barrier's initialisation at this address happens before the lanes' access.
  Mbarrier& at(const Warp& warp, Mask lanes, uint32_t address);
  Mbarrier* find(uint32_t address);

  std::string describe_awaited() const;

 private:
  void free_bytes(uint32_t address);

  Block& block_;
  std::map<uint32_t, Mbarrier> barriers_;
};

}  // namespace fusile::sim
