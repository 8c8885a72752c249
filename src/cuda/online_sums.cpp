#include "cuda/online_sums.h"

#include <algorithm>
#include <utility>

namespace fusile::cuda {
namespace {

using kernel::Axis;
using kernel::Effect;
using kernel::Id;
using kernel::Instr;
using kernel::Stage;

bool applies(const Instr& instr, ir::Op op) {
  return instr.kind == Instr::Kind::Apply && instr.op == op;
}

bool reduces(const Effect& effect, ir::Op op) {
  return effect.kind == Effect::Kind::Reduce && effect.combiner == op;
}

/// The Row instruction `m`, if `sum` adds up exp(x - m) and `stage` finds m as the maximum of x.
std::optional<Id> maximum_of(const kernel::Body& body, const Effect& sum, const Stage& stage) {
  const Instr& term = body[sum.value];
  // In float64 the exponentials are the bottleneck, and rescaling the sum would add more of them.
  if (!reduces(sum, ir::Op::Add) || !applies(term, ir::Op::Exp) || term.dtype != ir::DType::F32)
    return std::nullopt;
  const Instr& exponent = body[term.args[0]];
  if (!applies(exponent, ir::Op::Sub)) return std::nullopt;
  const Instr& subtracted = body[exponent.args[1]];
  const auto is_maximum = [&](const Effect& effect) {
    return reduces(effect, ir::Op::Max) && effect.value == exponent.args[0] &&
           subtracted.kind == Instr::Kind::Row && subtracted.slot == effect.slot;
  };
  if (std::ranges::none_of(stage.effects, is_maximum)) return std::nullopt;
  return exponent.args[1];
}

}  // namespace

OnlineSums take_sums_online(const kernel::Body& body, std::vector<Stage>& stages) {
  OnlineSums sums;
  for (auto early = stages.begin(); early != stages.end(); ++early) {
    for (auto late = early + 1; late != stages.end() && !early->axes.empty(); ++late) {
      if (!std::ranges::equal(early->axes, late->axes, {}, &Axis::var, &Axis::var)) continue;
      for (Effect& effect : std::exchange(late->effects, {})) {
        const std::optional<Id> maximum = maximum_of(body, effect, *early);
        if (maximum) sums[effect.slot] = *maximum;
        (maximum ? early : late)->effects.push_back(std::move(effect));
      }
    }
  }
  return sums;
}

}  // namespace fusile::cuda
