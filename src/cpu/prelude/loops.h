// What generated loops need beside operations on lanes: index arithmetic, checks, streams and sums.
#pragma once

#include "arithmetic.h"

#define FS_LAMBDA __attribute__((always_inline))

namespace fs {

FS_INLINE i64 index_min(i64 a, i64 b) { return a < b ? a : b; }
FS_INLINE i64 index_max(i64 a, i64 b) { return a < b ? b : a; }

// As in Python, and 0 for a divisor of 0.
FS_INLINE i64 floor_div(i64 a, i64 b) {
  if (b == 0 || b == -1) return a * b;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
FS_INLINE i64 floor_mod(i64 a, i64 b) { return b == 0 ? 0 : a - floor_div(a, b) * b; }

// A negative index counts from the end.
template <class X>
FS_INLINE X wrap_index(X index, i64 extent) {
  return index + (index >> 63 & extent);
}

template <class X>
FS_INLINE Like<bool, X> is_outside(X index, i64 extent) {
  return le(fill<BitsLike<X>>(extent), BitsLike<X>(index));
}

template <class X>
FS_INLINE bool any_outside(X index, i64 extent) {
  static_assert(kSame<Element<X>, i64>);
  if constexpr (FS_AVX2 && !FS_AVX512 && sizeof(X) == 32) {
    // AVX2 has no unsigned comparison, and its masks would have to be narrowed.
    return __builtin_ia32_movmskpd256(Like<f64, X>(index | (extent - 1 - index))) != 0;
  } else {
    return any(is_outside(index, extent));
  }
}

// Keeps the first index that fails, and its extent, for the error message.
template <class M, class X>
FS_INLINE void note_bad_index(i64* note, M fails, X index, i64 extent) {
  if constexpr (kLanes<X> == 1) {
    note[0] = index;
  } else {
    int first = 0;
    while (!fails[first]) ++first;
    note[0] = index[first];
  }
  note[1] = extent;
}

// Writes each of the first `count` lanes to p[offset(lane)].
template <class T, class X, class F>
FS_INLINE void store_lanes(T* p, X x, i64 count, F offset) {
  for (int i = 0; i < count; ++i) store<1>(p + offset(i), lane(x, i));
}

template <class T>
FS_INLINE void prefetch(const T* p) {
  __builtin_prefetch(p);
}

template <class T>
FS_INLINE void prefetch_to_write(T* p) {
  __builtin_prefetch(p, 1);
}

// The elements from p up to the start of a cache line.
template <class T>
FS_INLINE i64 before_line(const T* p) {
  return -u64(p) % 64 / sizeof(T);
}

// The first kUsed lanes, a multiple of 16 bytes, in the widest pieces that the address allows.
template <int kUsed, class T, class X>
FS_INLINE void stream_pieces(T* p, X x) {
  constexpr int N = kLanes<X>;
  if constexpr (sizeof(X) == 16) {
    stream<N>(p, x);
  } else {
    if (kUsed == N && __builtin_expect(u64(p) % sizeof(X) == 0, 1)) return stream<N>(p, x);
    stream_pieces<(kUsed < N / 2 ? kUsed : N / 2)>(p, half<0>(x));
    if constexpr (kUsed > N / 2) stream_pieces<kUsed - N / 2>(p + N / 2, half<1>(x));
  }
}

template <bool kStreams, int kUsed, class T, class X>
FS_INLINE void stream_if(T* p, X x) {
  if constexpr (kStreams && !kSame<T, bool>) {
    if (__builtin_expect(u64(p) % 16 == 0, 1)) return stream_pieces<kUsed>(p, x);
  }
  kUsed == kLanes<X> ? store<kLanes<X>>(p, x) : store_first<kLanes<X>>(p, x, kUsed);
}

// Replaces each of `count` values by the combination of its run of `group`.
template <class T, class F>
FS_INLINE void combine_groups(T* line, i64 count, i64 group, F combine) {
  for (T* run = line; run < line + count; run += group) {
    T all = run[0];
    for (i64 i = 1; i < group; ++i) all = combine(all, run[i]);
    for (i64 i = 0; i < group; ++i) run[i] = all;
  }
}

// Where the processor has no FMA, `fma` would call the C library.
template <class X>
FS_INLINE X multiply_add(X a, X b, X c) {
  if constexpr (FS_AVX2 && kIsFloat<Element<X>>) {
    return fma(a, b, c);
  } else {
    return a * b + c;
  }
}

// The inclusive scan of the lanes (Sklansky's): at each step, the upper half of every run takes in
// the last lane of its lower half.
template <int kHalf = 1, class X, class F>
FS_INLINE X scan_lanes(X x, X identity, F combine) {
  if constexpr (kHalf == kLanes<X>) {
    return x;
  } else {
    const X before = shuffle(
        x, identity, [](int i) { return i & kHalf ? i / kHalf * kHalf - 1 : kLanes<X> + i; });
    return scan_lanes<2 * kHalf>(combine(before, x), identity, combine);
  }
}

// Goes on with a scan whose result so far is `running`.
template <class X, class F>
FS_INLINE X scan(Element<X>& running, X x, X identity, F combine) {
  const X local = scan_lanes(x, identity, combine), result = combine(fill<X>(running), local);
  running = combine(running, lane(local, kLanes<X> - 1));
  return result;
}

// Combines a row's vectors. Terms go to two chains in turn, so that none waits for the one before.
// With kInBlocks, the error of a sum grows with the number of blocks and not of terms.
template <class X, X (*kCombine)(X, X), bool kInBlocks>
class Accumulator {
 public:
  FS_INLINE explicit Accumulator(X nothing) : next_(nothing), last_(nothing), blocks_(nothing) {}

  FS_INLINE void take(X term) {
    const X sum = kCombine(next_, term);
    next_ = last_;
    last_ = sum;
    if (!kInBlocks || __builtin_expect(--left_ != 0, 1)) return;
    blocks_ = lanes();
    next_ = last_ = X{};
    left_ = kBlock;
  }

  FS_INLINE X lanes() const {
    const X chains = kCombine(next_, last_);
    return kInBlocks ? kCombine(blocks_, chains) : chains;
  }

 private:
  static constexpr int kBlock = 256;
  X next_, last_, blocks_;
  int left_ = kBlock;
};

}  // namespace fs
