#include "cpu/levels.h"

#include <algorithm>
#include <array>

#include "runtime/environment.h"
#include "support/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace fusile::cpu {
namespace {

#ifdef __x86_64__

/// Where CPUID tells of it.
struct Feature {
  enum Register : uint8_t { A, B, C, D };
  std::string_view name;
  unsigned leaf, subleaf;
  Register word;
  unsigned bit;
};

constexpr std::array<Feature, 13> kFeatures{{
    {"fma", 1, 0, Feature::C, 12},
    {"f16c", 1, 0, Feature::C, 29},
    {"bmi", 7, 0, Feature::B, 3},
    {"avx2", 7, 0, Feature::B, 5},
    {"bmi2", 7, 0, Feature::B, 8},
    {"avx512f", 7, 0, Feature::B, 16},
    {"avx512dq", 7, 0, Feature::B, 17},
    {"avx512bw", 7, 0, Feature::B, 30},
    {"avx512vl", 7, 0, Feature::B, 31},
    {"avx512vbmi2", 7, 0, Feature::C, 6},
    {"avx512vnni", 7, 0, Feature::C, 11},
    {"avxvnni", 7, 1, Feature::A, 4},
    {"avx512bf16", 7, 1, Feature::A, 5},
}};

/// A virtual machine takes microseconds to answer each question.
std::vector<std::string_view> host_features() {
  std::vector<std::string_view> found;
  for (const auto& [name, leaf, subleaf, word, bit] : kFeatures) {
    // These also ask whether the operating system keeps the registers.
    const bool has_registers = name.starts_with("avx512") ? __builtin_cpu_supports("avx512f")
                                                          : __builtin_cpu_supports("avx");
    std::array<unsigned, 4> words{};
    auto& [a, b, c, d] = words;
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
    if (has_registers && (words[word] >> bit) % 2 == 1) found.push_back(name);
  }
  return found;
}

Level above(Level level, std::string_view name, std::string_view family,
            std::initializer_list<std::string_view> features) {
  level.features.insert(level.features.end(), features);
  return {name, family, std::move(level.features)};
}

std::vector<Level> make_levels() {
  const Level portable{"portable", "portable"};
  const Level avx2 = above(portable, "avx2", "avx2", {"avx2", "fma", "f16c", "bmi", "bmi2"});
  const Level avx512 =
      above(avx2, "avx512", "avx512", {"avx512f", "avx512dq", "avx512bw", "avx512vl"});
  const Level vnni = above(avx512, "avx512-vnni", "avx512", {"avx512vnni"});
  return {above(vnni, "avx512-bf16", "avx512", {"avx512bf16", "avx512vbmi2"}),
          vnni,
          avx512,
          above(avx2, "avx2-vnni", "avx2", {"avxvnni"}),
          avx2,
          portable};
}

#else

std::vector<std::string_view> host_features() { return {}; }
std::vector<Level> make_levels() { return {{"portable", "portable"}}; }

#endif

}  // namespace

const std::vector<Level>& levels() {
  static const std::vector<Level> all = make_levels();
  return all;
}

bool host_runs(const Level& level) {
  static const std::vector<std::string_view> features = host_features();
  return std::ranges::all_of(level.features, [](std::string_view feature) {
    return std::ranges::count(features, feature) > 0;
  });
}

std::vector<const Level*> host_levels() {
  const std::string_view wanted = runtime::setting("FUSILE_CPU_ISA");
  std::vector<const Level*> found;
  for (const Level& level : levels()) {
    if (host_runs(level) && (wanted.empty() || !found.empty() || level.family == wanted))
      found.push_back(&level);
  }
  if (found.empty())
    throw Error("FUSILE_CPU_ISA is '{}', which this processor does not run. Unset it.", wanted);
  return found;
}

}  // namespace fusile::cpu
