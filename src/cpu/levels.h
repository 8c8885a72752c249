// The instruction sets that models are exported for. Files hold their names, so what a name stands
// for never changes.
#pragma once

#include <string_view>
#include <vector>

namespace fusile::cpu {

#ifdef __x86_64__
inline constexpr std::string_view kMachine = "x86_64";
#else
inline constexpr std::string_view kMachine = "aarch64";
#endif

struct Level {
  std::string_view name;
  std::string_view family;                 // as FUSILE_CPU_ISA names it
  std::vector<std::string_view> features;  // beyond the architecture's own, as GCC names them
};

/// Those of this machine's architecture, best first. The last has no features.
const std::vector<Level>& levels();

/// It asks the processor, and so needs no /proc.
bool host_runs(const Level& level);
/// Those that it runs, best first, from the family in FUSILE_CPU_ISA down if that is set.
std::vector<const Level*> host_levels();

}  // namespace fusile::cpu
