#include "machine/warp.h"

#include <utility>

#include "machine/cluster.h"

namespace fusile::sim {

Warp::Warp(Block& block, int index)
    : block_(block),
      kernel_(block.launch.kernel),
      constants_(kernel_.constants.data()),
      index_(index),
      id_(static_cast<int>(block.rank * block.thread_positions.size() / kWarpSize) + index) {}

void Warp::start(Mask lanes) {
  live_ = lanes;
  park(0, lanes);
  if (kernel_.uses_wgmma) wgmma_registers.reset(kernel_.register_count);
}

bool Warp::run() {
  if (live_ == 0) return false;
  if (storage_.registers.empty()) storage_ = block_.borrow_storage();
  const uint64_t& executed = block_.counters.warp_instructions;
  const uint64_t at_start = executed;
  bool may_have_changed = true;
  while (true) {
    if (may_have_changed) {
      for (Strand& strand : parked_) strand.stall_reason = nullptr;
    }
    if (!select_strand()) break;
    const uint64_t before = executed;
    const bool is_diverged = !parked_.empty();
    try {
      run_strand();
    } catch (const Error& error) {
      block_.cluster.report(error, thread(first_lane(active_ != 0 ? active_ : lanes_)),
                            kernel_.code[pc_]);
    } catch (const std::out_of_range&) {
      block_.cluster.report(Error(Status::kIllegalInstruction, "too few operands"),
                            thread(first_lane(active_)), kernel_.code[pc_]);
    }
    may_have_changed = is_diverged && executed != before;
  }
  if (live_ == 0) block_.return_storage(std::exchange(storage_, {}));
  return executed != at_start;
}

bool Warp::select_strand() {
  auto best = parked_.end();
  for (auto strand = parked_.begin(); strand != parked_.end(); ++strand) {
    if (strand->stall_reason != nullptr) continue;
    if (best == parked_.end() || kernel_.code[strand->pc].rank < kernel_.code[best->pc].rank) {
      best = strand;
    }
  }
  if (best == parked_.end()) return false;
  pc_ = best->pc;
  lanes_ = best->lanes;
  parked_.erase(best);
  return true;
}

// Returns when the lanes stall or exit, or when other lanes may deserve a turn.
void Warp::run_strand() {
  const Instruction* code = kernel_.code.data();
  uint64_t& executed = block_.counters.warp_instructions;
  while (true) {
    const Instruction& instruction = code[pc_];
    active_ = instruction.is_guarded ? lanes_ & predicate(instruction.guard) : lanes_;
    if (active_ != 0) {
      if (kernel_.uses_wgmma) wgmma_registers.observe(instruction);
      instruction.run(*this, instruction);
    }
    if (stall_reason_ != nullptr) {
      park(pc_, active_, std::exchange(stall_reason_, nullptr));
      return park(pc_ + 1, lanes_ & ~active_);
    }
    ++executed;
    if (!instruction.ends_block) {
      ++pc_;
      continue;
    }
    leave_block(instruction);
    if (lanes_ == 0 || !parked_.empty()) return park(pc_, lanes_);
  }
}

void Warp::leave_block(const Instruction& instruction) {
  const Mask jumping = instruction.target >= 0 ? active_ : 0;
  if (jumping != 0) block_.check_for_endless_loop();
  if (jumping != 0 && jumping == lanes_) {
    pc_ = instruction.target;
    return;
  }
  park(instruction.target, jumping);
  lanes_ &= ~jumping;
  ++pc_;
}

void Warp::park(int pc, Mask lanes, const char* stall_reason) {
  if (lanes == 0) return;
  for (Strand& strand : parked_) {
    if (strand.pc != pc) continue;
    strand.lanes |= lanes;
    strand.stall_reason = nullptr;
    return;
  }
  parked_.push_back({pc, lanes, stall_reason});
}

std::string Warp::describe_wait() const {
  std::string description;
  for (const Strand& strand : parked_) {
    description += text("\n  warp ", index_, ", lanes ", Hex{strand.lanes}, ", at PTX line ",
                        kernel_.code[strand.pc].line, ", waits for ", strand.stall_reason);
  }
  return description;
}

void Warp::report_deadlock(const std::string& others) const {
  const Strand& strand = parked_.front();
  block_.cluster.report(Error(Status::kLaunchFailed, "deadlock" + others),
                        thread(first_lane(strand.lanes)), kernel_.code[strand.pc]);
}

uint32_t Warp::uniform(const Operand& operand) const {
  const Row& values = read(operand);
  const auto value = static_cast<uint32_t>(values[first_lane(active_)]);
  for (const int lane : Lanes{operand.is_constant ? 0 : active_}) {
    if (static_cast<uint32_t>(values[lane]) == value) continue;
    fail_in(thread(lane), Status::kIllegalInstruction, "an operand differs between lanes: ", value,
            " and ", static_cast<uint32_t>(values[lane]));
  }
  return value + static_cast<uint32_t>(operand.offset);
}

void Warp::write(const Operand& operand, const Row& values) {
  Row& destination = modify(operand);
  if (active_ == live_) {
    destination = values;
  } else {
    for (const int lane : Lanes{active_}) destination[lane] = values[lane];
  }
}

void Warp::set_predicate(const Operand& operand, Mask lanes) {
  uint64_t& destination = modify(operand)[0];
  destination = (destination & ~active_) | (lanes & active_);
}

std::byte* Warp::local_memory(int lane) {
  return storage_.local_memory.data() + lane * kernel_.local_bytes;
}

void Warp::exit_active_lanes() {
  live_ &= ~active_;
  lanes_ &= ~active_;
  block_.barriers.note_exit(*this);
  block_.cluster.barrier.note_exit(*this);
}

bool Warp::gather(Mask lanes) {
  if ((lanes & ~active_) == 0) return true;
  stall("other lanes of its warp to reach the same instruction");
  return false;
}

}  // namespace fusile::sim
