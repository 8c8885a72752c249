// A kernel as text, for debugging.
#include "kernel/analysis.h"
#include "support/text.h"

namespace fusile::kernel {
namespace {

std::string describe(const std::vector<Axis>& axes) {
  return join(axes, ", ", [](const Axis& axis) {
    return format("{} < {}{}", Expr(axis.var), axis.extent, axis.collides ? " (collides)" : "");
  });
}

std::string describe(const Instr& instr) {
  using enum Instr::Kind;
  constexpr const char* kKinds[] = {"constant", "scalar", "index",   "test", "load",    "",
                                    "round",    "bound",  "nonzero", "row",  "running", "product"};
  std::string text = kKinds[static_cast<int>(instr.kind)];
  if (instr.kind == Apply || instr.kind == Running) text += to_string(instr.op);
  if (instr.kind == Constant) text += " " + to_string(instr.literal);
  if (instr.kind == Load || instr.kind == Row || instr.kind == Scalar)
    text += format(" #{}", instr.slot);
  for (const Id arg : instr.args) text += format(" t{}", arg);
  if (instr.kind == Index || instr.kind == Load || instr.kind == Bound)
    text += format(" [{}]", instr.index);
  return instr.when.empty() ? text : text + " when " + join(instr.when, " and ");
}

}  // namespace

std::string to_string(const Kernel& kernel) {
  constexpr const char* kEffects[] = {"store", "reduce", "partial", "scatter"};
  Writer out;
  out.open("{} for {}", kernel.name, describe(kernel.outer));
  for (const Stage& stage : kernel.stages) {
    out.open("for {}", describe(stage.axes));
    for (const Id id : needed(kernel.body, stage.effects)) {
      out.line("t{}: {} = {}", id, kernel.body[id].dtype, describe(kernel.body[id]));
    }
    for (const Effect& effect : stage.effects) {
      out.line("{} #{} [{}] t{}", kEffects[static_cast<int>(effect.kind)], effect.slot,
               effect.offset, effect.value);
    }
    out.close();
  }
  out.close();
  return out.text();
}

}  // namespace fusile::kernel
