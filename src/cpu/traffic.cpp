#include "cpu/traffic.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "cpu/tuning.h"
#include "kernel/analysis.h"

namespace fusile::cpu {

using kernel::Effect;
using kernel::Id;
using kernel::Instr;
using sym::Expr;

namespace {

int64_t cache_bytes() {
  static const int64_t kReported = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return std::clamp(kReported, tuning().least_cache_bytes, tuning().most_cache_bytes);
}

}  // namespace

bool outgrows_the_caches(const kernel::Kernel& kernel, sym::Oracle& oracle) {
  kernel::Dependence dependence(kernel);
  std::map<int, Expr> touched;  // elements, by buffer
  for (const kernel::Stage& stage : kernel.stages) {
    const auto access = [&](int slot, const Expr& offset) {
      Expr elements = 1;
      for (const auto* axes : {&kernel.outer, &stage.axes}) {
        for (const kernel::Axis& axis : *axes) {
          if (dependence.on(offset, axis.var)) elements = elements * axis.extent;
        }
      }
      touched[slot] = touched[slot] + elements;
    };
    for (const Id id : needed(kernel.body, stage.effects)) {
      const Instr& instr = kernel.body[id];
      if (instr.kind == Instr::Kind::Load) access(instr.slot, instr.index);
    }
    for (const Effect& effect : stage.effects) {
      if (effect.kind == Effect::Kind::Store) access(effect.slot, effect.offset);
    }
  }
  Expr bytes = 0;
  for (const auto& [slot, elements] : touched) {
    const kernel::Buffer& buffer = kernel.buffers[slot];
    bytes = bytes + min(elements, buffer.reach + 1) * ir::bytes(buffer.dtype);
  }
  return oracle.prefers(sym::at_most(cache_bytes(), bytes));
}

std::set<int> write_only_buffers(const kernel::Kernel& kernel) {
  std::set<int> slots;
  for (const kernel::Stage& stage : kernel.stages) {
    for (const Effect& effect : stage.effects) {
      if (effect.kind == Effect::Kind::Store) slots.insert(effect.slot);
    }
  }
  for (const Instr& instr : kernel.body) {
    if (instr.kind == Instr::Kind::Load) slots.erase(instr.slot);
  }
  return slots;
}

}  // namespace fusile::cpu
