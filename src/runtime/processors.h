// How many processors this process can keep busy.
#pragma once

#include <limits>
#include <string>

namespace fusile::runtime {

inline constexpr int kNoQuota = std::numeric_limits<int>::max();

/// The CPU quota of the process's control groups, as in a container, rounded up to whole
/// processors. `root` is where /proc and /sys are found.
int read_cpu_quota(const std::string& root);
/// This process's quota, read once.
int cpu_quota();

/// The number of processors that this thread may run on, capped by the quota.
int processor_count();

}  // namespace fusile::runtime
