#include "kernel/print.h"

#include "support/text.h"

namespace fusile::kernel {
namespace {

using Kind = Instr::Kind;

std::string name_of(sym::Symbol symbol) {
  constexpr const char* kPrefixes[] = {"s", "j", "v"};
  return format("{}{}", kPrefixes[static_cast<int>(symbol.kind)], symbol.id);
}

std::string text(const Expr& index) { return sym::to_string(index, name_of); }
std::string text(const sym::Cond& cond) { return sym::to_string(cond, name_of); }

std::string text(const std::vector<Axis>& axes) {
  return join(axes, ", ", [](const Axis& axis) {
    constexpr const char* kRoles[] = {"", " (row)", " (column)"};
    return format("{} < {}{}{}", name_of(axis.var), text(axis.extent),
                  kRoles[static_cast<int>(axis.role)], axis.collides ? " (collides)" : "");
  });
}

std::string text(const Kernel& kernel, const Instr& instr) {
  const std::string args = join(instr.args, ", ", [](Id arg) { return format("v{}", arg); });
  switch (instr.kind) {
    case Kind::Constant:
      return to_string(instr.literal);
    case Kind::Scalar:
      return format("real{}", instr.slot);
    case Kind::Index:
      return text(instr.index);
    case Kind::Test:
      return "true";
    case Kind::Load:
      return format("b{}[{}]", instr.slot, text(instr.index));
    case Kind::Apply:
      return format("{}({})", instr.op, args);
    case Kind::Round:
      return format("round({}, {})", args, instr.literal.dtype);
    case Kind::Bound:
      return format("{}({}, {})", instr.slot == 1 ? "wrapped" : "bounded", args, text(instr.index));
    case Kind::NonZero:
      return format("nonzero({})", args);
    case Kind::Row:
      return format("row{}", instr.slot);
    case Kind::Running:
      return format("running {}({})", instr.op, args);
    case Kind::Contract:
    case Kind::Fold:
      break;
  }
  const Depth& depth = kernel.depths.at(instr.slot);
  return format("{}({}) over {} < {}{}",
                instr.kind == Kind::Fold ? to_string(instr.op) : "contract", args,
                name_of(depth.axis.var), text(instr.index), depth.tf32 ? " in tf32" : "");
}

std::string text(const Effect& effect) {
  constexpr const char* kVerbs[] = {"store", "reduce", "partial", "scatter"};
  const std::string target = effect.kind == Effect::Kind::Reduce
                                 ? format("row{}", effect.slot)
                                 : format("b{}[{}]", effect.slot, text(effect.offset));
  return format("{} {} {}= v{}{}", kVerbs[static_cast<int>(effect.kind)], target,
                effect.combiner ? to_string(*effect.combiner) : "", effect.value,
                effect.factor ? format(" * v{}", *effect.factor) : "");
}

}  // namespace

// Must also print malformed kernels, so it never dereferences an operand.
std::string to_string(const Kernel& kernel) {
  Writer out;
  int slot = 0;
  out.open("kernel {}({}) for {}", kernel.name,
           join(kernel.buffers, ", ",
                [&](const Buffer& buffer) {
                  return format("{}b{}: {}", buffer.written ? "out " : "", slot++, buffer.dtype);
                }),
           kernel.outer.empty() ? "one point" : text(kernel.outer));
  if (kernel.chunks)
    out.line("{} counts chunks of {}", name_of(kernel.chunks->number), text(kernel.chunks->rows));
  for (Id id = 0; id < kernel.body.size(); ++id) {
    const Instr& instr = kernel.body[id];
    const std::string when = join(instr.when, " and ", [](auto& cond) { return text(cond); });
    out.line("v{}: {} = {}{}{}", id, instr.dtype, text(kernel, instr), when.empty() ? "" : " if ",
             when);
  }
  for (const Stage& stage : kernel.stages) {
    out.open("stage{}{}", stage.axes.empty() ? "" : " for ", text(stage.axes));
    for (const Effect& effect : stage.effects) out.line("{}", text(effect));
    out.close();
  }
  for (const auto& [run, column, effect] : kernel.cross_sums)
    out.line("cross sum for {}: {}", text(std::vector{run, column}), text(effect));
  out.close();
  return out.text();
}

}  // namespace fusile::kernel
