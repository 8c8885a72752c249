#include "runtime/block.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

namespace fusile::runtime {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

size_t gap_to_multiple(const void* memory, size_t step) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return round_up(address, step) - address;
}

/// Maps memory that is aligned to a huge page, with one ordinary page before it for the header.
/// Null if there is no memory.
char* map(size_t bytes) {
  const size_t page = getpagesize(), reserved = bytes + kHugePage;
  void* mapping =
      mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<char*>(mapping);
  const size_t skipped = gap_to_multiple(start + page, kHugePage);
  char* memory = start + skipped + page;
  munmap(start, skipped);
  munmap(memory + bytes, kHugePage - skipped - page);
  advise_huge_pages(memory, bytes);
  return memory;
}

}  // namespace

// A small block wastes at most a quarter. A large one wastes 3%, and is a whole number of pages.
size_t Block::capacity_for(size_t bytes) {
  const size_t sizes_per_doubling = bytes < kHugePage ? 4 : 32;
  return round_up(std::max<size_t>(bytes, 1),
                  std::max(kAlignment, std::bit_floor(bytes) / sizes_per_doubling));
}

Block* Block::make(size_t bytes) {
  const size_t capacity = capacity_for(bytes);
  if (capacity >= kHugePage) {
    char* memory = map(capacity);
    return memory == nullptr ? nullptr : new (of(memory)) Block(nullptr, capacity);
  }
  auto* allocation = static_cast<char*>(std::malloc(sizeof(Block) + kAlignment + capacity));
  if (allocation == nullptr) return nullptr;
  return new (allocation + gap_to_multiple(allocation + sizeof(Block), kAlignment))
      Block(allocation, capacity);
}

void Block::destroy() {
  void* allocation = allocation_;
  const size_t page = getpagesize(), mapped = page + capacity_;
  char* mapping = at(0) - page;
  this->~Block();
  if (allocation != nullptr) return std::free(allocation);
  munmap(mapping, mapped);
}

void Block::shrink(size_t bytes, Block* heir) {
  if (!is_mapped()) {
    capacity_ = 0;
    return;
  }
  // Only whole huge pages move, so that none is split.
  const size_t kept = (capacity_ - std::min(bytes, capacity_)) / kHugePage * kHugePage;
  size_t end = capacity_ / kHugePage * kHugePage;
  munmap(at(end), capacity_ - end);
  while (end > kept) {
    std::erase_if(run_ends_, [&](size_t run_end) { return run_end >= end; });
    size_t length = end - std::max(kept, run_ends_.empty() ? 0 : run_ends_.back());
    bool is_moved = false;
    if (heir != nullptr && heir->is_mapped()) {
      const size_t filled = heir->run_ends_.empty() ? 0 : heir->run_ends_.back();
      if (const size_t room = heir->capacity_ / kHugePage * kHugePage - filled; room > 0) {
        length = std::min(length, room);
        is_moved = mremap(at(end - length), length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
                          heir->at(filled)) != MAP_FAILED;
        if (is_moved) heir->run_ends_.push_back(filled + length);
      }
    }
    if (!is_moved) munmap(at(end - length), length);
    end -= length;
  }
  capacity_ = kept;
}

void advise_huge_pages(void* memory, size_t bytes) {
  const size_t skipped = gap_to_multiple(memory, kHugePage);
  if (bytes < skipped + kHugePage) return;
  // Only advice: a kernel without huge pages refuses it, and nothing is lost.
  madvise(static_cast<char*>(memory) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

}  // namespace fusile::runtime
