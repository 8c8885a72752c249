#include "runtime/pool.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "runtime/block.h"
#include "runtime/environment.h"
#include "runtime/per_process.h"
#include "runtime/stats.h"
#include "support/text.h"

namespace fusile::runtime {
namespace {

constexpr int64_t kDefaultLimitMib = 1024;
/// More than a large model has live at once, and few enough to search linearly.
constexpr size_t kMaxBlocks = 256;
/// How far the total of used and idle blocks may exceed the peak use. This slack keeps a small
/// program from moving pages between its blocks in every call.
constexpr int64_t kSlackBytes = 8 << 20;

int64_t size_of(const Block* block) { return static_cast<int64_t>(block->capacity()); }

class Pool {
 public:
  Pool() : limit_(size_setting("FUSILE_POOL_MB", kDefaultLimitMib)) {
    idle_.reserve(kMaxBlocks + 1);  // so that `keep` cannot fail
  }

  /// Null if there is no memory.
  Block* take(size_t bytes, size_t excess) {
    const std::lock_guard lock(mutex_);
    // The block that was used last is the likeliest to be in cache.
    const auto waste = [wanted = Block::capacity_for(bytes)](const Block* block) {
      return block->capacity() < wanted ? SIZE_MAX : block->capacity() - wanted;
    };
    const auto found = std::ranges::min_element(idle_.rbegin(), idle_.rend(), {}, waste);
    const bool fits = found != idle_.rend() && waste(*found) <= excess;
    Block* block = fits ? remove(found.base() - 1) : Block::make(bytes);
    if (block == nullptr) {
      trim_to(0, nullptr);
      block = Block::make(bytes);
      if (block == nullptr) return nullptr;
    }
    used_ += size_of(block);
    most_used_ = std::max(most_used_, used_);
    // Reusing a block leaves the total unchanged, so only a new block can inherit pages here.
    trim_to(most_used_ - used_ + kSlackBytes, block);
    return block;
  }

  void keep(Block* block) {
    const std::lock_guard lock(mutex_);
    // A forked child's count starts from 0, but it may free blocks that its parent took.
    const bool is_ours = used_ >= size_of(block);
    if (is_ours) used_ -= size_of(block);
    if (!is_ours || size_of(block) > limit_) return block->destroy();
    idle_.push_back(block);
    account(size_of(block));
    if (idle_.size() > kMaxBlocks) remove(idle_.begin())->destroy();
    trim_to(limit_, nullptr);
  }

 private:
  /// Takes from the oldest idle blocks until they hold no more than `bytes`.
  void trim_to(int64_t bytes, Block* heir) {
    while (idle_bytes_ > bytes) {
      Block* oldest = idle_.front();
      const int64_t before = size_of(oldest);
      oldest->shrink(idle_bytes_ - bytes, heir);
      account(size_of(oldest) - before);
      if (size_of(oldest) == 0) remove(idle_.begin())->destroy();
    }
  }

  Block* remove(std::vector<Block*>::iterator position) {
    Block* block = *position;
    idle_.erase(position);
    account(-size_of(block));
    return block;
  }

  void account(int64_t change) {
    idle_bytes_ += change;
    count(Stat::PooledBytes, change);
  }

  std::mutex mutex_;
  std::vector<Block*> idle_;  // oldest first
  int64_t idle_bytes_ = 0, used_ = 0, most_used_ = 0;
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

void* take(size_t bytes, size_t excess) {
  Block* block = per_process<Pool>().take(bytes, excess);
  if (block == nullptr) throw OutOfMemory(bytes);
  return block->memory();
}

}  // namespace

void* take_from_pool(size_t bytes) { return take(bytes, 0); }

PooledMemory pooled_memory(size_t bytes) { return PooledMemory(take(bytes, kSlackBytes)); }

void return_to_pool(void* memory) noexcept {
  if (memory != nullptr) per_process<Pool>().keep(Block::of(memory));
}

size_t pooled_capacity(void* memory) { return Block::of(memory)->capacity(); }

}  // namespace fusile::runtime
