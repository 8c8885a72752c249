// The threads that kernels run on. They are those of GCC's OpenMP runtime, which PyTorch uses too,
// so the two share one pool and one thread count instead of fighting for cores.
#pragma once

#include <functional>

namespace fusile::cpu {

/// The cores that this process may use.
int core_count();

/// How many threads a launch from this one may use.
int thread_count();

/// Calls `work(i)` for each `i` below `shares`, side by side. It must not throw.
void run_shares(int shares, const std::function<void(int)>& work);

}  // namespace fusile::cpu
