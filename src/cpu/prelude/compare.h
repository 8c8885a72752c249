// Comparisons and selection.
#pragma once

#include "memory.h"

namespace fs {

// Numbered as x86 numbers its predicates.
enum Relation { kEqual = 0, kLess = 1, kLessOrEqual = 2, kNotEqual = 4, kNotLess = 5 };

#if FS_AVX512
// Comparisons and blends use builtins rather than assembly, so that the compiler can fold a mask
// into the instruction that it applies to. FS_BY_WIDTH picks the one for the size of `a`.
#define FS_BY_WIDTH(call, name, Lane)                          \
  if constexpr (sizeof(a) == 16) return call(name, 128, Lane); \
  if constexpr (sizeof(a) == 32) return call(name, 256, Lane); \
  if constexpr (sizeof(a) == 64) return call(name, 512, Lane)

#define FS_COMPARE(name, width, Lane) \
  __builtin_ia32_##name##width##_mask(Recut<Lane, X>(a), Recut<Lane, X>(b), kRelation, lanes)

template <int kRelation, class X>
FS_INLINE auto compare_registers(X a, X b, u64 lanes) {
  using T = Element<X>;
  constexpr int kCurrentRounding = 4;
  if constexpr (kSame<T, f32> && sizeof(X) == 64) {
    return __builtin_ia32_cmpps512_mask(a, b, kRelation, lanes, kCurrentRounding);
  } else if constexpr (kSame<T, f64> && sizeof(X) == 64) {
    return __builtin_ia32_cmppd512_mask(a, b, kRelation, lanes, kCurrentRounding);
  } else if constexpr (kSame<T, f32>) {
    FS_BY_WIDTH(FS_COMPARE, cmpps, f32);
  } else if constexpr (kSame<T, f64>) {
    FS_BY_WIDTH(FS_COMPARE, cmppd, f64);
  } else if constexpr (kSame<T, i8>) {
    FS_BY_WIDTH(FS_COMPARE, cmpb, char);
  } else if constexpr (kSame<T, u8>) {
    FS_BY_WIDTH(FS_COMPARE, ucmpb, char);
  } else if constexpr (kSame<T, i16>) {
    FS_BY_WIDTH(FS_COMPARE, cmpw, i16);
  } else if constexpr (kSame<T, u16>) {
    FS_BY_WIDTH(FS_COMPARE, ucmpw, i16);
  } else if constexpr (kSame<T, i32>) {
    FS_BY_WIDTH(FS_COMPARE, cmpd, i32);
  } else if constexpr (kSame<T, u32>) {
    FS_BY_WIDTH(FS_COMPARE, ucmpd, i32);
  } else if constexpr (kIsSigned<T>) {
    FS_BY_WIDTH(FS_COMPARE, cmpq, i64);
  } else {
    FS_BY_WIDTH(FS_COMPARE, ucmpq, i64);
  }
}

#ifdef __clang__
#define FS_BLEND(name, width, Lane) \
  X(__builtin_ia32_select##name##_##width(bits, Recut<Lane, X>(a), Recut<Lane, X>(b)))
#else
#define FS_BLEND(name, width, Lane) \
  X(__builtin_ia32_blendm##name##_##width##_mask(Recut<Lane, X>(b), Recut<Lane, X>(a), bits))
#endif

template <class Bits, class X>
FS_INLINE X blend_registers(Bits bits, X a, X b) {
  using T = Element<X>;
  if constexpr (kSame<T, f32>) {
    FS_BY_WIDTH(FS_BLEND, ps, f32);
  } else if constexpr (kSame<T, f64>) {
    FS_BY_WIDTH(FS_BLEND, pd, f64);
  } else if constexpr (sizeof(T) == 1) {
    FS_BY_WIDTH(FS_BLEND, b, char);
  } else if constexpr (sizeof(T) == 2) {
    FS_BY_WIDTH(FS_BLEND, w, i16);
  } else if constexpr (sizeof(T) == 4) {
    FS_BY_WIDTH(FS_BLEND, d, i32);
  } else {
    FS_BY_WIDTH(FS_BLEND, q, i64);
  }
}
#endif

template <Relation kRelation, class X>
FS_INLINE auto relate(X a, X b) {
  if constexpr (kRelation == kEqual) return a == b;
  if constexpr (kRelation == kLess) return a < b;
  if constexpr (kRelation == kLessOrEqual) return a <= b;
  if constexpr (kRelation == kNotEqual) return a != b;
  if constexpr (kRelation == kNotLess) return !(a < b);
}

template <Relation kRelation, class X>
FS_INLINE Like<bool, X> compare(X a, X b) {
  using M = Like<bool, X>;
  if constexpr (kLanes<X> == 1) {
    return relate<kRelation>(a, b);
  } else if constexpr (kIsMask<X>) {
    static_assert(kRelation == kEqual || kRelation == kNotEqual, "masks have no order");
    return {typename M::Bits(kRelation == kEqual ? a.bits ^ b.bits ^ M::kAll : a.bits ^ b.bits)};
  } else {
#if FS_AVX512
    u64 lanes = sizeof(X) < 16 ? M::kAll : ~0ull;
    return {typename M::Bits(compare_registers<kRelation>(pad(a), pad(b), lanes))};
#else
    return {resize<typename M::Lane>(Like<Signed<sizeof(Element<X>)>, X>(relate<kRelation>(a, b)))};
#endif
  }
}

template <class X>
FS_INLINE X where(Like<bool, X> mask, X a, X b) {
  if constexpr (kLanes<X> == 1) {
    return mask ? a : b;
  } else if constexpr (kIsMask<X>) {
    return {typename X::Bits((mask.bits & a.bits) | (~mask.bits & b.bits))};
  } else {
#if FS_AVX512
    return piece<X>(blend_registers(mask.bits, pad(a), pad(b)));
#else
    return resize<Signed<sizeof(Element<X>)>>(mask.bits) < 0 ? a : b;
#endif
  }
}

}  // namespace fs
