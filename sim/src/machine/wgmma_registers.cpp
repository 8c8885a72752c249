#include "machine/wgmma_registers.h"

#include "error.h"

namespace fusile::sim {

void WgmmaRegisters::reset(uint32_t register_count) {
  *this = {};
  states_.resize(register_count);
}

void WgmmaRegisters::observe(const Instruction& instruction) {
  if (instruction.role == RegisterRole::kWgmma) return;
  if (instruction.role == RegisterRole::kCopy && !instruction[0].is_constant) {
    const Operand& source = instruction[1];
    states_[instruction[0].index] = source.is_constant ? State{} : states_[source.index];
    return;
  }
  for (const Operand& operand : instruction.operands) {
    if (operand.is_constant) continue;
    State& state = states_[operand.index];
    if (state.wgmma > finished_) {
      fail(Status::kLaunchFailed,
           "use of a register that a wgmma in flight owns; commit the wgmma and run "
           "wgmma.wait_group first");
    }
    state.fences_when_used = fences_;
  }
}

uint32_t WgmmaRegisters::issue(std::span<const Operand> registers) {
  ++issued_;
  for (const Operand& operand : registers) {
    if (operand.is_constant) continue;
    State& state = states_[operand.index];
    if (state.fences_when_used == fences_) {
      fail(Status::kLaunchFailed,
           "missing wgmma.fence: one must precede the first wgmma, and follow any other use of its "
           "registers");
    }
    state.wgmma = issued_;
  }
  return issued_;
}

uint32_t WgmmaRegisters::wait(uint32_t groups_left) {
  while (group_ends_.size() > groups_left) {
    finished_ = group_ends_.front();
    group_ends_.pop_front();
  }
  return finished_;
}

}  // namespace fusile::sim
