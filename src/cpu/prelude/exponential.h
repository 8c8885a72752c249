// Exponentials and hyperbolic functions.
#pragma once

#include "polynomial.h"

namespace fs::polynomial {

constexpr f64 kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

// ln 2 in two parts. The first is short enough for its product with an exponent to be exact.
template <class X>
constexpr f64 kLn2High = by_type<X>(0x1.62e4p-1, 0x1.62e42feep-1);
template <class X>
constexpr f64 kLn2Low = by_type<X>(1.4286068203094173e-6, 1.9082149292705877e-10);

// Below these arguments, zero is nearest to exp and exp2.
template <class X>
constexpr Element<X> kLeastExp = by_type<X>(-103.97208f, -745.1332191019411);
template <class X>
constexpr Element<X> kLeastExp2 = by_type<X>(-149.99998f, -1074.9999999999998);
// From this one on, even half of exp overflows.
template <class X>
constexpr Element<X> kMostExp = by_type<X>(90, 711);

// An integer n, for which 2^n is normal, or else the product of two normal numbers.
template <class X>
using Exponent = Nearest<X, kExponentBias<X>>;
template <class X>
using WideExponent = Nearest<X, 2 * kExponentBias<X>>;

template <class X>
FS_INLINE X power_of_two(Exponent<X> n) {
  return X(n.biased << kFractionBits<X>);
}

// x * 2^n, rounded once even if subnormal, or zero where `argument` is below `least`. Underflowing
// to that zero instead would cost Intel cores 150 cycles, and masked softmax is full of such lanes.
// AVX-512 also takes a fractional n, and rounds it down.
template <class X, int kBias, int kParts>
FS_INLINE X scale(X x, Nearest<X, kBias, kParts> n, X argument = X{}, Element<X> least = 0) {
  if constexpr (FS_AVX512 && kIsF32<X>) {
#if FS_AVX512
    auto keep = compare<kNotLess>(argument, fill<X>(least));
    asm("vscalefps %2, %1, %0%{%3%}%{z%}" : "=v"(x) : "v"(x), "v"(n.value), "Yk"(keep.bits));
#endif
    return x;
  } else {
    static_assert(kBias == 2 * kExponentBias<X> && kParts == 1);
    using U = BitsLike<X>;
    U keep = U(relate<kNotLess>(argument, fill<X>(least)));
    U both = n.biased & keep, first = both >> 1;
    return X(U(x) & keep) * X(first << kFractionBits<X>) * X((both - first) << kFractionBits<X>);
  }
}

// x - n ln 2.
template <class X>
FS_INLINE X minus_ln2_times(X x, X n) {
  return mad(n, -kLn2Low<X>, mad(n, -kLn2High<X>, x));
}

#if FS_AVX512
template <class U>
FS_INLINE Like<f32, U> entry(const f32 (&table)[32], U index) {
  return look_up(index, load<16>(table), load<16>(table + 16));
}

// 2^n (1 + r * slope). No clamp is needed above: the parabola is positive however large r is, and
// scaling by an infinite power gives infinity even from NaN.
template <class X>
FS_INLINE X near_power(Nearest<X, 0, 32> n, X r, X slope, X argument, f32 least) {
  X root = entry(kRootsOfTwo, n.biased);
  return scale(mad(root * r, slope, root), n, argument, least);
}
#endif

template <class X>
FS_INLINE X exp(X x) {
  if constexpr (FS_AVX512 && kIsF32<X>) {
#if FS_AVX512
    Nearest<X, 0, 32> n(x, kLog2E);
    X r = minus_ln2_times(x, n.value);
    return near_power(n, r, horner(r, kExpBetweenRoots), x, kLeastExp<X>);
#endif
  } else {
    X bounded = at_most(kMostExp<X>, x);
    WideExponent<X> n(bounded, kLog2E);
    X r = minus_ln2_times(bounded, n.value);
    return scale(mad(horner(r, kExp), r, 1), n, x, kLeastExp<X>);
  }
}

template <class X>
FS_INLINE X exp2(X x) {
  if constexpr (FS_AVX512 && kIsF32<X>) {
#if FS_AVX512
    auto n = Nearest<X, 0, 32>::to(x);
    X r = x - n.value;
    return near_power(n, r, horner(r, kExp2BetweenRoots), x, kLeastExp2<X>);
#endif
  } else {
    X bounded = at_most(kExponentBias<X> + 1, x);
    auto n = WideExponent<X>::to(bounded);
    X r = bounded - n.value;
    return scale(mad(horner(r, kExp2), r, 1), n, x, kLeastExp2<X>);
  }
}

// exp(x) as 2^n (1 + r + rest), to a small part of an ulp, for an x of twice the precision.
template <class X>
struct PreciseExp {
  FS_INLINE explicit PreciseExp(Pair<X> x) : n(at_most(kMostExp<X>, x.high), kLog2E) {
    r = mad(n.value, -kLn2High<X>, at_most(kMostExp<X>, x.high));
    X low = mad(n.value, -kLn2Low<X>, x.high < kMostExp<X> ? x.low : X{}), both = r + low;
    rest = mad(both * horner(both, kExpm1), both, low);
  }
  WideExponent<X> n;
  X r, rest;
};

// factor * expm1(x) as factor * 2^n (expm1(r) + 1 - 2^-n), for a factor of 1 or 1/2.
template <class X>
FS_INLINE X scaled_expm1(X x, Element<X> factor) {
  WideExponent<X> n(x, kLog2E);
  X r = minus_ln2_times(x, n.value);
  // Past this n the term 2^-n no longer counts, and it must not underflow.
  X inverse = power_of_two(Exponent<X>(at_most(kFractionBits<X> + 7, n.value), -1));
  X sum = mad(r * horner(r, kExpm1), r, r) - (inverse - 1);
  return scale(sum * factor, n);
}

template <class X>
FS_INLINE X expm1(X x) {
  return x == 0 ? x : scaled_expm1(at_least(by_type<X>(-18, -38), at_most(kMostExp<X>, x)), 1);
}

// With h = expm1(|x|) / 2, which overflows no sooner than the result: h + h / (2h + 1).
template <class X>
FS_INLINE X sinh(X x) {
  X a = abs(x), h = scaled_expm1(at_most(kMostExp<X>, a), 0.5f), bounded = at_most(0x1p60, h);
  return a < 0x1p-30f ? x : copysign(h + bounded / mad(bounded, 2, 1), x);
}

template <class X>
FS_INLINE X cosh(X x) {
  X half_exp = scaled_expm1(at_most(kMostExp<X>, abs(x)), 0.5f) + 0.5f;
  return half_exp + 0.25f / half_exp;
}

// The addition formula for x = n ln(2) / 2 + r, whose first term has tanh (2^n - 1) / (2^n + 1).
template <class X>
FS_INLINE X tanh(X x) {
  constexpr f64 kFlat = by_type<X>(10, 20);
  x = at_least(-kFlat, at_most(kFlat, x));
  Exponent<X> n(x, 2 * kLog2E);
  X r = mad(n.value, -kLn2 / 2, x), square = r * r;
  X t = r * mad(horner(square, kTanh), square, 1);
  X power = power_of_two(n), sum = 1 + power, difference = 1 - power;
  return mad(sum, t, -difference) / mad(-difference, t, sum);
}

}  // namespace fs::polynomial
