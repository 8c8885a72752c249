// A block of the pool's memory. A large block is its own mapping, and can hand its pages to another
// block. That takes microseconds, whereas fresh pages must be faulted in and zeroed.
#pragma once

#include <cstddef>
#include <vector>

namespace fusile::runtime {

/// A header just before the memory that it describes, since an array library frees by address
/// alone.
class Block {
 public:
  /// The capacity that `make` gives for `bytes`. Nearby sizes round to the same, and so share
  /// blocks.
  static size_t capacity_for(size_t bytes);
  /// Aligned to 256 bytes. Null if there is no memory.
  static Block* make(size_t bytes);
  static Block* of(void* memory) { return static_cast<Block*>(memory) - 1; }
  void destroy();

  void* memory() { return this + 1; }
  size_t capacity() const { return capacity_; }

  /// Frees at least `bytes` from the block's end, or all of it if it is not mapped or has no more.
  /// As many of the pages as fit move to `heir`, which must not have been used yet.
  void shrink(size_t bytes, Block* heir);

 private:
  Block(void* allocation, size_t capacity) : allocation_(allocation), capacity_(capacity) {}
  ~Block() = default;
  bool is_mapped() const { return allocation_ == nullptr; }
  char* at(size_t offset) { return static_cast<char*>(memory()) + offset; }

  void* allocation_;  // from malloc, unless it is mapped
  size_t capacity_;
  /// Where each run of inherited pages ends. One mremap call cannot span two runs.
  std::vector<size_t> run_ends_;
};

/// Asks for huge pages behind as much of this memory as they can cover.
void advise_huge_pages(void* memory, size_t bytes);

}  // namespace fusile::runtime
