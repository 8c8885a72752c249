#include "cpu/instruction_set.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "cpu/levels.h"
#include "runtime/environment.h"
#include "support/error.h"
#include "support/variations.h"

namespace fusile::cpu {
namespace {

[[maybe_unused]] bool has_flag(std::string_view flag) {
  std::istringstream words(processor().identity);
  return std::count(std::istream_iterator<std::string>(words), {}, flag) > 0;
}

/// Those that the host runs, best first. The conditions are the prelude's FS_AVX512 and FS_AVX2.
std::vector<InstructionSet> host_instruction_sets() {
#ifdef __x86_64__
  std::vector<InstructionSet> sets;
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  // Generic tuning, since g++'s native tuning splits wide stores on some processors.
  // Processors with AMX run the vector instruction for bfloat16 at no more than FMA's rate.
  static const bool kBfloat16 = has_flag("avx512_bf16") && !has_flag("amx_bf16");
  static const bool kVnni512 = has_flag("avx512_vnni"), kVnni = has_flag("avx_vnni");
  if (avx512)
    sets.push_back({"avx512", "-march=native -mtune=generic", 64, 32, kBfloat16, kVnni512});
  if (avx2)
    sets.push_back({"avx2", "-march=native -mtune=generic -mno-avx512f", 32, 16, false, kVnni});
  sets.push_back({"portable", "-march=native -mtune=generic -mno-avx", 16, 16});
  return sets;
#else
  return {{"portable", "", 16, 32}};
#endif
}

Processor read_processor() {
  // The lines of x86 and then of Arm that do not change from one boot to the next.
  constexpr std::array kFields{"vendor_id", "cpu family",      "model",   "flags",
                               "Features",  "CPU implementer", "CPU part"};
  Processor found{.model = "unknown"};
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const auto starts_line = [&](const char* field) { return line.starts_with(field); };
    if (std::ranges::any_of(kFields, starts_line)) found.identity += line + '\n';
    if (starts_line("model name")) found.model = line.substr(line.find(": ") + 2);
  }
  return found;
}

}  // namespace

InstructionSet instruction_set() {
  if (Varied<InstructionSet>::current != nullptr) return *Varied<InstructionSet>::current;
  const std::vector<InstructionSet> sets = host_instruction_sets();
  const std::string_view wanted = runtime::setting("FUSILE_CPU_ISA", sets[0].name);
  const auto found = std::ranges::find(sets, wanted, &InstructionSet::name);
  if (found == sets.end()) {
    throw Error("FUSILE_CPU_ISA is '{}', which this processor does not run. Choose from {}.",
                wanted, join(sets, ", ", [](const InstructionSet& set) { return set.name; }));
  }
  return *found;
}

InstructionSet instruction_set_of(const Level& level) {
  if (kMachine != "x86_64") return {level.family, "-march=armv8-a", 16, 32};
  const auto has = [&](std::string_view feature) {
    return std::ranges::count(level.features, feature) > 0;
  };
  std::string flags = "-march=x86-64 -mtune=generic";
  for (const std::string_view feature : level.features) flags += format(" -m{}", feature);
  const int bytes = has("avx512f") ? 64 : (has("avx2") ? 32 : 16);
  return {level.family,
          flags,
          bytes,
          bytes == 64 ? 32 : 16,
          has("avx512bf16"),
          has("avx512vnni") || has("avxvnni")};
}

const Processor& processor() {
  static const Processor host = read_processor();
  return host;
}

}  // namespace fusile::cpu
