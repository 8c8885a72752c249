// Thirty-two threads that execute together, and what an instruction's handler may ask of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "error.h"
#include "lanes.h"
#include "machine/wgmma_registers.h"
#include "ptx/kernel.h"

namespace fusile::sim {

class Block;

// The storage that a warp needs only while it runs. Warps that never wait for each other reuse one
// instance, which stays in the host's cache.
struct WarpStorage {
  std::vector<Row> registers;  // A predicate is a Mask in the first element of its row.
  std::vector<std::byte> local_memory;
};

class Warp {
 public:
  Warp(Block& block, int index);

  void start(Mask lanes);
  // Runs until every lane has exited or must wait. Returns whether any instruction completed.
  bool run();
  [[noreturn]] void report_deadlock(const std::string& others) const;
  std::string describe_wait() const;

  Block& block() const { return block_; }
  int index() const { return index_; }  // The warp's index in its block.
  // The warp's index in its cluster. Threads are numbered across the cluster too.
  int id() const { return id_; }
  int thread(int lane) const { return id_ * kWarpSize + lane; }
  Mask active() const { return active_; }  // The lanes executing this instruction.
  Mask live() const { return live_; }      // The lanes that have not exited.

  const Row& read(const Operand& operand) const {
    return (operand.is_constant ? constants_ : storage_.registers.data())[operand.index];
  }
  // The value of an operand on which all active lanes must agree.
  uint32_t uniform(const Operand& operand) const;
  Mask predicate(const Operand& operand) const {
    auto lanes = static_cast<Mask>(read(operand)[0]);
    if (operand.is_constant && lanes != 0) lanes = kAllLanes;
    return operand.negated ? ~lanes : lanes;
  }

  // Both leave inactive lanes as they are.
  void write(const Operand& operand, const Row& values);
  void set_predicate(const Operand& operand, Mask lanes);
  Row& modify(const Operand& operand) {
    if (operand.is_constant) fail(Status::kIllegalInstruction, "the destination is a constant");
    return storage_.registers[operand.index];
  }

  std::byte* local_memory(int lane);
  void exit_active_lanes();

  // Retries the instruction later. `reason` completes "waits for".
  void stall(const char* reason) { stall_reason_ = reason; }
  // Whether all of these lanes are active. Stalls if not.
  bool gather(Mask lanes);

  // For instructions at which whole warps meet. Calls `arrive` once, and stalls until some warp
  // calls resume(), perhaps from within `arrive`. Returns whether that has happened.
  template <class Arrive>
  bool meet(const char* reason, Arrive arrive) {
    if (meeting_ == Meeting::kNone) {
      if (!gather(live_)) return false;
      meeting_ = Meeting::kWaiting;
      arrive();
    }
    if (meeting_ == Meeting::kWaiting) {
      stall(reason);
      return false;
    }
    meeting_ = Meeting::kNone;
    return true;
  }
  void resume() { meeting_ = Meeting::kResumed; }

  Mask carry = 0;  // The flag that add.cc and its like set.
  WgmmaRegisters wgmma_registers;

 private:
  enum class Meeting : uint8_t { kNone, kWaiting, kResumed };

  // Lanes that are at the same instruction.
  struct Strand {
    int pc;
    Mask lanes;
    const char* stall_reason;
  };

  bool select_strand();
  void run_strand();
  void leave_block(const Instruction& instruction);
  void park(int pc, Mask lanes, const char* stall_reason = nullptr);

  Block& block_;
  const Kernel& kernel_;
  const Row* constants_;
  int index_;
  int id_;
  WarpStorage storage_;
  std::vector<Strand> parked_;
  int pc_ = 0;
  Mask lanes_ = 0;  // The strand that is running.
  Mask active_ = 0;
  Mask live_ = 0;
  const char* stall_reason_ = nullptr;
  Meeting meeting_ = Meeting::kNone;
};

}  // namespace fusile::sim
