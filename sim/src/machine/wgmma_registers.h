// Which of a warp's registers belong to a wgmma that has not been waited for.
//
// A wgmma computes its result when it is issued, but any use of its registers before the wait is a
// fault, so no program can tell. A plain mov passes a register's state on instead: compilers emit
// such copies around inline assembly, and ptxas removes them.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "ptx/kernel.h"

namespace fusile::sim {

class WgmmaRegisters {
 public:
  void reset(uint32_t register_count);

  // Checks an instruction that is about to execute.
  void observe(const Instruction& instruction);

  void fence() { ++fences_; }
  // Returns the wgmma's number, counting from 1.
  uint32_t issue(std::span<const Operand> registers);
  void commit() { group_ends_.push_back(issued_); }
  // Returns the number of the last wgmma that has finished.
  uint32_t wait(uint32_t groups_left);

 private:
  struct State {
    uint32_t wgmma = 0;             // The last wgmma to use the register.
    uint32_t fences_when_used = 0;  // The fence count when any other instruction last used it.
  };

  std::vector<State> states_;
  std::deque<uint32_t> group_ends_;
  uint32_t fences_ = 0;
  uint32_t issued_ = 0;
  uint32_t finished_ = 0;
};

}  // namespace fusile::sim
