// Running totals for the whole process.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fusile::runtime {

enum class Stat : uint8_t {
  Compiles,        // kernels built by a compiler
  CacheHits,       // kernels found in the disk cache
  Plans,           // plans made, each for a new class of sizes
  Launches,        // kernels run
  Replays,         // graphs launched, each with several of those kernels
  Fallbacks,       // ops handed to another library
  TemporaryBytes,  // in buffers that were neither arguments nor outputs
  PooledBytes,     // currently kept for reuse; this one can also fall
  FrozenBytes,     // prepared from weights and kept; can also fall
};

inline constexpr std::array<std::string_view, 9> kStatNames{
    "compiles",  "cache_hits",      "plans",        "launches",    "replays",
    "fallbacks", "temporary_bytes", "pooled_bytes", "frozen_bytes"};

void count(Stat stat, int64_t amount = 1);
int64_t total(Stat stat);

}  // namespace fusile::runtime
