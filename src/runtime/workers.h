// Slow work, such as compiling, on threads of its own, so that the calling thread can stop it.
#pragma once

#include <cstddef>
#include <functional>

namespace fusile::runtime {

/// Runs `task(0)` to `task(count - 1)`, at most one per processor at a time, while this thread
/// calls `poll` every few milliseconds. The first exception from either cancels the rest, and is
/// rethrown once all have stopped. Tasks notice that in `check_interrupt`.
void run_in_parallel(size_t count, const std::function<void(size_t)>& task,
                     const std::function<void()>& poll);

}  // namespace fusile::runtime
