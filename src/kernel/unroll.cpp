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
  const auto accumulate = [&](Op op, int64_t point, Id so_far, Id term) {
    const DType dtype = builder[term].dtype;
    if (point == 0) so_far = builder.constant(ir::identity(op, dtype));
    return builder.apply(op, dtype, {so_far, term});
  };
  Stage plain;
  for (const Stage& stage : kernel.stages) {
    const std::vector<Id> ids = needed(kernel.body, stage.effects);
    std::map<Id, Id> scanned;
    for (int64_t point = 0; point < count(stage.axes).constant_part(); ++point) {
      Rewriter rewrite(kernel.body, builder, at_point(stage.axes, point), facts);
      for (const Id id : ids) {
        const Instr instr = builder[id];
        if (instr.kind == Instr::Kind::Row) rewrite.replace(id, rows.at(instr.slot));
        if (instr.kind != Instr::Kind::Running) continue;
        scanned[id] = accumulate(instr.op, point, scanned[id], rewrite(instr.args[0]));
        rewrite.replace(id, scanned[id]);
      }
      for (const Effect& original : stage.effects) {
        const Effect effect = rewrite(original);
        if (effect.kind != Effect::Kind::Reduce) {
          plain.effects.push_back(effect);
          continue;
        }
        rows[effect.slot] = accumulate(*effect.combiner, point, rows[effect.slot], effect.value);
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
    std::ranges::copy(rewrite(stage.effects), std::back_inserter(effects));
  }
  stage.effects = std::move(effects);
  axes.pop_back();
}

void unroll_columns(Kernel& kernel, const sym::Facts& sizes) {
  const sym::Facts facts = facts_of(kernel, sizes);
  Builder builder(kernel.body);
  const auto columns = static_cast<int>(kernel.outer.back().extent.constant_part());
  for (Stage& stage : kernel.stages) {
    const std::vector<Id> ids = needed(kernel.body, stage.effects);
    std::vector<Effect> effects;
    for (int column = 0; column < columns; ++column) {
      Rewriter rewrite(kernel.body, builder, at_point({&kernel.outer.back(), 1}, column), facts);
      for (const Id id : ids) {
        Instr own = builder[id];
        if (own.kind != Instr::Kind::Row && own.kind != Instr::Kind::Running) continue;
        own.slot = own.slot * columns + column;
        for (Id& arg : own.args) arg = rewrite(arg);
        rewrite.replace(id, builder.add(std::move(own), facts));
      }
      for (const Effect& original : stage.effects) {
        Effect& effect = effects.emplace_back(rewrite(original));
        if (effect.kind == Effect::Kind::Reduce) effect.slot = effect.slot * columns + column;
      }
    }
    stage.effects = std::move(effects);
  }
  kernel.outer.pop_back();
  kernel.across = false;
}

}  // namespace fusile::kernel
