#include "kernel/unroll.h"

#include <map>

#include "kernel/analysis.h"
#include "kernel/builder.h"

namespace fusile::kernel {
namespace {

/// The values of the axes at point number `point`.
sym::Substitution at_point(std::span<const Axis> axes, int64_t point) {
  std::map<sym::Symbol, Expr> values;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    values[axis->var] = point % axis->extent.constant_part();
    point /= axis->extent.constant_part();
  }
  return [values](sym::Symbol var) {
    const auto found = values.find(var);
    return found != values.end() ? std::optional(found->second) : std::nullopt;
  };
}

}  // namespace

void unroll_stages(Kernel& kernel, const sym::Facts& sizes) {
  const sym::Facts facts = facts_of(kernel, sizes);
  Builder builder(kernel.body);
  std::map<int, Id> rows;
  Stage plain;
  for (const Stage& stage : kernel.stages) {
    const std::vector<Id> ids = needed(kernel.body, stage.effects);
    for (int64_t point = 0; point < count(stage.axes).constant_part(); ++point) {
      Rewriter rewrite(kernel.body, builder, at_point(stage.axes, point), facts);
      for (const Id id : ids) {
        if (builder[id].kind == Instr::Kind::Row) rewrite.replace(id, rows.at(builder[id].slot));
      }
      for (const Effect& original : stage.effects) {
        const Effect effect = rewrite(original);
        if (effect.kind != Effect::Kind::Reduce) {
          plain.effects.push_back(effect);
          continue;
        }
        const DType dtype = builder[effect.value].dtype;
        const Id so_far =
            point > 0 ? rows[effect.slot] : builder.constant(ir::identity(*effect.combiner, dtype));
        rows[effect.slot] = builder.apply(*effect.combiner, dtype, {so_far, effect.value});
      }
    }
  }
  kernel.stages = {std::move(plain)};
  kernel.across = false;
}

void unroll_last_axis(Kernel& kernel, std::vector<Axis>& axes, Stage& stage,
                      const sym::Facts& sizes) {
  const sym::Facts facts = facts_of(kernel, sizes);
  Builder builder(kernel.body);
  std::vector<Effect> effects;
  for (int64_t point = 0; point < axes.back().extent.constant_part(); ++point) {
    Rewriter rewrite(kernel.body, builder, at_point({&axes.back(), 1}, point), facts);
    for (const Effect& effect : stage.effects) effects.push_back(rewrite(effect));
  }
  stage.effects = std::move(effects);
  axes.pop_back();
}

}  // namespace fusile::kernel
