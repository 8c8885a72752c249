#include "cpu/phases.h"

#include <algorithm>

#include "cpu/tuning.h"
#include "sym/simplify.h"

namespace fusile::cpu {

using kernel::Instr;

std::optional<Phases> unroll_phases(const Emitter& block, const Range& range,
                                    std::span<const Effect> effects) {
  Function& f = block.function();
  const auto is_plain_store = [&](const Effect& effect) {
    return effect.kind == Effect::Kind::Store &&
           f.dependence.stride(effect.offset, range.var) == Expr(1);
  };
  if (!std::ranges::all_of(effects, is_plain_store)) return std::nullopt;
  const std::vector<Id> ids = needed(f.kernel.body, effects);
  std::vector<Expr> gathered;
  for (const Id id : ids) {
    const Instr& instr = f.kernel.body[id];
    if (instr.kind == Instr::Kind::Running) return std::nullopt;
    if (instr.kind != Instr::Kind::Load ||
        f.dependence.stride(sym::without_clamps(instr.index), range.var)) {
      continue;
    }
    if (!operands(instr).empty()) return std::nullopt;
    gathered.push_back(instr.index);
  }

  for (int count = 2; !gathered.empty() && count <= tuning().short_axis; ++count) {
    const auto becomes_strided = [&](const Expr& index) {
      const Expr first = sym::substitute(index, range.var, count * Expr(range.var));
      return sym::stride_of(sym::without_clamps(sym::simplify(first, f.facts)), range.var)
          .has_value();
    };
    if (count * std::ssize(ids) > tuning().unrolled_instructions ||
        !sym::divide_exactly(range.begin, count) ||
        !std::ranges::all_of(gathered, becomes_strided)) {
      continue;
    }
    Phases phases{count, f.add_axis(ceil_div(f.extent_of(range.var), count)).var};
    // The stores to one buffer are adjacent, so that they become whole vectors.
    for (const Effect& effect : effects) {
      for (int phase = 0; phase < count; ++phase) {
        const auto at = [&](sym::Symbol var) {
          return var == range.var ? count * Expr(phases.quotient) + phase : Expr(var);
        };
        phases.effects.push_back(kernel::Rewriter(f.kernel.body, f.builder, at, f.facts)(effect));
      }
    }
    return phases;
  }
  return std::nullopt;
}

}  // namespace fusile::cpu
