// The 16- and 8-bit floats: widening them to f32, and rounding f32 to them.
#pragma once

#include "compare.h"

namespace fs {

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

// 16-bit lanes as the upper halves of 32-bit lanes, and back.
template <class X>
FS_INLINE Like<u32, X> to_upper_halves(X x) {
#if FS_AVX512
  constexpr int N = kLanes<X>;
  if constexpr (N >= 8) {
    V<u32, N> result;
    // `width` names the whole register around x, of which only x's own lanes are picked.
    // It must be one of the first 16, since clang 22 misnames the wider forms of the others.
#define FS_SPREAD(width)                      \
  asm("vpermw %" width "1, %2, %0%{%3%}%{z%}" \
      : "=v"(result)                          \
      : "x"(x), "v"(iota<u32, N>() << 16), "Yk"(0xaaaaaaaa))
    if constexpr (N == 8) FS_SPREAD("t");
    if constexpr (N == 16) FS_SPREAD("g");
    return result;
  }
#endif
  return resize<u32>(x) << 16;
}

template <class X>
FS_INLINE Like<u16, X> upper_halves(X x) {
#if FS_AVX512
  constexpr int N = kLanes<X>;
  if constexpr (N >= 8) {
    V<u16, 2 * N> result;
    asm("vpermw %1, %2, %0" : "=v"(result) : "v"(x), "v"(iota<u16, 2 * N>() * 2 + 1));
    return half<0>(result);
  }
#endif
  return resize<u16>(x >> 16);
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
    return float_of(to_upper_halves(x));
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

// x, with each NaN replaced by the plain one, whose lower half is zero.
template <class X>
FS_INLINE X plain_nan(X x) {
  X result = fill<X>(__builtin_nanf(""));
#if FS_AVX512
  if constexpr (sizeof(X) >= 16) {
    // A digit per class of value: 1 takes x, and 0, for the two kinds of NaN, leaves the result.
    asm("vfixupimmps $0, %2, %1, %0" : "+v"(result) : "v"(x), "v"(fill<Like<u32, X>>(0x11111100)));
    return result;
  }
#endif
  return where(compare<kEqual>(x, x), x, result);
}

// The bits of x rounded to bfloat16 in the upper half of each lane. With kAnyNan false, the lower
// half of a NaN must be zero, or it would carry into the rest. The instruction of AVX512-BF16
// flushes subnormals, and with a test for them it is slower than this.
template <bool kAnyNan, class X>
FS_INLINE Like<u32, X> round_upper_half(X x) {
  using U = Like<u32, X>;
  U bits = bits_of(kAnyNan ? plain_nan(x) : x);
#if FS_AVX512
  if constexpr (sizeof(X) >= 16) {
    // Adding half a unit is wrong only for a tie on an even value: all these bits are then zero.
    typename Like<bool, X>::Bits rounds_up;
    asm("vptestmd %2, %1, %0" : "=k"(rounds_up) : "v"(x), "v"(fill<U>(0x17fff)));
    asm("vpaddd %1, %0, %0%{%2%}" : "+v"(bits) : "v"(fill<U>(0x8000)), "Yk"(rounds_up));
    return bits;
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

#if FS_AVX512 && __AVX512VBMI2__
// The same idea with the addend taken from a table, by sign and binade, that e4m3 is small enough
// for. The addend's own low byte brings the sign and the exponent of the result.
template <class X>
FS_INLINE Like<u32, X> e4m3_code(X x) {
  using U = Like<u32, X>;
  X clamped, normal;  // With the sign of x, and magnitudes at most 448 and at least 2^-6.
  asm("vrangeps $2, %2, %1, %0" : "=v"(clamped) : "v"(x), "v"(fill<X>(448)));
  asm("vrangeps $3, %2, %1, %0" : "=v"(normal) : "v"(clamped), "v"(fill<X>(0x1p-6f)));

  constexpr u32 kLeastExponent = 127 - 6;
  auto addends = [](V<u32, 16> index) {
    auto sign = index & 1, binade = (index / 2 - kLeastExponent) & 15;
    return sign * 0x80000080 + ((kLeastExponent + binade + 20) << 23) + binade * 8;
  };
  U index = bits_of(normal) >> 23;
  asm("vpshldd $1, %2, %1, %0" : "=v"(index) : "v"(index), "v"(x));  // Shifts the sign in.
  U addend = look_up(index, addends(iota<u32, 16>()), addends(iota<u32, 16>() + 16));
  U code = bits_of(clamped + float_of(addend));
  // For NaN, 14 gives the largest f32, whose low byte is all ones.
  asm("vfixupimmps $0, %2, %1, %0" : "+v"(code) : "v"(x), "v"(fill<U>(0xee)));
  return code;
}
#endif

template <class Narrow, class X>
FS_INLINE Like<Narrow, X> narrow_float(X x) {
  using U = Like<u32, X>;
  if constexpr (kSame<Narrow, bf16>) {
    return upper_halves(round_upper_half<true>(x));
#if FS_AVX512 && __AVX512VBMI2__
  } else if constexpr (kSame<Narrow, f8e4m3> && sizeof(X) >= 16) {
    return resize<u8>(e4m3_code(x));
#endif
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
  if constexpr (kSame<Narrow, bf16>) {
    return float_of(round_upper_half<true>(x) & 0xffff0000);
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

// Shorter forms of round_to and of cast, for the result of one of + - * / sqrt fma on values of
// the narrow type. A NaN is then an operand's or the processor's own, and has no stray low bits.
template <class Narrow, class X>
FS_INLINE X round_result_to(X x) {
  if constexpr (kSame<Narrow, bf16>) {
    return float_of(round_upper_half<false>(x) & 0xffff0000);
  } else {
    return round_to<Narrow>(x);
  }
}

template <class Narrow, class X>
FS_INLINE Like<Narrow, X> narrow_result(X x) {
  if constexpr (kSame<Narrow, bf16>) {
    return upper_halves(round_upper_half<false>(x));
  } else {
    return narrow_float<Narrow>(x);
  }
}

// A shorter form of cast, for f32 lanes that hold values of the narrow type already.
template <class Narrow, class X>
FS_INLINE Like<Narrow, X> narrow_exact(X x) {
  if constexpr (kSame<Narrow, bf16>) {
    return upper_halves(bits_of(x));
  } else {
    return narrow_float<Narrow>(x);
  }
}

}  // namespace fs
