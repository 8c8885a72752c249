// Groups of four warps that execute wgmma and setmaxnreg together.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "machine/ordering.h"

namespace fusile::sim {

class Block;
class Warp;
struct Instruction;

inline constexpr int kWarpsPerGroup = 4;

class Warpgroups {
 public:
  explicit Warpgroups(Block& block) : block_(block) {}

  void reset();

  // Notes a warp's arrival at an instruction. For the last of the four, resumes them all and
  // returns them; for the others, returns nothing.
  std::span<Warp> arrive(Warp& warp, const Instruction& instruction);

  // The agent for the warpgroup's wgmmas, as readers of shared memory. A wgmma's number is its
  // time.
  Agent tensor_cores(const Warp& warp);

  // Returns false, changing nothing, if the block has too few registers to spare.
  bool set_register_count(const Warp& warp, int count, bool increases);

 private:
  struct Group {
    int arrived = 0;
    const Instruction* instruction = nullptr;
    std::optional<Agent> tensor_cores;
  };

  int registers_at_entry() const;

  Block& block_;
  std::vector<Group> groups_;
  std::vector<int> register_counts_;  // Per thread, for each warp. Empty until one changes.
  int spare_registers_ = 0;
};

}  // namespace fusile::sim
