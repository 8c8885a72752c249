#include "runtime/pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "runtime/environment.h"
#include "runtime/per_process.h"
#include "runtime/stats.h"

namespace fusile::runtime {
namespace {

constexpr size_t kBlockAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;
/// Below two huge pages, a range need not even hold a whole one.
constexpr size_t kLeastForHugePages = 2 * kHugePage;
constexpr int64_t kDefaultLimitMib = 1024;
/// More than a large model has live at once, and few enough to search in order.
constexpr size_t kMaxBlocks = 256;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

/// Four sizes to each doubling, so that nearby sizes share blocks and waste at most a quarter.
size_t block_size(size_t bytes) {
  return round_up(std::max<size_t>(bytes, 1), std::max(kBlockAlignment, std::bit_floor(bytes) / 4));
}

void* allocate_block(size_t bytes) {
  void* memory = nullptr;
  const size_t alignment = bytes >= kLeastForHugePages ? kHugePage : kBlockAlignment;
  if (posix_memalign(&memory, alignment, bytes) != 0) return nullptr;
  advise_huge_pages(memory, bytes);
  return memory;
}

class Pool {
 public:
  Pool() : limit_(size_setting("FUSILE_POOL_MB", kDefaultLimitMib)) {
    blocks_.reserve(kMaxBlocks + 1);  // so that `keep` cannot fail
  }

  /// The block of this size that was used last, and so is likeliest to be in cache, or null.
  void* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                    [&](const Block& block) { return block.bytes == bytes; });
    return found == blocks_.rend() ? nullptr : remove(found.base() - 1);
  }

  void keep(void* memory, size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (static_cast<int64_t>(bytes) > limit_) return std::free(memory);
    blocks_.push_back({memory, bytes});
    account(static_cast<int64_t>(bytes));
    while (held_ > limit_ || blocks_.size() > kMaxBlocks) free_oldest();
  }

  void free_all() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) free_oldest();
  }

 private:
  struct Block {
    void* memory;
    size_t bytes;
  };

  void* remove(std::vector<Block>::iterator position) {
    const Block block = *position;
    blocks_.erase(position);
    account(-static_cast<int64_t>(block.bytes));
    return block.memory;
  }

  void account(int64_t change) {
    held_ += change;
    count(Stat::PooledBytes, change);
  }

  void free_oldest() { std::free(remove(blocks_.begin())); }

  std::mutex mutex_;
  std::vector<Block> blocks_;  // oldest first
  int64_t held_ = 0;
  int64_t limit_;
};

}  // namespace

void* take_from_pool(size_t bytes) {
  Pool& pool = per_process<Pool>();
  const size_t size = block_size(bytes);
  if (void* memory = pool.take(size)) return memory;
  if (void* memory = allocate_block(size)) return memory;
  pool.free_all();
  if (void* memory = allocate_block(size)) return memory;
  throw std::bad_alloc();
}

void return_to_pool(void* memory, size_t bytes) noexcept {
  per_process<Pool>().keep(memory, block_size(bytes));
}

void advise_huge_pages(void* memory, size_t bytes) {
  if (bytes < kLeastForHugePages) return;
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const size_t skipped = round_up(address, kHugePage) - address;
  // Only advice: a kernel without huge pages refuses it, and nothing is lost.
  madvise(static_cast<char*>(memory) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

}  // namespace fusile::runtime
