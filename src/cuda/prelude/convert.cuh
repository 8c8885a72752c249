// The element types, and conversions that give the same bits as PyTorch's.
// The prelude includes no headers and is compiled with every function a device function.
#pragma once

#define FS_INLINE __forceinline__

namespace fs {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// clang-format off
struct f8e4m3 { u8 bits; };
struct f8e5m2 { u8 bits; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <int Bytes> struct UnsignedOf { using Type = u32; };
template <> struct UnsignedOf<1> { using Type = u8; };
template <> struct UnsignedOf<2> { using Type = u16; };
template <> struct UnsignedOf<8> { using Type = u64; };
template <class T> using Bits = typename UnsignedOf<sizeof(T)>::Type;

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
template <class T> constexpr bool kNarrow = __is_class(T);
template <class T> constexpr bool kFloat = kSame<T, f32> || kSame<T, f64>;
// clang-format on

template <class T>
FS_INLINE Bits<T> bits_of(T x) {
  if constexpr (kNarrow<T>) return x.bits;
  else if constexpr (kSame<T, f32>) return __float_as_uint(x);
  else if constexpr (kSame<T, f64>) return __double_as_longlong(x);
  else return x;
}

template <class T>
FS_INLINE T from_bits(Bits<T> bits) {
  if constexpr (kSame<T, f32>) return __uint_as_float(bits);
  else if constexpr (kSame<T, f64>) return __longlong_as_double(bits);
  else if constexpr (kNarrow<T>) return {bits};
  else return T(bits);
}

template <class To, class From>
FS_INLINE To bitcast(From x) {
  return from_bits<To>(bits_of(x));
}

FS_INLINE f32 widen(bf16 x) { return from_bits<f32>(u32(x.bits) << 16); }
FS_INLINE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
FS_INLINE f32 widen(f8e5m2 x) { return widen(f16{u16(x.bits << 8)}); }
// Moves the fields into a float16. Only the exponent's bias is then wrong, by 8, which the
// multiplication corrects.
FS_INLINE f32 widen(f8e4m3 x) {
  const u32 magnitude = x.bits & 0x7f, sign = (x.bits & 0x80) << 8;
  return widen(f16{u16(sign | (magnitude == 0x7f ? 0x7e00 : magnitude << 7))}) * 256.0f;
}

// Rounds to an 8-bit float, to nearest even. Whatever is too large becomes `Overflow`.
template <int Mantissa, int Bias, u32 Overflow>
FS_INLINE u32 round_to_byte(f32 x) {
  constexpr int kDropped = 23 - Mantissa;
  constexpr u32 kRebias = u32(127 - Bias) << 23, kLeastNormal = kRebias + (1 << 23);
  // Adding a number whose last place is the least subnormal makes the hardware do the rounding.
  constexpr u32 kAnchor = kLeastNormal + (kDropped << 23);
  const u32 magnitude = bits_of(x) & 0x7fffffff;
  const u32 subnormal = bits_of(from_bits<f32>(magnitude) + from_bits<f32>(kAnchor)) - kAnchor;
  const u32 below_half = (1 << (kDropped - 1)) - 1, odd = magnitude >> kDropped & 1;
  const u32 normal = (magnitude - kRebias + below_half + odd) >> kDropped;
  const u32 number = magnitude < kLeastNormal ? subnormal : normal < Overflow ? normal : Overflow;
  return (x != x ? 0x7f : number) | (bits_of(x) >> 24 & 0x80);
}

// The bits of two neighbouring elements. The hardware converts a pair as quickly as one.
template <class T>
FS_INLINE u32 narrow_pair(f32 low, f32 high) {
  u32 pair;
  if constexpr (kSame<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (kSame<T, f8e5m2>) {
    // The hardware's conversion saturates, where PyTorch's gives infinity.
    pair = round_to_byte<2, 15, 0x7c>(low) | round_to_byte<2, 15, 0x7c>(high) << 8;
  } else {
#if __CUDA_ARCH__ >= 890
    u16 bytes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    pair = bytes | (__byte_perm(bits_of(low), bits_of(high), 0x73) & 0x8080);  // a NaN's sign
#else
    pair = round_to_byte<3, 7, 0x7e>(low) | round_to_byte<3, 7, 0x7e>(high) << 8;
#endif
  }
  return pair;
}

// As in PyTorch, narrow floats are reached through float32, and uint8 from a float through int64.
template <class To, class From>
FS_INLINE To cast(From x) {
  if constexpr (kSame<To, From>) return x;
  else if constexpr (kNarrow<From>) return cast<To>(widen(x));
  else if constexpr (kNarrow<To>) return {Bits<To>(narrow_pair<To>(f32(x), 0.0f))};
  else if constexpr (kSame<To, bool>) return x != 0;
  else if constexpr (kFloat<From> && kSame<To, u8>) return To(i64(x));
  else if constexpr (kFloat<From> && sizeof(To) < 4) return To(i32(x));
  else return To(x);
}

template <class Narrow>
FS_INLINE f32 round_to(f32 x) {
  if constexpr (kSame<Narrow, bf16>) return from_bits<f32>(narrow_pair<bf16>(0.0f, x));
  else return widen(cast<Narrow>(x));
}

}  // namespace fs
