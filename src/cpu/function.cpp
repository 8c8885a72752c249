#include "cpu/function.h"

#include <algorithm>

namespace fusile::cpu {
namespace {

constexpr int64_t kCacheLine = 64;

/// Rough vector instructions for a whole launch, contractions apart.
Expr operations_of(const kernel::Kernel& kernel) {
  constexpr int kTypicalLanes = 16, kStageOverhead = 8;
  Expr per_point = 0;
  for (const kernel::Stage& stage : kernel.stages) {
    auto cost = static_cast<int64_t>(stage.effects.size());
    for (const Id id : needed_outside_depths(kernel.body, stage.effects))
      cost += kernel::cost(kernel.body[id]);
    per_point = per_point + kernel::count(stage.axes) * cost;
    if (!stage.axes.empty() && !kernel.across)
      per_point = per_point + kStageOverhead * kTypicalLanes;
  }
  return kernel::count(kernel.outer) * per_point / kTypicalLanes;
}

}  // namespace

Function::Function(kernel::Kernel& kernel, sym::Oracle& oracle)
    : kernel(kernel),
      oracle(oracle),
      facts(facts_of(kernel, oracle.facts())),
      builder(kernel.body),
      dependence(kernel),
      code{.name = kernel.name, .operations = operations_of(kernel)},
      arguments_(static_cast<int>(kernel.buffers.size())) {}

Axis Function::add_axis(const Expr& extent) {
  const sym::Symbol var{sym::Symbol::Kind::Loop, kernel.loop_count++};
  facts.bound(var, extent);
  added_extents_[var] = extent;
  return {var, extent};
}

Expr Function::define(const std::string& value) {
  const sym::Symbol var{sym::Symbol::Kind::Loop, kernel.loop_count++};
  facts.assume({var});
  out.line("const i64 {} = {};", name(var), value);
  return var;
}

Expr Function::extent_of(sym::Symbol var) const {
  const std::vector<Axis> axes = all_axes(kernel);
  const auto found = std::ranges::find(axes, var, &Axis::var);
  return found != axes.end() ? found->extent : added_extents_.at(var);
}

int Function::add_scratch(ir::DType dtype, const Expr& elements) {
  scratch_offsets_.push_back(code.scratch_bytes);
  code.scratch_bytes =
      code.scratch_bytes + ceil_div(elements * ir::bytes(dtype), kCacheLine) * kCacheLine;
  kernel.buffers.push_back({.id = -1, .dtype = dtype, .written = true});
  return static_cast<int>(kernel.buffers.size()) - 1;
}

std::string Function::add_packing(runtime::Packing packing) {
  code.packings.push_back(std::move(packing));
  return format("buffers[{}]", arguments_ + code.packings.size() - 1);
}

std::string Function::pointer(int slot) {
  named_.insert(slot);
  return is_scratch(slot) ? format("t{}", slot - arguments_) : format("b{}", slot);
}

Id Function::load(int slot, const Expr& offset) {
  const ir::DType dtype = kernel.buffers[slot].dtype;
  return builder.add(
      {.kind = kernel::Instr::Kind::Load, .dtype = dtype, .slot = slot, .index = offset}, facts);
}

std::string Function::print(const Expr& index) {
  return kernel::IndexPrinter(sizes, facts).operand(index);
}

// An odometer: it divides only to find the first point.
void Function::for_each_point(std::span<const Axis> axes, const std::string& begin,
                              const std::string& end, const std::function<void()>& body) {
  if (axes.size() <= 1) {
    const std::string var = axes.empty() ? "once" : name(axes[0].var);
    out.open("for (i64 {} = {}; {} < {}; ++{})", var, begin, var, end, var);
    body();
    return out.close();
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr inside = kernel::count(axes.subspan(i + 1));
    out.line("i64 {} = {}{}{};", name(axes[i].var), begin, inside == 1 ? "" : " / " + print(inside),
             i == 0 ? "" : " % " + print(axes[i].extent));
  }
  const std::string last = name(axes.back().var);
  out.open("for (i64 left = {} - {}; left > 0; {} = 0)", end, begin, last);
  out.line("const i64 stop = index_min({}, {} + left);", print(axes.back().extent), last);
  out.open("for (left -= stop - {}; {} < stop; ++{})", last, last, last);
  body();
  out.close();
  for (size_t i = axes.size() - 2; i > 0; --i) {
    out.line("if (++{} < {}) continue;", name(axes[i].var), print(axes[i].extent));
    out.line("{} = 0;", name(axes[i].var));
  }
  out.line("++{};", name(axes[0].var));
  out.close();
}

void Function::for_each_item(std::span<const Axis> axes, const std::function<void()>& body) {
  code.items = kernel::count(axes);
  for_each_point(axes, "begin", "end", body);
}

Code Function::finish(std::string schedule) && {
  for (const runtime::Packing& packing : code.packings) {
    std::ranges::copy_if(packing.sources, std::back_inserter(code.only_packed),
                         [&](int slot) { return !named_.contains(slot); });
  }
  Writer pointers;
  for (int slot = 0; slot < kernel.buffers.size(); ++slot) {
    const kernel::Buffer& buffer = kernel.buffers[slot];
    const std::string type =
        format("{}{}*", buffer.written ? "" : "const ", type_name(buffer.dtype));
    const std::string address =
        is_scratch(slot) ? format("(scratch + {})", print(scratch_offsets_[slot - arguments_]))
                         : format("buffers[{}]", slot);
    pointers.line("{} const {} = ({}){};", type, pointer(slot), type, address);
  }

  Writer source;
  source.line("namespace fs {");
  source.line("extern \"C\" int kernel(void* const* buffers, const i64* sizes, const f64* reals,");
  source.open("                      char* scratch, i64 begin, i64 end, i64* bad_index)");
  for (size_t i = 0; i < sizes.all().size(); ++i) source.line("const i64 n{} = sizes[{}];", i, i);
  source.append(pointers);
  for (const int slot : streamed) {
    source.line("constexpr bool kStreams{} = {};", slot, ragged.contains(slot) ? "false" : "true");
  }
  source.append(out);
  if (!streamed.empty()) source.line("stream_fence();");
  source.line("return 0;");
  source.close();
  source.line("}  // namespace fs");

  code.schedule = std::move(schedule);
  code.source = source.text();
  code.sizes = sizes.all();
  return std::move(code);
}

}  // namespace fusile::cpu
