// Comparisons and selection, and the conversions between types that are built on them.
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

// The rest of this file converts. Narrow floats pass through f32, as they do in PyTorch.

constexpr u32 kSignBit = 0x80000000, kExponentBits = 0x7f800000;

// The bits of f32 lanes, and back.
template <class X>
FS_INLINE Like<u32, X> bits_of(X x) {
  return __builtin_bit_cast(Like<u32, X>, x);
}
template <class X>
FS_INLINE Like<f32, X> float_of(X bits) {
  return __builtin_bit_cast(Like<f32, X>, bits);
}

template <class X>
FS_INLINE Like<f32, X> widen_f16(X x) {
#if FS_AVX2
  using Y = Like<f32, X>;
  Register<Y> result;
  asm("vcvtph2ps %1, %0" : "=v"(result) : FS_SOURCE(pad(x)));
  return piece<Y>(result);
#else
  using U = Like<u32, X>;
  U bits = resize<u32>(x), magnitude = (bits & 0x7fff) << 13;
  U normal = magnitude + ((127 - 15) << 23);
  // Given the least normal exponent, a subnormal is too large by exactly its implicit one.
  U subnormal = bits_of(float_of(normal + (1 << 23)) - 0x1p-14f);
  U finite = Like<i32, X>(magnitude) < 1 << 23 ? subnormal : normal;
  U result = Like<i32, X>(magnitude) < 31 << 23 ? finite : magnitude | kExponentBits;
  return float_of(result | (bits & 0x8000) << 16);
#endif
}

template <class Narrow, class X>
FS_INLINE Like<f32, X> widen_float(X x) {
  if constexpr (kSame<Narrow, bf16>) {
    return float_of(resize<u32>(x) << 16);
  } else if constexpr (kSame<Narrow, f16>) {
    return widen_f16(x);
  } else if constexpr (kSame<Narrow, f8e5m2>) {
    return widen_f16(Like<u16, X>(resize<u16>(x) << 8));
  } else {
    // Shifted under the sign of an f16, the seven bits are the value over 256, subnormals
    // included. Bit 14 holds a copy of the sign. It must be clear, except for NaN (all seven set),
    // the one case in which adding a unit carries into it.
    Like<u16, X> shifted = resize<u16>(Like<i8, X>(x)) << 7;
    return widen_f16(Like<u16, X>(shifted ^ ((shifted + 0x80) & 0x4000))) * 256.0f;
  }
}

// The bits of x rounded to bfloat16 in the upper half of each lane. Not for NaN.
template <class X>
FS_INLINE Like<u32, X> round_upper_half(X x) {
  auto bits = bits_of(x);
#if FS_AVX512
  if constexpr (sizeof(X) >= 16) {
    // Adding half a unit is wrong only for a tie on an even value: all these bits are then zero.
    Like<bool, X> rounds_up;
    asm("vptestmd %2, %1, %0" : "=k"(rounds_up.bits) : "v"(bits), "v"(fill<Like<u32, X>>(0x17fff)));
    return where(rounds_up, bits + 0x8000, bits);
  }
#endif
  return bits + 0x7fff + (bits >> 16 & 1);
}

// `limit` is what larger magnitudes become: infinity's place, or e4m3's largest finite value.
struct Format {
  u32 mantissa_bits, bias, limit, nan;
};
template <class Narrow>
constexpr Format kFormat = kSame<Narrow, f16>      ? Format{10, 15, 0x47800000, 0x7e00}
                           : kSame<Narrow, f8e5m2> ? Format{2, 15, 0x47800000, 0x7f}
                                                   : Format{3, 7, 0x43e00000, 0x7f};

// The lesser of |x| and the f32 with the bits `limit`. Not for NaN.
template <class X>
FS_INLINE X magnitude_up_to(X x, i32 limit) {
  using I = Like<i32, X>;
#if FS_AVX512
  if constexpr (sizeof(X) >= 16) {
    asm("vrangeps $10, %2, %1, %0" : "=v"(x) : "v"(x), "v"(fill<I>(limit)));
    return x;
  }
#endif
  I magnitude = I(bits_of(x) & ~kSignBit), bound = fill<I>(limit);
  return float_of(magnitude < bound ? magnitude : bound);
}

// x + power * factor. The product with a power of two is exact, so fusing changes nothing.
template <class X>
FS_INLINE X plus_multiple(X x, X power, f32 factor) {
#if FS_AVX2
  if constexpr (sizeof(X) >= 16) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(x) : "v"(power), FS_SOURCE(fill<X>(factor)));
    return x;
  }
#endif
  return x + power * factor;
}

// |x| rounded to a narrow format by the float adder. Add a number so large that its last place is
// that of the format around x, and the low bits of the sum count narrow units.
template <class Narrow, class X>
class Rounded {
 public:
  FS_INLINE explicit Rounded(X x) {
    using I = Like<i32, X>;
    X magnitude = magnitude_up_to(x, kFormat<Narrow>.limit);
    I exponent = I(bits_of(magnitude) & kExponentBits), least = fill<I>(kLeastNormal);
    binade_ = float_of(exponent > least ? exponent : least);
    sum_ = plus_multiple(magnitude, binade_, kFactor);
  }

  // The narrow bits, under bits that mean nothing.
  FS_INLINE Like<u32, X> code() const { return bits_of(sum_) + (bits_of(binade_) >> kDropped); }
  FS_INLINE X value() const { return plus_multiple(sum_, binade_, -kFactor); }

 private:
  static constexpr int kDropped = 23 - kFormat<Narrow>.mantissa_bits;
  static constexpr i32 kLeastNormal = (128 - kFormat<Narrow>.bias) << 23;
  // An even number of extra units changes no rounding; these cancel the f32 bias in code().
  static constexpr i32 kExtraUnits = -(kLeastNormal >> kDropped) & 0xffff;
  static constexpr f32 kFactor = (1 << kDropped) * (1 + kExtraUnits * 0x1p-23f);

  X binade_, sum_;
};

template <class Narrow, class X>
FS_INLINE Like<Narrow, X> narrow_float(X x) {
  using U = Like<u32, X>;
  if constexpr (kSame<Narrow, bf16>) {
    return resize<u16>(where(compare<kEqual>(x, x), round_upper_half(x) >> 16, fill<U>(0x7fc0)));
#if FS_AVX2
  } else if constexpr (kSame<Narrow, f16>) {
    Register<Like<u16, X>> result;
    asm("vcvtps2ph $0, %1, %0" : "=v"(result) : "v"(pad(x)));
    return piece<Like<u16, X>>(result);
#endif
  } else {
    U code = Rounded<Narrow, X>(x).code();
    code = where(compare<kEqual>(x, x), code, fill<U>(kFormat<Narrow>.nan));
    constexpr int kBits = 8 * sizeof(Narrow);
    return resize<Raw<Narrow>>(code | (bits_of(x) >> (32 - kBits) & 1 << (kBits - 1)));
  }
}

// f32 lanes rounded to the nearest value of a narrow float.
template <class Narrow, class X>
FS_INLINE X round_to(X x) {
  using U = Like<u32, X>;
  if constexpr (kSame<Narrow, bf16>) {
    U rounded = round_upper_half(x) & 0xffff0000;
    return float_of(where(compare<kEqual>(x, x), rounded, fill<U>(0x7fc00000)));
  } else if constexpr (kSame<Narrow, f16> && FS_AVX2) {
    return widen_f16(narrow_float<f16>(x));
  } else {
    X magnitude = Rounded<Narrow, X>(x).value();
    if constexpr (!kSame<Narrow, f8e4m3>) {
      magnitude = magnitude < 65536.0f ? magnitude : fill<X>(__builtin_inff());
    }
    return where(compare<kEqual>(x, x), float_of(bits_of(magnitude) | (bits_of(x) & kSignBit)), x);
  }
}

template <class T, class X>
FS_INLINE Like<T, X> convert(X x) {
  if constexpr (kLanes<X> == 1) {
    return T(x);
  } else {
    return __builtin_convertvector(x, Like<T, X>);
  }
}

// To i32 or i64. NaN and values out of range give the least integer, as x86 does.
template <class T, class X>
FS_INLINE Like<T, X> truncate(X x) {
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
    return If < kSame<From, f32> || kSame<To, bool>, To, f32 > {};
  } else if constexpr (kIsFloat<From> && (kSame<To, u8> || kSame<To, u32>)) {
    // PyTorch goes through i64. An f32 beyond i32 has a low byte of zero either way.
    return If < kSame<From, f32> && kSame<To, u8>, i32, i64 > {};
  } else if constexpr (kIsFloat<From> && !kSame<To, bool> && sizeof(To) < 4) {
    return i32{};
  } else {
    return If < kIsFloat<To> && sizeof(From)<4, i32, To>{};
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
