#include "kernel/analysis.h"

#include <algorithm>
#include <map>

namespace fusile::kernel {

using Kind = Instr::Kind;
using sym::Symbol;

namespace {

void add_bounds(const Expr& e, std::vector<Id>& ids) {
  for (const Symbol symbol : e.symbols()) {
    if (symbol.kind == Symbol::Kind::Data) ids.push_back(symbol.id);
  }
}

/// The outer axis, other than the last, along which a load is contiguous.
std::optional<size_t> transposed_axis(const Kernel& kernel, Dependence& dependence, Id id) {
  const Instr& load = kernel.body[id];
  if (load.kind != Kind::Load) return std::nullopt;
  const std::optional<Expr> along_last = dependence.stride(load.index, kernel.outer.back().var);
  if (!along_last || *along_last == 0 || *along_last == 1) return std::nullopt;
  for (size_t i = 0; i + 1 < kernel.outer.size(); ++i) {
    if (dependence.stride(load.index, kernel.outer[i].var) == Expr(1)) return i;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Id> operands(const Instr& instr) {
  std::vector<Id> ids = instr.args;
  add_bounds(instr.index, ids);
  for (const sym::Cond& cond : instr.when) add_bounds(cond.expr, ids);
  return ids;
}

std::vector<Id> operands(const Effect& effect) {
  std::vector<Id> ids{effect.value};
  if (effect.factor) ids.push_back(*effect.factor);
  add_bounds(effect.offset, ids);
  return ids;
}

std::vector<Id> needed(const Body& body, std::span<const Effect> effects,
                       const std::function<bool(Id)>& is_given) {
  std::set<Id> found;
  std::vector<Id> pending;
  const auto visit = [&](const std::vector<Id>& ids) {
    for (const Id id : ids) {
      if (found.insert(id).second) pending.push_back(id);
    }
  };
  for (const Effect& effect : effects) visit(operands(effect));
  while (!pending.empty()) {
    const Id id = pending.back();
    pending.pop_back();
    if (!is_given || !is_given(id)) visit(operands(body[id]));
  }
  return {found.begin(), found.end()};
}

std::vector<Id> needed(const Body& body, Id value, const std::function<bool(Id)>& is_given) {
  const Effect use{.value = value};
  return needed(body, {&use, 1}, is_given);
}

std::vector<Id> needed_outside_depths(const Body& body, std::span<const Effect> effects) {
  return needed(body, effects, [&](Id id) { return body[id].runs_along_depth(); });
}

const std::set<Symbol>& Dependence::of(Id id) {
  while (sets_.size() < kernel_.body.size()) {
    const Instr& instr = kernel_.body[sets_.size()];
    std::set<Symbol> vars;
    const auto add_loops = [&](const Expr& e) {
      for (const Symbol symbol : e.symbols()) {
        if (symbol.kind == Symbol::Kind::Loop) vars.insert(symbol);
      }
    };
    add_loops(instr.index);
    for (const sym::Cond& cond : instr.when) add_loops(cond.expr);
    for (const Id operand : operands(instr))
      vars.insert(sets_[operand].begin(), sets_[operand].end());
    if (instr.runs_along_depth()) vars.erase(kernel_.depths[instr.slot].axis.var);
    if (instr.kind == Kind::Row || instr.kind == Kind::Running) {
      for (const Axis& axis : kernel_.outer) vars.insert(axis.var);
    }
    // A kernel with a scan has one stage, whose axis is gone once it has been unrolled.
    if (instr.kind == Kind::Running) {
      for (const Axis& axis : kernel_.stages[0].axes) vars.insert(axis.var);
    }
    sets_.push_back(std::move(vars));
  }
  return sets_[id];
}

bool Dependence::on(const Expr& index, Symbol var) {
  return std::ranges::any_of(index.symbols(), [&](Symbol symbol) {
    return symbol == var || (symbol.kind == Symbol::Kind::Data && on(symbol.id, var));
  });
}

std::optional<Expr> Dependence::stride(const Expr& offset, Symbol var) {
  for (const Symbol symbol : offset.symbols()) {
    if (symbol.kind == Symbol::Kind::Data && on(symbol.id, var)) return std::nullopt;
  }
  return sym::stride_of(offset, var);
}

std::vector<Effect> all_effects(const Kernel& kernel) {
  std::vector<Effect> effects;
  for (const Stage& stage : kernel.stages)
    effects.insert(effects.end(), stage.effects.begin(), stage.effects.end());
  for (const CrossSum& cross : kernel.cross_sums) effects.push_back(cross.effect);
  return effects;
}

std::vector<Axis> all_axes(const Kernel& kernel) {
  std::vector<Axis> axes = kernel.outer;
  for (const Stage& stage : kernel.stages) {
    for (const Axis& axis : stage.axes) {
      if (std::ranges::count(axes, axis.var, &Axis::var) == 0) axes.push_back(axis);
    }
  }
  for (const Depth& depth : kernel.depths) axes.push_back(depth.axis);
  if (!kernel.cross_sums.empty()) axes.push_back(kernel.cross_sums[0].run);
  for (const CrossSum& cross : kernel.cross_sums) axes.push_back(cross.column);
  if (kernel.chunks)
    axes.push_back({kernel.chunks->number, ceil_div(count(kernel.outer), kernel.chunks->rows)});
  return axes;
}

sym::Facts facts_of(const Kernel& kernel, const sym::Facts& sizes) {
  sym::Facts facts(&sizes);
  for (const Axis& axis : kernel.outer) facts.bound(axis.var, axis.extent);
  for (const Stage& stage : kernel.stages) {
    for (const Axis& axis : stage.axes) facts.bound(axis.var, axis.extent);
  }
  for (const Depth& depth : kernel.depths) facts.bound(depth.axis.var, depth.axis.extent);
  if (kernel.chunks) facts.bound(kernel.chunks->number, count(kernel.outer));
  return facts;
}

Expr count(std::span<const Axis> axes) {
  Expr points = 1;
  for (const Axis& axis : axes) points = points * axis.extent;
  return points;
}

Expr flat_index(std::span<const Axis> axes) {
  Expr index = 0;
  for (const Axis& axis : axes) index = index * axis.extent + axis.var;
  return index;
}

int cost(const Instr& instr) {
  constexpr int kRounding = 4;
  switch (instr.kind) {
    case Kind::Constant:
    case Kind::Scalar:
    case Kind::Row:
    case Kind::Contract:
    case Kind::Fold:
      return 0;
    case Kind::Apply:
      return instr.op == Op::Cast && ir::is_narrow_float(instr.dtype) ? kRounding
                                                                      : ir::info(instr.op).cost;
    case Kind::Round:
      return kRounding;
    default:
      return 1;
  }
}

std::optional<Transposes> find_transposes(const Kernel& kernel) {
  if (kernel.outer.size() < 2 || kernel.stages.size() != 1) return std::nullopt;
  const Stage& stage = kernel.stages[0];
  const auto is_store = [](const Effect& effect) { return effect.kind == Effect::Kind::Store; };
  if (!stage.axes.empty() || !std::ranges::all_of(stage.effects, is_store)) return std::nullopt;

  // A value is computed before the transposition if it depends on a transposed load and on no load
  // along the last axis. Transposing as late as possible usually moves the narrowest types.
  Dependence dependence(kernel);
  const std::vector<Id> ids = needed(kernel.body, stage.effects);
  std::optional<size_t> axis;
  std::set<Id> before, after, crossing;
  const auto cross = [&](const std::vector<Id>& used) {
    for (const Id id : used) {
      if (before.contains(id)) crossing.insert(id);
    }
  };
  for (const Id id : ids) {
    const Instr& instr = kernel.body[id];
    const std::vector<Id> used = operands(instr);
    const auto any_in = [&](const std::set<Id>& side) {
      return std::ranges::any_of(used, [&](Id operand) { return side.contains(operand); });
    };
    const std::optional<size_t> own = transposed_axis(kernel, dependence, id);
    if (!axis) axis = own;
    const bool is_turned = own && own == axis;
    const bool runs_along_last = instr.kind == Kind::Load && !is_turned &&
                                 dependence.on(id, kernel.outer.back().var) &&
                                 dependence.of(id).size() > 1;
    if (any_in(after) || runs_along_last || instr.kind == Kind::Bound) {
      if (dependence.on(id, kernel.outer.back().var)) after.insert(id);
      cross(used);
    } else if (is_turned || any_in(before)) {
      before.insert(id);
    }
  }
  for (const Effect& effect : stage.effects) cross(operands(effect));
  if (crossing.empty()) return std::nullopt;
  return Transposes{*axis, {crossing.begin(), crossing.end()}};
}

}  // namespace fusile::kernel
