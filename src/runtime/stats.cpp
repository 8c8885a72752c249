#include "runtime/stats.h"

#include <atomic>

namespace fusile::runtime {
namespace {

std::array<std::atomic<int64_t>, kStatNames.size()> totals;

}  // namespace

void count(Stat stat, int64_t amount) {
  totals[static_cast<size_t>(stat)].fetch_add(amount, std::memory_order_relaxed);
}

int64_t total(Stat stat) {
  return totals[static_cast<size_t>(stat)].load(std::memory_order_relaxed);
}

}  // namespace fusile::runtime
