#include "cpu/target.h"

#include <algorithm>

#include "cpu/schedules.h"
#include "cpu/threads.h"
#include "cpu/toolchain.h"
#include "cpu/traffic.h"
#include "cpu/tuning.h"
#include "support/error.h"

namespace fusile::cpu {
namespace {

const char* name_of(const Schedule& schedule, const kernel::Kernel& kernel) {
  if (std::holds_alternative<ByBlocks>(schedule.loops)) return "matmul";
  if (std::holds_alternative<Transposing>(schedule.loops)) return "transpose";
  const auto reduces = [](const Effect& effect) {
    return effect.kind == Effect::Kind::Reduce || effect.kind == Effect::Kind::Partial;
  };
  return std::ranges::any_of(all_effects(kernel), reduces) ? "reduce" : "map";
}

std::string describe_compiler() {
  try {
    const std::string version = Toolchain().version();
    return version.substr(0, version.find('\n'));
  } catch (const Error& error) {
    return error.what();
  }
}

class CpuTarget final : public runtime::Target {
 public:
  std::string describe() const override {
    const InstructionSet chosen = instruction_set();
    return format("{}, {} threads\n{}-bit vectors ({})\ncompiler: {}", processor().model,
                  thread_count(), 8 * chosen.vector_bytes, chosen.name, describe_compiler());
  }

  fusion::Limits limits() const override { return tuning().limits; }

  void save(runtime::Executable& executable, runtime::Archive& archive) const override {
    dynamic_cast<Executable&>(executable).transfer(archive);
  }

  std::unique_ptr<runtime::Executable> restore(runtime::Archive& archive) const override {
    auto executable = make_executable({});
    save(*executable, archive);
    return executable;
  }

  std::vector<std::string> variations() const override { return names_of(cpu::variations()); }

  std::unique_ptr<runtime::Executable> generate(kernel::Kernel kernel, sym::Oracle& oracle,
                                                int variation) const override {
    const Varied varied(tuning(), cpu::variations()[variation]);
    const Schedule schedule = choose_schedule(kernel, oracle);
    const char* const name = name_of(schedule, kernel);
    Function function(kernel, oracle);
    function.is_large = schedule.is_large;
    if (schedule.is_large) function.streamed = write_only_buffers(kernel);
    std::visit([&](const auto& loops) { write(function, loops); }, schedule.loops);
    return make_executable(std::move(function).finish(name));
  }
};

}  // namespace

const runtime::Target& target() {
  static const CpuTarget kTarget;
  return kTarget;
}

}  // namespace fusile::cpu
