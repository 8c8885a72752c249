#pragma once

#include <cstdint>

namespace fusile {

/// Folds `value` into a running hash. The same in every process, so it may decide an order.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29) ^ 0x5555;
}

}  // namespace fusile
