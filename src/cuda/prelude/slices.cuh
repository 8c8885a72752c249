// Slices of a contraction's operands in shared memory, and how they get there from a matrix.
#pragma once

#include "memory.cuh"

namespace fs {

FS_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

FS_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until all but this thread's latest kPending groups of copies have arrived.
template <int kPending>
FS_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// kSide rows of A, or columns of B, over kDepth steps. Lines are kPitch apart, and run along the
// depth if kDepthMajor, and across it if not.
template <class Element, bool kDepthMajor, int kSide, int kDepth, int kPitch>
struct Slice {
  using T = Element;
  static constexpr int kSteps = kDepth, kPerWord = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  T* data;

  FS_INLINE const T* at(int i, int k) const {
    return data + (kDepthMajor ? i * kPitch + k : k * kPitch + i);
  }

  // Starts to copy from a matrix whose lines are `pitch` apart and aligned to 16 bytes. What lies
  // past `extent` or `depth` arrives as zeros.
  template <int kThreads, class I>
  FS_INLINE void copy(const T* from, I pitch, I extent, I depth) const {
    constexpr int kRun = 16 / sizeof(T), kRuns = (kDepthMajor ? kDepth : kSide) / kRun;
    constexpr int kAll = kRuns * (kDepthMajor ? kSide : kDepth);
#pragma unroll
    for (int first = 0; first < kAll; first += kThreads) {
      const u32 run = first + threadIdx.x;
      if (first + kThreads > kAll && run >= kAll) break;
      const int line = run / kRuns, start = run % kRuns * kRun;
      const I left =
          line < (kDepthMajor ? extent : depth) ? (kDepthMajor ? depth : extent) - start : 0;
      const int count = left < 0 ? 0 : left < kRun ? left : kRun;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       shared_address(data + line * kPitch + start)),
                   "l"(count > 0 ? from + (line * pitch + start) : from),
                   "r"(count * int(sizeof(T)))
                   : "memory");
    }
  }

  // What `mma` takes of 16 lines from `i` on, over 32 bytes of depth from `k` on. Word w of lane l
  // belongs to line l / 4 + w % 2 * 8, and is word l % 4 + w / 2 * 4 of those bytes.
  FS_INLINE void load_fragment(u32 (&words)[4], int i, int k) const {
    const int lane = threadIdx.x % 32;
    if constexpr (kDepthMajor) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(shared_address(at(i + lane % 16, k + lane / 16 * 4 * kPerWord)))
                   : "memory");
    } else if constexpr (sizeof(T) == 2) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(shared_address(at(i + lane / 8 % 2 * 8, k + lane / 16 * 8 + lane % 8)))
                   : "memory");
    } else {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        words[w] = 0;
#pragma unroll
        for (int t = 0; t < kPerWord; ++t) {
          const T* element =
              at(i + lane / 4 + w % 2 * 8, k + (lane % 4 + w / 2 * 4) * kPerWord + t);
          words[w] |= u32(bits_of(*element)) << 8 * t;
        }
      }
    }
  }

  // Four steps of line `i`.
  FS_INLINE Vec<T, 4> load_steps(int i, int k) const {
    if constexpr (kDepthMajor) return load<4>(at(i, k));
    else return pack<T>(*at(i, k), *at(i, k + 1), *at(i, k + 2), *at(i, k + 3));
  }
};

}  // namespace fs
