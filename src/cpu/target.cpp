#include "cpu/target.h"

#include <algorithm>

#include "cpu/schedules.h"
#include "cpu/traffic.h"
#include "cpu/tuning.h"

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

class CpuTarget final : public runtime::Target {
 public:
  fusion::Limits limits() const override { return tuning().limits; }

  std::unique_ptr<runtime::Executable> restore(runtime::Archive& archive) const override {
    return restore_executable(archive);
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
