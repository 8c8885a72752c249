// Conversions between all types. Narrow floats pass through f32, as they do in PyTorch.
#pragma once

#include "narrow.h"

namespace fs {

template <class T, class X>
FS_INLINE Like<T, X> convert(X x) {
  if constexpr (kLanes<X> == 1) {
    return T(x);
  } else {
    // Only AVX-512 converts vectors of 64-bit integers, and most of those are small.
    if constexpr (!FS_AVX512 && kSame<Element<X>, i64>) {
      const auto small = resize<i32>(x);
      if (__builtin_expect(all(compare<kEqual>(resize<i64>(small), x)), 1))
        return __builtin_convertvector(small, Like<T, X>);
    }
    return __builtin_convertvector(x, Like<T, X>);
  }
}

// To i32 or i64. NaN and values out of range give the least integer, as x86 does.
template <class T, class X>
FS_INLINE Like<T, X> truncate(X x) {
  if constexpr (!FS_AVX512 && kSame<T, i64> && (kLanes < X >> 1)) {
    if (__builtin_expect(all(compare<kLess>(x < 0 ? -x : x, fill<X>(0x1p31f))), 1))
      return resize<i64>(convert<i32>(x));
  }
  X bound = fill<X>(sizeof(T) == 4 ? 0x1p31f : 0x1p63f);
  x = x > -bound ? x : -bound;
  return convert<T>(x < bound ? x : -bound);
}

// The type that a cast passes through on its way, or To if it is direct.
template <class To, class From>
constexpr auto cast_step() {
  if constexpr (kSame<From, bool>) {
    return If<kSame<To, u8>, To, u8>{};
  } else if constexpr (kIsNarrowFloat<From> || kIsNarrowFloat<To>) {
    return If<(kSame<From, f32> || kSame<To, bool>), To, f32>{};
  } else if constexpr (kIsFloat<From> && (kSame<To, u8> || kSame<To, u32>)) {
    // PyTorch goes through i64. An f32 beyond i32 has a low byte of zero either way.
    return If<(kSame<From, f32> && kSame<To, u8>), i32, i64>{};
  } else if constexpr (kIsFloat<From> && !kSame<To, bool> && sizeof(To) < 4) {
    return i32{};
  } else {
    return If<(kIsFloat<To> && sizeof(From) < 4), i32, To>{};
  }
}

template <class To, class From, class X>
FS_INLINE Like<To, X> cast(X x) {
  using Step = decltype(cast_step<To, From>());
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kSame<From, bool> && sizeof(To) > 1 && !kIsNarrowFloat<To>) {
    return where(x, fill<Like<To, X>>(1), Like<To, X>{});
  } else if constexpr (kLanes<X> * sizeof(Step) > kVectorBytes) {
    return join(cast<To, From>(half<0>(x)), cast<To, From>(half<1>(x)));
  } else if constexpr (!kSame<Step, To>) {
    return cast<To, Step>(cast<Step, From>(x));
  } else if constexpr (kSame<From, bool>) {
    return bytes_from_mask(x);
  } else if constexpr (kSame<To, bool>) {
    return compare<kNotEqual>(kIsNarrowFloat<From> ? X(x + x) : x, X{});  // x + x drops the sign.
  } else if constexpr (kIsNarrowFloat<From>) {
    return widen_float<From>(x);
  } else if constexpr (kIsNarrowFloat<To>) {
    return narrow_float<To>(x);
  } else if constexpr (kIsFloat<To> == kIsFloat<From>) {
    return resize<To>(x);
  } else if constexpr (kIsFloat<To>) {
    return convert<To>(x);
  } else if constexpr (kSame<To, u64>) {
    auto upper = compare<kLessOrEqual>(fill<X>(0x1p63f), x);
    auto bits = Like<u64, X>(truncate<i64>(where(upper, x - From(0x1p63), x)));
    return where(upper, bits ^ 1ull << 63, bits);
  } else {
    return truncate<To>(x);
  }
}

}  // namespace fs
