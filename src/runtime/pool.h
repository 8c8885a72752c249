// Host memory for large outputs, intermediates and scratch. Reusing it saves the page faults of
// fresh memory, which can cost as much as the kernel that fills it.
#pragma once

#include <cstddef>
#include <memory>

namespace fusile::runtime {

/// Aligned to 256 bytes. Throws std::bad_alloc if there is none. Idle blocks are freed to make room
/// for a new one, so the pool never holds much more than its peak use.
void* take_from_pool(size_t bytes);
/// Keeps at most FUSILE_POOL_MB, and frees the longest-idle blocks first. Ignores null.
void return_to_pool(void* memory) noexcept;
/// How much of this memory from the pool may be used: at least what was asked for.
size_t pooled_capacity(void* memory);

struct ReturnToPool {
  void operator()(void* memory) const { return_to_pool(memory); }
};
using PooledMemory = std::unique_ptr<void, ReturnToPool>;

/// Memory for the duration of a call. The block may be somewhat larger than asked for, so that a
/// network whose layers have many sizes settles on a few blocks.
PooledMemory pooled_memory(size_t bytes);

}  // namespace fusile::runtime
