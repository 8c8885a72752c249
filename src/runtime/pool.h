// Host memory for intermediates and scratch. Reusing it saves the page faults of fresh memory,
// which can cost as much as the kernel that fills it.
#pragma once

#include <cstddef>
#include <memory>

namespace fusile::runtime {

/// Aligned to 256 bytes. Throws std::bad_alloc if there is none.
void* take_from_pool(size_t bytes);
/// Keeps at most FUSILE_POOL_MB, freeing first what has lain longest.
void return_to_pool(void* memory, size_t bytes) noexcept;

struct ReturnToPool {
  size_t bytes = 0;
  void operator()(void* memory) const { return_to_pool(memory, bytes); }
};
using PooledMemory = std::unique_ptr<void, ReturnToPool>;

inline PooledMemory pooled_memory(size_t bytes) { return {take_from_pool(bytes), {bytes}}; }

/// Asks for huge pages behind memory that is about to be filled, if it is large enough to gain.
void advise_huge_pages(void* memory, size_t bytes);

}  // namespace fusile::runtime
