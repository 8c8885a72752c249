#include "machine/warpgroups.h"

#include <algorithm>

#include "machine/block.h"

namespace fusile::sim {

void Warpgroups::reset() {
  groups_.assign(round_up(block_.warps.size(), kWarpsPerGroup) / kWarpsPerGroup, {});
  register_counts_.clear();
  spare_registers_ = 0;
}

std::span<Warp> Warpgroups::arrive(Warp& warp, const Instruction& instruction) {
  const size_t index = warp.index() / kWarpsPerGroup;
  if (warp.active() != kAllLanes || (index + 1) * kWarpsPerGroup > block_.warps.size()) {
    fail(Status::kIllegalInstruction, "all 128 threads of a warpgroup must execute this");
  }
  Group& group = groups_[index];
  if (group.arrived > 0 && group.instruction != &instruction) {
    fail(Status::kIllegalInstruction, "another warp of this warpgroup is at PTX line ",
         group.instruction->line, "; all four must execute the same instruction");
  }
  group.instruction = &instruction;
  if (++group.arrived < kWarpsPerGroup) return {};
  group.arrived = 0;
  const auto warps = std::span(block_.warps).subspan(index * kWarpsPerGroup, kWarpsPerGroup);
  for (Warp& member : warps) member.resume();
  return warps;
}

Agent Warpgroups::tensor_cores(const Warp& warp) {
  const int index = warp.index() / kWarpsPerGroup;
  std::optional<Agent>& agent = groups_[index].tensor_cores;
  if (!agent) agent = block_.ordering.new_agent(text("a wgmma of warpgroup ", index));
  return *agent;
}

int Warpgroups::registers_at_entry() const {
  constexpr uint64_t kRegistersPerSm = 65536;
  constexpr uint64_t kMostPerThread = 256;
  const syntax::LaunchBounds& bounds = block_.launch.kernel.bounds;
  if (bounds.max_registers != 0) return static_cast<int>(bounds.max_registers);
  const uint64_t threads = std::max(bounds.max_threads, bounds.required_threads);
  if (threads == 0) {
    fail(Status::kIllegalInstruction,
         "setmaxnreg needs a known register count at entry; give the kernel __launch_bounds__");
  }
  const uint64_t share = kRegistersPerSm / threads / bounds.min_blocks;
  return static_cast<int>(std::min(share / 8 * 8, kMostPerThread));
}

bool Warpgroups::set_register_count(const Warp& warp, int count, bool increases) {
  if (count < 24 || count > 256 || count % 8 != 0) {
    fail(Status::kIllegalInstruction, "setmaxnreg takes a multiple of 8 from 24 to 256, not ",
         count);
  }
  if (register_counts_.empty()) register_counts_.assign(block_.warps.size(), registers_at_entry());
  int& current = register_counts_[warp.index()];
  if (increases ? count < current : count > current) {
    fail(Status::kIllegalInstruction, "setmaxnreg.", increases ? "inc" : "dec", " cannot go from ",
         current, " registers to ", count);
  }
  if (count - current > spare_registers_) return false;
  spare_registers_ -= count - current;
  current = count;
  return true;
}

}  // namespace fusile::sim
