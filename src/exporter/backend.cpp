#include "exporter/backend.h"

#include <algorithm>
#include <limits>

#include "compiler/compile.h"
#include "cpu/executable.h"
#include "cpu/instruction_set.h"
#include "cpu/levels.h"
#include "cpu/target.h"
#include "cpu/tuning.h"
#include "cuda/executable.h"
#include "cuda/nvrtc.h"
#include "cuda/target.h"
#include "exporter/elf.h"
#include "support/error.h"

namespace fusile::exporter {
namespace {

/// No extent is compiled in for speed, since each of its values would need a plan.
runtime::Plan plan_for(const runtime::Target& target, const ir::Graph& graph, sym::Oracle& oracle) {
  std::set<int> all;
  for (int symbol = 0; symbol < graph.symbol_count; ++symbol) all.insert(symbol);
  return compiler::compile(graph, target, oracle, all);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const cpu::Level& level) : level_(level) {
    target = {std::string(level.name), std::string(cpu::kMachine)};
    // Few processors need the baseline target, and a full set of plans for it would double an
    // export's time.
    if (level.features.empty() && cpu::levels().size() > 1) plans_for_speed = 3;
  }

  runtime::Plan plan(const ir::Graph& graph, sym::Oracle& oracle) const override {
    const Varied instructions(cpu::instruction_set_of(level_));
    const Varied tuning(cpu::for_any_machine(cpu::tuning()));
    return plan_for(cpu::target(), graph, oracle);
  }

  bool runs_here() const override { return cpu::host_runs(level_); }

  std::vector<Build> builds_of(const runtime::Executable& kernel) const override {
    const auto& own = dynamic_cast<const cpu::Executable&>(kernel);
    std::vector<Build> builds{{own.source, [&own] { return *own.build_kernel(); }}};
    for (size_t i = 0; i < own.routine_sources.size(); ++i)
      builds.push_back({own.routine_sources[i], [&own, i] { return *own.build_routine(i); }});
    return builds;
  }

  model::Span write(const runtime::Executable& kernel, std::span<const std::string_view> binaries,
                    ContainerWriter& out) override {
    model::CpuCode code = code_in(binaries[0], "kernel");
    for (const std::string_view routine : binaries.subspan(1))
      code.routines.push_back(out.add_record("kernels", code_in(routine, "routine")));
    code.uses_blocks = dynamic_cast<const cpu::Launcher&>(kernel).uses_blocks;
    return out.add_record("kernels", code);
  }

  void complete(model::Launch& launch, const runtime::Executable& kernel) const override {
    for (const auto& [kind, context] : dynamic_cast<const cpu::Launcher&>(kernel).checks)
      launch.checks.push_back({static_cast<int>(kind), context});
  }

 private:
  const cpu::Level& level_;
};

/// The multiprocessor count is that of a common GPU of the kind, and affects only speed.
struct Architecture {
  int capability, shared_kilobytes, multiprocessors;

  std::string name() const { return format("sm_{}", capability); }
};
constexpr std::array<Architecture, 6> kArchitectures{
    {{80, 163, 108}, {86, 99, 82}, {89, 99, 128}, {90, 227, 132}, {100, 227, 148}, {120, 99, 170}}};

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const Architecture& architecture)
      : gpu_{.name = architecture.name(),
             .capability = architecture.capability,
             .multiprocessors = architecture.multiprocessors,
             .shared_bytes = architecture.shared_kilobytes << 10},
        compiler_(cuda::make_target(gpu_)) {
    target = {gpu_.name, "cuda", gpu_.shared_bytes, gpu_.capability,
              std::numeric_limits<int>::max()};
  }

  runtime::Plan plan(const ir::Graph& graph, sym::Oracle& oracle) const override {
    return plan_for(*compiler_, graph, oracle);
  }

  bool runs_here() const override { return false; }

  std::vector<Build> builds_of(const runtime::Executable& kernel) const override {
    std::vector<Build> builds;
    for (const bool reads_ptx : {false, true}) {
      cuda::Gpu gpu = gpu_;
      gpu.reads_ptx = reads_ptx;
      builds.push_back({format("{} {}", reads_ptx, kernel.source), [gpu, &kernel] {
                          return compile(gpu, kernel.source, cuda::code_of(kernel).specific).image;
                        }});
    }
    return builds;
  }

  model::Span write(const runtime::Executable& kernel, std::span<const std::string_view> binaries,
                    ContainerWriter& out) override {
    if (cuda::code_of(kernel).specific) target.most_capability = gpu_.capability;
    // An NVRTC that does not know the architecture gives PTX both times.
    const std::string_view cubin = binaries[0] == binaries[1] ? "" : binaries[0];
    return out.add_record("kernels", model::GpuCode{cubin, binaries[1]});
  }

  void complete(model::Launch& launch, const runtime::Executable& kernel) const override {
    const auto& [wide, maps, sizes, divisors] =
        dynamic_cast<const cuda::Launcher&>(kernel).signature;
    model::GpuSignature stored{wide, {}, static_cast<int>(sizes), static_cast<int>(divisors)};
    for (const auto& [buffer, element_bytes, swizzle_bytes, box] : maps)
      stored.tensor_maps.push_back({buffer, element_bytes, swizzle_bytes, box});
    launch.signature = std::move(stored);
  }

 private:
  cuda::Gpu gpu_;
  std::unique_ptr<runtime::Target> compiler_;
};

}  // namespace

std::unique_ptr<Backend> backend_for(const std::string& name) {
  for (const cpu::Level& level : cpu::levels()) {
    if (level.name == name) return std::make_unique<CpuBackend>(level);
  }
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name() == name) return std::make_unique<GpuBackend>(architecture);
  }
  throw Error("there is no target '{}'. For the CPU choose from {}, and for CUDA from {}.", name,
              join(cpu_targets(), ", "), join(cuda_targets(), ", "));
}

std::vector<std::string> cpu_targets() {
  std::vector<std::string> names;
  for (const cpu::Level& level : cpu::levels()) names.emplace_back(level.name);
  return names;
}

std::vector<std::string> default_cpu_targets() {
  // A processor's bfloat16 instructions may be no faster than the ordinary ones.
  const bool gains_by_bfloat16 = cpu::instruction_set().dots_bfloat16;
  std::vector<const cpu::Level*> levels = cpu::host_levels();
  std::erase_if(levels, [&](const cpu::Level* level) {
    return cpu::instruction_set_of(*level).dots_bfloat16 && !gains_by_bfloat16;
  });
  std::vector<std::string> names{std::string(levels.front()->name)};
  if (levels.size() > 1) names.emplace_back(levels.back()->name);
  return names;
}

std::vector<std::string> cuda_targets() {
  std::vector<std::string> names;
  names.reserve(kArchitectures.size());
  for (const Architecture& architecture : kArchitectures) names.push_back(architecture.name());
  return names;
}

}  // namespace fusile::exporter
