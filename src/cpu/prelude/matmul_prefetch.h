// Brings the next part of an operand into the cache while the current one is multiplied, so that
// waiting for memory overlaps with arithmetic.
#pragma once

#include "matmul_pack.h"

namespace fs::matmul {

// A block of B takes at most half of the L2 that is usual for this vector width: 1 MB or 512 KB.
constexpr i64 kBlockBytes = (kVectorBytes == 64 ? 512 : 192) << 10;

// Spreads the prefetches of a rectangle evenly over `turns` calls of `turn`. It goes through the
// runs of contiguous elements in order, and does nothing for a matrix that has none.
class Prefetcher {
 public:
  Prefetcher() = default;

  template <class D>
  Prefetcher(const Operand<D>& operand, i64 extent, i64 depth, i64 turns) {
    const bool is_depth_major = operand.depth_stride == 1;
    if (operand.is_cached || (!is_depth_major && operand.stride != 1)) return;
    run_ = static_cast<const char*>(operand.data);
    stride_ = (is_depth_major ? operand.stride : operand.depth_stride) * operand.bytes;
    run_bytes_ =
        parts_of((is_depth_major ? depth : extent) * operand.bytes + u64(run_) % 64, 64) * 64;
    runs_ = is_depth_major ? extent : depth;
    pace_ = parts_of(runs_ * run_bytes_, turns * 64) * 64;
  }

  FS_INLINE bool is_done() const { return runs_ == 0; }

  FS_INLINE void turn() {
    for (i64 bytes = pace_; bytes > 0 && runs_ > 0;) {
      const char *line = run_ + byte_, *end = run_ + lesser(byte_ + bytes, run_bytes_);
      bytes -= end - line;
      byte_ = end - run_;
      for (; line < end; line += 64) __builtin_prefetch(line, 0, 2);
      if (byte_ < run_bytes_) return;
      byte_ = 0;
      run_ += stride_;
      --runs_;
    }
  }

 private:
  const char* run_ = nullptr;
  i64 stride_ = 0, run_bytes_ = 0, runs_ = 0, pace_ = 0, byte_ = 0;
};

}  // namespace fs::matmul
