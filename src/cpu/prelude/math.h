// The elementary functions that models spend their time in: polynomials for f32, and the C
// library for f64. tests/prelude/fit.py fits the coefficients; docs/numerics.md has the errors.
#pragma once

#include "arithmetic.h"
#include "tables.h"

namespace fs {

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMAF)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

// Everything in this namespace takes whole registers of f32.
namespace polynomial {

// a * b + c, fused if the host can. b and c may be scalars.
template <class X, class B, class C>
FS_INLINE X mad(X a, B b, C c) {
  if constexpr (kHasFma) {
    return fma(a, b - X{}, c - X{});
  } else {
    return a * b + c;
  }
}

// The polynomial with the given coefficients, lowest degree first.
template <class X, int N>
FS_INLINE X horner(X x, const f32 (&coefficients)[N]) {
  X sum = fill<X>(coefficients[N - 1]);
#pragma GCC unroll 16
  for (int i = N - 2; i >= 0; --i) sum = mad(sum, x, coefficients[i]);
  return sum;
}

// These keep NaN.
template <class X>
FS_INLINE X at_most(f32 limit, X x) {
  return pick<false>(fill<X>(limit), x);
}
template <class X>
FS_INLINE X at_least(f32 limit, X x) {
  return pick<true>(fill<X>(limit), x);
}

// The multiple n of 1 / kParts nearest to a * b, for |n * kParts| < 2^22. Adding a large number
// rounds the rest away, and leaves n * kParts + kBias in the low bits.
template <class X, int kBias, int kParts = 1>
struct Nearest {
  template <class B>
  FS_INLINE Nearest(X a, B b) : Nearest(mad(a, b, kShift)) {}
  static FS_INLINE Nearest to(X a) { return Nearest(a + kShift); }
  X value;
  Like<u32, X> biased;

 private:
  static constexpr f32 kShift = (0x1.8p23f + kBias) / kParts;
  FS_INLINE explicit Nearest(X shifted) : value(shifted - kShift), biased(bits_of(shifted)) {}
};

// 2^n, for normal results.
template <class X>
FS_INLINE X power_of_two(Nearest<X, 127> n) {
  return X(n.biased << 23);
}

// x * 2^n where `keep` is set, rounded once even if subnormal, and zero elsewhere. Underflowing to
// that zero instead would cost Intel cores 150 cycles, and masked softmax is full of such lanes.
// AVX-512 also takes a fractional n, and rounds it down.
template <class X, int kBias, int kParts>
FS_INLINE X scale(X x, Nearest<X, kBias, kParts> n, Like<bool, X> keep) {
#if FS_AVX512
  asm("vscalefps %2, %1, %0%{%3%}%{z%}" : "=v"(x) : "v"(x), "v"(n.value), "Yk"(keep.bits));
  return x;
#else
  static_assert(kBias == 2 * 127 && kParts == 1);
  using U = Like<u32, X>;
  U both = n.biased & U(keep.bits), first = both >> 1;
  return X(U(x) & U(keep.bits)) * X(first << 23) * X((both - first) << 23);
#endif
}

constexpr f32 kLog2E = 1.442695f, kLn2 = 0.6931472f;

// x - n ln 2. The first part of ln 2 is short enough for an exact product.
template <class X>
FS_INLINE X minus_ln2_times(X x, X n) {
  return mad(n, -1.4286068e-6f, mad(n, -0x1.62e4p-1f, x));
}

constexpr f32 kLeastExp = -103.97208f, kLeastExp2 = -149.99998f;  // Below these, zero is nearest.

#if FS_AVX512
template <class U>
FS_INLINE Like<f32, U> entry(const f32 (&table)[32], U index) {
  return look_up(index, load<16>(table), load<16>(table + 16));
}

// 2^n (1 + r * slope). No clamp is needed above: the parabola is positive however large r is, and
// scaling by an infinite power gives infinity even from NaN.
template <class X>
FS_INLINE X near_power(Nearest<X, 0, 32> n, X r, X slope, Like<bool, X> keep) {
  X root = entry(kRootsOfTwo, n.biased);
  return scale(mad(root * r, slope, root), n, keep);
}

template <class X>
FS_INLINE X exp(X x) {
  Nearest<X, 0, 32> n(x, kLog2E);
  X r = minus_ln2_times(x, n.value);
  return near_power(n, r, horner(r, {1.0000147f, 0.50000197f}),
                    compare<kNotLess>(x, fill<X>(kLeastExp)));
}

template <class X>
FS_INLINE X exp2(X x) {
  auto n = Nearest<X, 0, 32>::to(x);
  X r = x - n.value;
  return near_power(n, r, horner(r, {0.6931573f, 0.24022645f}),
                    compare<kNotLess>(x, fill<X>(kLeastExp2)));
}
#else
template <class X>
FS_INLINE X exp(X x) {
  auto nonzero = compare<kNotLess>(x, fill<X>(kLeastExp));
  x = at_most(89, x);
  Nearest<X, 254> n(x, kLog2E);
  X r = minus_ln2_times(x, n.value);
  X p = horner(r, {1, 0.9999997f, 0.4999915f, 0.16667648f, 0.041897826f, 0.008289707f});
  return scale(p, n, nonzero);
}

template <class X>
FS_INLINE X exp2(X x) {
  auto nonzero = compare<kNotLess>(x, fill<X>(kLeastExp2));
  x = at_most(128, x);
  auto n = Nearest<X, 254>::to(x);
  X r = x - n.value;
  X p = horner(r, {1, 0.693147f, 0.24022247f, 0.055507112f, 0.009671294f, 0.0013269407f});
  return scale(p, n, nonzero);
}
#endif

// 2^n (expm1(r) + 1 - 2^-n).
template <class X>
FS_INLINE X expm1(X x) {
  x = at_least(-18, at_most(89, x));
  Nearest<X, 254> n(x, kLog2E);
  X r = minus_ln2_times(x, n.value);
  X p = horner(r, {0.49999997f, 0.16666546f, 0.041667443f, 0.008366251f, 0.0013869939f});
  // Past n = 30 the term 2^-n no longer counts, and it must not underflow.
  X inverse = power_of_two(Nearest<X, 127>(at_most(30, n.value), -1.0f));
  X sum = mad(r * p, r, r) - (inverse - 1.0f);
  return x == 0 ? x : scale(sum, n, splat<bool, kLanes<X>>(true));
}

// x = 2^exponent * (1 + fraction), with the fraction in [-1/4, 1/2). The exponent alone carries
// the special cases: -inf for zero and inf for inf. One of the two is NaN below zero and for NaN.
template <class X>
struct Split {
  FS_INLINE explicit Split(X x) {
    X mantissa;
#if FS_AVX512
    X carry;
    asm("vgetmantps $15, %1, %0" : "=v"(mantissa) : "v"(x));
    asm("vgetexpps %1, %0" : "=v"(exponent) : "v"(x));
    asm("vgetexpps %1, %0" : "=v"(carry) : "v"(mantissa));
    exponent -= carry;
#else
    using I = Like<i32, X>;
    constexpr f32 kInfinity = __builtin_inff();
    I subnormal = I(x < 0x1p-126f);
    I bits = I(subnormal ? x * 0x1p23f : x);
    I power = (bits - __builtin_bit_cast(i32, 0.75f)) >> 23;
    mantissa = X(bits - (power << 23));
    exponent = x < kInfinity ? convert<f32>(power - (subnormal & 23)) : x;
    exponent = x == 0 ? fill<X>(-kInfinity) : exponent;
    exponent = x < 0 ? fill<X>(__builtin_nanf("")) : exponent;
#endif
    fraction = mantissa - 1.0f;
  }
  X exponent, fraction;
};

template <class X>
FS_INLINE X log1p_of_fraction(X f) {
  X p = horner(f, {-0.5000006f, 0.33333546f, -0.24993488f, 0.1997721f, -0.16822393f, 0.14982295f,
                   -0.12066584f, 0.054141942f});
  return mad(f * p, f, f);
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

// Rounding 1 + x matters only when the exponent is zero, and x itself is then the fraction.
template <class X>
FS_INLINE X log1p(X x) {
  Split<X> parts(x + 1.0f);
  auto near_zero = parts.exponent == 0;
  X tail = log1p_of_fraction(near_zero ? x : parts.fraction);
  return x == 0 ? x : mad(parts.exponent, kLn2, tail);
}

// The addition formula for x = n ln(2) / 2 + r, whose first term has tanh (2^n - 1) / (2^n + 1).
template <class X>
FS_INLINE X tanh(X x) {
  x = at_least(-10, at_most(10, x));
  Nearest<X, 127> n(x, 2 * kLog2E);
  X r = mad(n.value, -kLn2 / 2, x);
  X t = r * horner(r * r, {1, -0.33331272f, 0.13110636f});
  X power = power_of_two(n), sum = 1.0f + power, difference = 1.0f - power;
  return mad(sum, t, -difference) / mad(-difference, t, sum);
}

#if FS_AVX512
// A polynomial about the nearest eighth. From 3.8125 on, it is the constant 1.
template <class X>
FS_INLINE X erf(X x) {
  X a = at_most(3.875f, abs(x));
  auto centre = Nearest<X, 0, 8>::to(a);
  X r = a - centre.value, sum = entry(kErfPieces[4], centre.biased);
#pragma GCC unroll 4
  for (int i = 3; i >= 0; --i) sum = mad(sum, r, entry(kErfPieces[i], centre.biased));
  return copysign(sum, x);
}
#else
// 1 - 2^y, where y = log2(erfc(|x|)) is nearly a parabola. One formula serves every x.
template <class X>
FS_INLINE X erf(X x) {
  X a = at_most(4, abs(x));
  X slope = horner(a, {-1.627907f, -0.9184447f, -0.14832158f, 0.027852291f, -0.0002652709f,
                       -0.0018280264f, 0.0005572968f, -5.9745267e-05f});
  Nearest<X, 127> n(a, slope);
  X r = mad(a, slope, -n.value);
  X p = horner(
      r, {0.6931472f, 0.24022649f, 0.055503674f, 0.009618311f, 0.0013387377f, 0.00015382232f});
  X power = power_of_two(n);
  return copysign(mad(power * r, p, power - 1.0f), x);
}
#endif

// x - n pi, to nearly full precision even where it cancels.
template <class X>
FS_INLINE X minus_pi_times(X x, X n) {
  if constexpr (kHasFma) {
    return mad(n, 0x1.ee59dap-49f, mad(n, 0x1.777a5cp-24f, mad(n, -0x1.921fb6p1f, x)));
  } else {
    return make<f32, kLanes<X>>(
        [=](int i) { return x[i] - n[i] * 0x1.921fb544p1 - n[i] * 0x1.0b4611a626331p-33; });
  }
}

// Out of line, so that the calls do not make the kernel's loop keep its vectors in memory.
template <bool kCosine, class X>
__attribute__((noinline, cold)) X mend_large_angles(X result, X x, Like<bool, X> large) {
  for (int i = 0; i < kLanes<X>; ++i) {
    if (large[i]) result[i] = kCosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
  }
  return result;
}

// sin(a) = (-1)^n sin(a - n pi), and cos(a) = (-1)^n sin(a - (n - 1/2) pi), for a = |x|.
template <bool kCosine, class X>
FS_INLINE X sine(X x) {
  using U = Like<u32, X>;
  X a = abs(x);
  Nearest<X, 0> n(kCosine ? a + 1.5707964f : a, 0.31830987f);
  X r = minus_pi_times(a, kCosine ? n.value - 0.5f : n.value);
  X square = r * r;
  X p = horner(square, {-0.16666658f, 0.00833303f, -0.00019806842f, 2.5994661e-06f});
  U sign = kCosine ? n.biased << 31 : n.biased << 31 ^ (U(x) & kSignBit);
  // Rounding can pass 1 by a unit, which would make NaN of acos(cos(x)).
  X result = X(U(at_least(-1, at_most(1, mad(r * square, p, r)))) ^ sign);
  // Up to here, n is close enough to keep |r| within the 1.6 that the polynomial was fitted to.
  auto large = lt(fill<X>(0x1p18f), a);
  if (__builtin_expect(any(large), 0)) return mend_large_angles<kCosine>(result, x, large);
  return result;
}

template <class X>
FS_INLINE X sin(X x) {
  return sine<false>(x);
}
template <class X>
FS_INLINE X cos(X x) {
  return sine<true>(x);
}

}  // namespace polynomial

#define FS_ELEMENTARY(name)                                           \
  template <class X>                                                  \
  FS_INLINE X name(X x) {                                             \
    if constexpr (kSame<Element<X>, f32>) {                           \
      return piece<X>(polynomial::name(pad(x)));                      \
    } else {                                                          \
      return each_lane([](f64 y) { return __builtin_##name(y); }, x); \
    }                                                                 \
  }
FS_ELEMENTARY(exp)
FS_ELEMENTARY(exp2)
FS_ELEMENTARY(expm1)
FS_ELEMENTARY(log)
FS_ELEMENTARY(log2)
FS_ELEMENTARY(log1p)
FS_ELEMENTARY(tanh)
FS_ELEMENTARY(erf)
FS_ELEMENTARY(sin)
FS_ELEMENTARY(cos)

}  // namespace fs
