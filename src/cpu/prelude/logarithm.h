// Logarithms, powers and inverse hyperbolic functions.
#pragma once

#include "exponential.h"

namespace fs::polynomial {

// x = 2^exponent * (1 + fraction), with the fraction in [-1/4, 1/2). The exponent alone carries
// the special cases: -inf for zero and inf for inf. One of the two is NaN below zero and for NaN.
template <class X>
struct Split {
  FS_INLINE explicit Split(X x) {
    X mantissa;
    if constexpr (FS_AVX512 && kIsF32<X>) {
#if FS_AVX512
      X carry;
      asm("vgetmantps $15, %1, %0" : "=v"(mantissa) : "v"(x));
      asm("vgetexpps %1, %0" : "=v"(exponent) : "v"(x));
      asm("vgetexpps %1, %0" : "=v"(carry) : "v"(mantissa));
      exponent -= carry;
#endif
    } else {
      using U = BitsLike<X>;
      // Added to this number, an integer is the low bits of the sum.
      constexpr Element<X> kShift = by_type<X>(0x1p23, 0x1p52);
      auto is_subnormal = x < by_type<X>(0x1p-126, 0x1p-1022);
      U bits = U(is_subnormal ? x * kShift : x), one = U(fill<X>(1));
      U biased = (bits + (one - U(fill<X>(0.75f)))) >> kFractionBits<X>;
      mantissa = X(bits - (biased << kFractionBits<X>)+one);
      X bias = kShift + kExponentBias<X> + (is_subnormal ? fill<X>(kFractionBits<X>) : X{});
      exponent = x < kInfinity ? X(biased | U(fill<X>(kShift))) - bias : x;
      exponent = x == 0 ? fill<X>(-kInfinity) : exponent;
      exponent = x < 0 ? fill<X>(kNaN) : exponent;
    }
    fraction = mantissa - 1;
  }
  X exponent, fraction;
};

// log1p(f) / f - 1. For f64, a division saves more terms than it costs: log1p(f) = 2 atanh(s), with
// s = f / (2 + f).
template <class X>
FS_INLINE X log1p_curvature(X f) {
  if constexpr (kIsF32<X>) {
    return f * horner(f, kLog1p);
  } else {
    X inverse = 1 / (2 + f), s = f * inverse, square = s * s;
    return inverse * mad(mad(horner(square, kAtanh), square, 2.0 / 3), square, -f);
  }
}

template <class X>
FS_INLINE X log1p_of_fraction(X f) {
  return mad(log1p_curvature(f), f, f);
}

template <class X>
FS_INLINE X log(X x) {
  Split<X> parts(x);
  return mad(parts.exponent, kLn2, log1p_of_fraction(parts.fraction));
}

template <class X>
FS_INLINE X log2(X x) {
  Split<X> parts(x);
  return mad(log1p_of_fraction(parts.fraction), kLog2E, parts.exponent);
}

// Both constants are in two parts, so that powers of ten give integers.
template <class X>
FS_INLINE X log10(X x) {
  constexpr f64 kLog10E = by_type<X>(0.4342944819032518, 0.4342944819032518);
  constexpr f64 kLog10ELow = by_type<X>(0.4342944819032518 - kLog10E, 1.098319650216765e-17);
  constexpr f64 kLog10Of2 = by_type<X>(0x1.344p-2, 0x1.34413509ep-2);
  constexpr f64 kLog10Of2Low = by_type<X>(4.605038981195214e-6, 5.371644767466998e-12);
  Split<X> parts(x);
  X f = parts.fraction, low = f * mad(log1p_curvature(f), kLog10E, kLog10ELow);
  return mad(parts.exponent, kLog10Of2, mad(f, kLog10E, mad(parts.exponent, kLog10Of2Low, low)));
}

// log1p(x) + twos * log(2), corrected for the rounding of 1 + x. The sign of a zero is lost.
template <class X>
FS_INLINE X corrected_log1p(X x, X twos = X{}) {
  X sum = x + 1, lost = (x - (sum - 1)) / sum;
  Split<X> parts(sum);
  X f = parts.fraction, low = mad(log1p_curvature(f), f, lost == lost ? lost : X{});
  return mad(parts.exponent + twos, kLn2, f + low);
}

// For f32 without the division: rounding 1 + x matters most when the exponent is zero, and x itself
// is then the fraction.
template <class X>
FS_INLINE X log1p(X x) {
  if constexpr (kIsF32<X>) {
    Split<X> parts(x + 1);
    X tail = log1p_of_fraction(parts.exponent == 0 ? x : parts.fraction);
    return x == 0 ? x : mad(parts.exponent, kLn2, tail);
  } else {
    return x == 0 ? x : corrected_log1p(x);
  }
}

constexpr f32 kHugeArgument = 0x1p30f;  // From here on, asinh(x) and acosh(x) are log(2x).

template <class X>
FS_INLINE X asinh(X x) {
  X a = abs(x), excess = mad(a / (1 + sqrt(mad(a, a, 1))), a, a);
  auto is_huge = a > kHugeArgument;
  return copysign(corrected_log1p(is_huge ? a - 1 : excess, is_huge ? fill<X>(1) : X{}), x);
}

template <class X>
FS_INLINE X acosh(X x) {
  X t = x - 1, excess = t + sqrt(mad(t, t, t + t));
  auto is_huge = x > kHugeArgument;
  X result = corrected_log1p(is_huge ? t : excess, is_huge ? fill<X>(1) : X{});
  return x < 1 ? fill<X>(kNaN) : result;
}

template <class X>
FS_INLINE X atanh(X x) {
  X a = abs(x), result = 0.5f * corrected_log1p(mad(a / (1 - a), a + a, a + a));
  return a > 1 ? fill<X>(kNaN) : copysign(result, x);
}

// log(x) with about ten more bits than X has, for x >= 0: 2s + s^3 (2/3 + ...), as above.
template <class X>
FS_INLINE Pair<X> precise_log(X x) {
  constexpr f64 kTwoThirds = by_type<X>(2.0 / 3, 2.0 / 3);
  constexpr f64 kTwoThirdsLow = by_type<X>(2.0 / 3 - kTwoThirds, 3.700743415417188e-17);
  Split<X> parts(x);
  X f = parts.fraction, e = parts.exponent;
  Pair<X> divisor = exact_sum(fill<X>(2), f);
  X inverse = 1 / divisor.high, s = f * inverse;
  X s_low = mad(-s, divisor.low, residual(f, s, divisor.high)) * inverse;

  Pair<X> square = exact_product(s, s), cube = exact_product(square.high, s);
  X z = square.high;
  Pair<X> series = exact_sum(lanes_of<X>(kTwoThirds), mad(horner(z, kAtanh), z, kTwoThirdsLow));
  Pair<X> tail = exact_product(cube.high, series.high);
  X low = mad(mad(square.low, s, cube.low), series.high, mad(cube.high, series.low, tail.low));
  low = mad(s_low + s_low, mad(z, z, z) + 1, low);

  Pair<X> of_fraction = exact_sum(s + s, tail.high);
  Pair<X> whole = exact_sum(e * lanes_of<X>(kLn2High<X>), of_fraction.high);
  Pair<X> result = exact_sum(whole.high, mad(e, kLn2Low<X>, whole.low + (of_fraction.low + low)));
  auto is_finite = abs(e) < kInfinity;
  return {is_finite ? result.high : e, is_finite ? result.low : X{}};
}

// Less than an ulp out, so a result that X can hold is exact.
template <class X>
FS_INLINE X pow(X x, X y) {
  X a = abs(x);
  Pair<X> logarithm = precise_log(a), argument = exact_product(y, logarithm.high);
  argument.low = mad(y, logarithm.low, argument.low);
  PreciseExp<X> power(argument);
  Pair<X> lead = exact_sum(fill<X>(1), power.r);
  X result = scale(lead.high + (lead.low + power.rest), power.n, argument.high, kLeastExp<X>);
  result = a == 1 || y == 0 ? fill<X>(1) : result;

  X half = y * 0.5f, of_negative = round(half) == half ? result : copysign(result, x);
  return round(y) == y ? of_negative : x < 0 && a < kInfinity ? fill<X>(kNaN) : result;
}

}  // namespace fs::polynomial
