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
#include "support/text.h"

namespace fusile::runtime {
namespace {

constexpr size_t kBlockAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr int64_t kDefaultLimitMib = 1024;
/// More than a large model has live at once, and few enough to search in order.
constexpr size_t kMaxBlocks = 256;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

size_t gap_to_multiple(const void* memory, size_t step) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return round_up(address, step) - address;
}

/// Four sizes to each doubling, so that nearby sizes share blocks and waste at most a quarter.
size_t capacity_for(size_t bytes) {
  return round_up(std::max<size_t>(bytes, 1), std::max(kBlockAlignment, std::bit_floor(bytes) / 4));
}

/// Lies just before the memory that it describes, since an array library frees by address alone.
struct Block {
  void* allocation;
  size_t capacity;

  void* memory() { return this + 1; }
};

Block* allocate_block(size_t capacity) {
  const size_t alignment = capacity >= kHugePage ? kHugePage : kBlockAlignment;
  auto* allocation = static_cast<char*>(std::malloc(sizeof(Block) + alignment + capacity));
  if (allocation == nullptr) return nullptr;
  char* header = allocation + gap_to_multiple(allocation + sizeof(Block), alignment);
  auto* block = new (header) Block{allocation, capacity};
  advise_huge_pages(block->memory(), capacity);
  return block;
}

class Pool {
 public:
  Pool() : limit_(size_setting("FUSILE_POOL_MB", kDefaultLimitMib)) {
    blocks_.reserve(kMaxBlocks + 1);  // so that `keep` cannot fail
  }

  /// The block of this capacity that was used last, and so is likeliest to be in cache, or null.
  Block* take(size_t capacity) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(blocks_.rbegin(), blocks_.rend(), capacity,
                                         [](const Block* block) { return block->capacity; });
    return found == blocks_.rend() ? nullptr : remove(found.base() - 1);
  }

  void keep(Block* block) {
    const auto capacity = static_cast<int64_t>(block->capacity);
    if (capacity > limit_) return std::free(block->allocation);
    const std::lock_guard lock(mutex_);
    blocks_.push_back(block);
    account(capacity);
    while (held_ > limit_ || blocks_.size() > kMaxBlocks) free_oldest();
  }

  void free_all() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) free_oldest();
  }

 private:
  Block* remove(std::vector<Block*>::iterator position) {
    Block* block = *position;
    blocks_.erase(position);
    account(-static_cast<int64_t>(block->capacity));
    return block;
  }

  void account(int64_t change) {
    held_ += change;
    count(Stat::PooledBytes, change);
  }

  void free_oldest() { std::free(remove(blocks_.begin())->allocation); }

  std::mutex mutex_;
  std::vector<Block*> blocks_;  // oldest first
  int64_t held_ = 0;
  const int64_t limit_;
};

class OutOfMemory final : public std::bad_alloc {
 public:
  explicit OutOfMemory(size_t bytes)
      : message_(format("out of memory: cannot allocate {} bytes. Use smaller tensors.", bytes)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

}  // namespace

void* take_from_pool(size_t bytes) {
  Pool& pool = per_process<Pool>();
  const size_t capacity = capacity_for(bytes);
  Block* block = pool.take(capacity);
  if (block == nullptr) block = allocate_block(capacity);
  if (block == nullptr) {
    pool.free_all();
    block = allocate_block(round_up(bytes, kBlockAlignment));
  }
  if (block == nullptr) throw OutOfMemory(bytes);
  return block->memory();
}

void return_to_pool(void* memory) noexcept {
  if (memory != nullptr) per_process<Pool>().keep(static_cast<Block*>(memory) - 1);
}

size_t pooled_capacity(const void* memory) {
  return (static_cast<const Block*>(memory) - 1)->capacity;
}

void advise_huge_pages(void* memory, size_t bytes) {
  const size_t skipped = gap_to_multiple(memory, kHugePage);
  if (bytes < skipped + kHugePage) return;
  // Only advice: a kernel without huge pages refuses it, and nothing is lost.
  madvise(static_cast<char*>(memory) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

}  // namespace fusile::runtime
