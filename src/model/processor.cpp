#include "model/processor.h"

#include <map>

#include "cpu/device.h"
#include "cpu/launcher.h"
#include "cpu/levels.h"
#include "cuda/device.h"
#include "cuda/launcher.h"
#include "model/errors.h"
#include "model/machine_code.h"
#include "runtime/environment.h"

namespace fusile::model {
namespace {

class Host final : public Processor {
 public:
  const runtime::Device& device() const override { return cpu::device(); }
  runtime::Place place() const override { return {}; }

  std::string name() const override {
    return format("this {} processor, which runs {}", cpu::kMachine,
                  join(levels_, ", ", [](const cpu::Level* level) { return level->name; }));
  }

  std::optional<int> rank(const Target& target) const override {
    for (int i = 0; target.machine == cpu::kMachine && i < levels_.size(); ++i) {
      if (levels_[i]->name == target.name) return -i;
    }
    return std::nullopt;
  }

  std::unique_ptr<runtime::Executable> load(const ModelFile& file, const Target& target,
                                            const Launch& launch) override {
    file.expect(launch.sizes.size() >= cpu::Launcher::kGeometrySizes, "a launch has no geometry");
    const Loaded& loaded =
        load_code(file, target.kernels[launch.kernel].code, /*is_routine=*/false);
    auto launcher = std::make_unique<cpu::Launcher>();
    launcher->entry = reinterpret_cast<cpu::Launcher::Entry>(loaded.code.entry());
    launcher->uses_blocks = loaded.uses_blocks;
    for (const auto& [kind, context] : launch.checks) {
      using enum cpu::Check::Kind;
      launcher->checks.push_back(
          {kind == Check::Index ? Index : (kind == Check::Division ? Division : Value), context});
    }
    return launcher;
  }

 private:
  struct Loaded {
    MachineCode code;
    bool uses_blocks;
  };

  const Loaded& load_code(const ModelFile& file, Span span, bool is_routine) {
    if (const auto found = loaded_.find(span.offset); found != loaded_.end()) return found->second;
    const auto code = file.read<CpuCode>(span);
    file.expect(!is_routine || code.routines.empty(), "a routine has routines");
    std::vector<void*> routines;
    routines.reserve(code.routines.size());
    for (const Span routine : code.routines)
      routines.push_back(load_code(file, routine, /*is_routine=*/true).code.entry());
    return loaded_.emplace(span.offset, Loaded{{file, code, routines}, code.uses_blocks})
        .first->second;
  }

  const std::vector<const cpu::Level*> levels_ = cpu::host_levels();
  std::map<int64_t, Loaded> loaded_;  // by offset in the file
};

class Gpu final : public Processor {
 public:
  explicit Gpu(int ordinal)
      : ordinal_(ordinal),
        device_(runtime::simulates_gpu() ? cuda::simulated_gpu() : cuda::device(ordinal)),
        gpu_(device_.gpu()) {}

  const runtime::Device& device() const override { return device_; }
  runtime::Place place() const override { return {ordinal_}; }
  std::string name() const override { return format("the {} (sm_{})", gpu_.name, gpu_.capability); }

  std::optional<int> rank(const Target& target) const override {
    const bool runs = target.machine == "cuda" && target.shared_bytes <= gpu_.shared_bytes &&
                      target.least_capability <= gpu_.capability &&
                      gpu_.capability <= target.most_capability;
    return runs ? std::optional(target.least_capability) : std::nullopt;
  }

  std::unique_ptr<runtime::Executable> load(const ModelFile& file, const Target& target,
                                            const Launch& launch) override {
    auto launcher = std::make_unique<cuda::Launcher>(signature_of(file, launch), &gpu_);
    cuda::Function& function = functions_[launch.kernel];
    if (function == nullptr) {
      const Kernel& kernel = target.kernels[launch.kernel];
      const auto [cubin, ptx] = file.read<GpuCode>(kernel.code);
      const bool takes_cubin =
          !cubin.empty() && !gpu_.reads_ptx && gpu_.capability == target.least_capability;
      function = gpu_.load(std::string(takes_cubin ? cubin : ptx), kernel.name);
    }
    launcher->function = function;
    return launcher;
  }

 private:
  static cuda::Signature signature_of(const ModelFile& file, const Launch& launch) {
    file.expect(launch.signature && launch.signature->sizes >= 0 && launch.signature->divisors >= 0,
                "a launch has no signature");
    const auto& [wide, maps, sizes, divisors] = launch.signature.value();
    cuda::Signature signature{wide, {}, static_cast<size_t>(sizes), static_cast<size_t>(divisors)};
    for (const auto& [buffer, element_bytes, swizzle_bytes, box] : maps) {
      file.expect_within(buffer, launch.buffers.size());
      file.expect(!box.empty() && box.size() <= cuda::Signature::kMostAxes,
                  "a tensor map has a wrong rank");
      signature.tensor_maps.push_back({buffer, element_bytes, swizzle_bytes, box});
    }
    file.expect(launch.sizes.size() == signature.value_count(), "a launch does not fit its kernel");
    return signature;
  }

  int ordinal_;
  const cuda::Device& device_;
  const cuda::GpuContext& gpu_;
  std::map<int, cuda::Function> functions_;  // by kernel
};

}  // namespace

std::unique_ptr<Processor> host_processor() { return std::make_unique<Host>(); }

std::unique_ptr<Processor> gpu_processor(int ordinal) { return std::make_unique<Gpu>(ordinal); }

bool runs_here(const Target& target) {
  if (target.machine != "cuda") return Host().rank(target).has_value();
  try {
    return Gpu(0).rank(target).has_value();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace fusile::model
