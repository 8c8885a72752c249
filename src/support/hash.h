#pragma once

#include <cstdint>

namespace fusile {

/// Mixes `value` into a running hash. The result is the same in every process, so it is safe to
/// sort by.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29) ^ 0x5555;
}

}  // namespace fusile
