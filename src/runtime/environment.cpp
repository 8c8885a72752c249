#include "runtime/environment.h"

#include <charconv>
#include <cstdlib>

#include "support/error.h"

namespace fusile::runtime {

std::string_view setting(const char* name, std::string_view otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

int64_t size_setting(const char* name, int64_t default_mib) {
  const std::string_view text = setting(name);
  if (text.empty()) return default_mib << 20;
  uint32_t mib = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mib);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw Error("{} is '{}'. Set it to a whole number of MiB, such as {}.", name, text,
                default_mib);
  }
  return int64_t{mib} << 20;
}

bool simulates_gpu() {
  const std::string_view target = setting("FUSILE_TARGET", "cpu");
  if (target != "cpu" && target != "cuda-sim")
    throw Error("FUSILE_TARGET is '{}'. Set it to cuda-sim or cpu, or unset it.", target);
  return target == "cuda-sim";
}

}  // namespace fusile::runtime
