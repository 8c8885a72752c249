// Lays out a call's temporaries in one block of memory, by liveness.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fusile::runtime {

/// Buffers that share a block start at multiples of this.
inline constexpr size_t kBufferAlignment = 256;

/// A buffer that is needed from step `first` to step `last`.
struct Lifetime {
  int first, last;
  size_t bytes;
};

struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// `buffers` are sorted by their first steps. Each takes the lowest gap that it fits, so that a few
/// addresses are reused and stay in the cache.
ArenaLayout lay_out(std::span<const Lifetime> buffers);

}  // namespace fusile::runtime
