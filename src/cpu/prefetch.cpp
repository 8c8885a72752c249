#include "cpu/prefetch.h"

#include <algorithm>

#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

using kernel::Instr;

/// Whether one of the loads had the same address a step earlier along an outer axis, as weights
/// do, and all of a window but its leading corner.
bool was_just_read(const Function& f, sym::Symbol var, const Instr& load,
                   std::span<const Instr> loads) {
  return std::ranges::any_of(f.kernel.outer, [&](const Axis& axis) {
    if (axis.var == var || !f.kernel.depths.empty()) return false;
    const Expr later = sym::substitute(load.index, axis.var, axis.var + Expr(1));
    const auto is_there = [&](const Instr& other) {
      return other.slot == load.slot && other.index == later;
    };
    const auto moves_it = [&](const Axis& any) {
      return any.var != var && load.index.uses(any.var);
    };
    return later == load.index ? std::ranges::none_of(f.kernel.outer, moves_it)
                               : std::ranges::any_of(loads, is_there);
  });
}

}  // namespace

std::set<int> buffers_read_along(const kernel::Kernel& kernel, std::span<const Effect> effects,
                                 sym::Symbol var) {
  std::set<int> slots;
  for (const Id id : needed(kernel.body, effects)) {
    const Instr& load = kernel.body[id];
    if (load.kind == Instr::Kind::Load && load.index.uses(var)) slots.insert(load.slot);
  }
  return slots;
}

void prefetch(const Emitter& block, std::span<const Effect> effects, sym::Symbol var,
              const PrefetchPlan& ahead) {
  Function& f = block.function();
  std::vector<Instr> loads;
  for (const Id id : needed(f.kernel.body, effects)) {
    const Instr& load = f.kernel.body[id];
    if (load.kind == Instr::Kind::Load && ahead.slots.contains(load.slot) &&
        operands(load).empty() && f.dependence.stride(load.index, var) == Expr(1)) {
      loads.push_back(load);
    }
  }
  std::set<std::string> lines;
  for (const Instr& load : loads) {
    const std::optional<Expr> stride = f.dependence.stride(load.index, ahead.var);
    if (!stride || was_just_read(f, var, load, loads)) continue;
    lines.insert(format("prefetch({} + ({}));", f.pointer(load.slot),
                        block.print(load.index + *stride * ahead.steps)));
  }
  // The last-level cache is slow enough to prefetch from too, but that would slow a cheap step.
  const int64_t hidden = cost_along(f, effects, var) / tuning().cost_to_hide_prefetch - 1;
  if (!f.is_large && !ahead.is_scattered && hidden < std::ssize(lines)) return;
  for (const std::string& line : lines) f.out.line("{}", line);
}

std::vector<std::string> rows_gathered_later(const Emitter& block, std::span<const Effect> effects,
                                             sym::Symbol var) {
  Function& f = block.function();
  constexpr int kRowsAhead = 4;
  std::vector<std::string> addresses;
  // In these cases a load of an index may be in bounds only at the present row.
  if (f.kernel.chunks || !f.kernel.depths.empty()) return addresses;
  const kernel::Body& body = f.kernel.body;
  for (const Id id : needed(body, effects)) {
    const std::vector<Id> bounds = operands(body[id]);
    if (body[id].kind != Instr::Kind::Load || bounds.size() != 1 ||
        f.dependence.stride(body[id].index, var) != Expr(1)) {
      continue;
    }
    const Instr& index = body[body[bounds[0]].args[0]];
    const auto moves_it = [&](const Axis& axis) { return index.index.uses(axis.var); };
    const auto row = std::find_if(f.kernel.outer.rbegin(), f.kernel.outer.rend(), moves_it);
    if (index.kind != Instr::Kind::Load || !index.when.empty() || !operands(index).empty() ||
        row == f.kernel.outer.rend()) {
      continue;
    }
    const Expr later = min(row->var + Expr(kRowsAhead), row->extent - 1);
    const Expr picked = f.define(format(
        "{}[{}]", f.pointer(index.slot),
        kernel::IndexPrinter(f.sizes, f.facts)(sym::substitute(index.index, row->var, later))));
    const Expr offset = sym::substitute(body[id].index, kernel::symbol_of(bounds[0]), picked);
    addresses.push_back(format("{} + ({})", f.pointer(body[id].slot), block.print(offset)));
  }
  return addresses;
}

}  // namespace fusile::cpu
