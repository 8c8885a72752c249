// The architecture that a module is written for, and those that an instruction exists on.
#pragma once

#include <limits>
#include <string>
#include <string_view>

namespace fusile::sim {

struct Target {
  int capability = 0;
  // As for sm_90a: the target has extra instructions, and runs on no other device.
  bool is_specific = false;

  bool runs_on(int device) const {
    return is_specific ? capability == device : capability <= device;
  }
};

Target target_named(std::string_view name);

struct Targets {
  int first = 0;
  int last = std::numeric_limits<int>::max();
  bool only_specific = false;

  bool include(Target target) const {
    return first <= target.capability && target.capability <= last &&
           (target.is_specific || !only_specific);
  }
};

inline constexpr Targets kSinceSm89{.first = 89};
inline constexpr Targets kSinceSm90{.first = 90};
inline constexpr Targets kSinceSm100{.first = 100};
inline constexpr Targets kSinceSm90a{.first = 90, .only_specific = true};
inline constexpr Targets kOnlySm90a{.first = 90, .last = 90, .only_specific = true};

void append(std::string& out, Target target);
void append(std::string& out, Targets targets);

}  // namespace fusile::sim
