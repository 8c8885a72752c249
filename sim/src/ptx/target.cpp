#include "ptx/target.h"

#include <charconv>

#include "error.h"

namespace fusile::sim {

// Only one device of each family, as in sm_100f, is simulated, so a family counts as a specific
// target.
Target target_named(std::string_view name) {
  Target target{.is_specific = name.ends_with('a') || name.ends_with('f')};
  if (name.starts_with("sm_")) {
    std::from_chars(name.data() + 3, name.data() + name.size(), target.capability);
  }
  return target;
}

void append(std::string& out, Target target) {
  out += text("sm_", target.capability, target.is_specific ? "a" : "");
}

void append(std::string& out, Targets targets) {
  append(out, Target{targets.first, targets.only_specific});
  if (targets.last == targets.first) return;
  out += targets.only_specific ? " or a later target with that suffix" : " or later";
}

}  // namespace fusile::sim
