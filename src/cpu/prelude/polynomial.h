// What the math functions are built from. Everything in `fs::polynomial` takes whole registers of
// f32 or f64.
#pragma once

#include "arithmetic.h"
#include "coefficients.h"

namespace fs::polynomial {

template <class X>
constexpr bool kIsF32 = kSame<Element<X>, f32>;

template <class X>
constexpr Element<X> by_type(f64 for_f32, f64 for_f64) {
  return kIsF32<X> ? for_f32 : for_f64;
}

template <class X>
constexpr int kFractionBits = kIsF32<X> ? 23 : 52;
template <class X>
constexpr int kExponentBias = kIsF32<X> ? 127 : 1023;

constexpr f32 kInfinity = __builtin_inff(), kNaN = __builtin_nanf("");

// A register as it is, or a number in every lane.
template <class X, class Y>
FS_INLINE X lanes_of(Y y) {
  if constexpr (kLanes<Y> == 1) {
    return fill<X>(Element<X>(y));
  } else {
    return y;
  }
}

// a * b + c, fused if the host can. b and c may be numbers.
template <class X, class B, class C>
FS_INLINE X mad(X a, B b, C c) {
  if constexpr (kHasFma) {
    return fma(a, lanes_of<X>(b), lanes_of<X>(c));
  } else {
    return a * lanes_of<X>(b) + lanes_of<X>(c);
  }
}

// These keep NaN.
template <class X>
FS_INLINE X at_most(f64 limit, X x) {
  return pick<false>(lanes_of<X>(limit), x);
}
template <class X>
FS_INLINE X at_least(f64 limit, X x) {
  return pick<true>(lanes_of<X>(limit), x);
}

// The polynomial with the given coefficients, lowest degree first. Above its lowest terms, which
// decide the error, a long one is split into even and odd powers, which halves its latency.
template <class X, int N>
FS_INLINE X horner(X x, const Element<X> (&coefficients)[N]) {
  constexpr int kSerial = N > 10 ? 4 : N - 1;
  X sum = fill<X>(coefficients[N - 1]);
  if constexpr (N > 10) {
    X square = x * x, chains[] = {sum, fill<X>(coefficients[N - 2])};
#pragma GCC unroll 64
    for (int i = N - 3; i >= kSerial; --i) {
      X& chain = chains[(N - 1 - i) % 2];
      chain = mad(chain, square, coefficients[i]);
    }
    sum = mad(chains[N % 2], x, chains[1 - N % 2]);
  }
#pragma GCC unroll 16
  for (int i = kSerial - 1; i >= 0; --i) sum = mad(sum, x, coefficients[i]);
  return sum;
}

template <class X, int kTermsF32, int kTermsF64>
FS_INLINE X horner(X x, const Coefficients<kTermsF32, kTermsF64>& coefficients) {
  if constexpr (kIsF32<X>) {
    return horner(x, coefficients.for_f32);
  } else {
    return horner(x, coefficients.for_f64);
  }
}

// The multiple n of 1 / kParts nearest to a * b, for |n * kParts| < 2^22. Adding a large number
// rounds the rest away, and leaves n * kParts + kBias in the low bits.
template <class X, int kBias, int kParts = 1>
struct Nearest {
  template <class B>
  FS_INLINE Nearest(X a, B b) : Nearest(mad(a, b, kShift)) {}
  static FS_INLINE Nearest to(X a) { return Nearest(a + kShift); }
  X value;
  BitsLike<X> biased;

 private:
  static constexpr Element<X> kShift = (by_type<X>(0x1.8p23, 0x1.8p52) + kBias) / kParts;
  FS_INLINE explicit Nearest(X shifted) : value(shifted - kShift), biased(BitsLike<X>(shifted)) {}
};

// The unevaluated sum high + low, which has twice the precision of X ("double-double").
template <class X>
struct Pair {
  X high, low;
};

// For |a| >= |b|, or a = 0 (Dekker's Fast2Sum).
template <class X>
FS_INLINE Pair<X> exact_sum(X a, X b) {
  X sum = a + b;
  return {sum, b - (sum - a)};
}

// Without FMA, each factor is cut into halves whose products are exact.
template <class X>
FS_INLINE Pair<X> exact_product(X a, X b) {
  X product = a * b;
  if constexpr (kHasFma) {
    return {product, fma(a, b, -product)};
  } else {
    constexpr int kCut = kFractionBits<X> / 2 + 1;
    X a_high = X(BitsLike<X>(a) >> kCut << kCut), a_low = a - a_high;
    X b_high = X(BitsLike<X>(b) >> kCut << kCut), b_low = b - b_high;
    return {product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low};
  }
}

// c - a * b, where the two nearly cancel.
template <class X>
FS_INLINE X residual(X c, X a, X b) {
  if constexpr (kHasFma) {
    return fma(-a, b, c);
  } else {
    Pair<X> product = exact_product(a, b);
    return c - product.high - product.low;
  }
}

}  // namespace fs::polynomial
