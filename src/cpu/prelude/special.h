// The error function and its relatives, and the logarithm of the gamma function. The long ones are
// out of line, since a kernel writes its body several times.
#pragma once

#include "logarithm.h"

namespace fs::polynomial {

template <class X>
FS_INLINE X erf(X x) {
  if constexpr (FS_AVX512 && kIsF32<X>) {
#if FS_AVX512
    // A polynomial about the nearest eighth. From 3.8125 on, it is the constant 1.
    X a = at_most(3.875f, abs(x));
    auto centre = Nearest<X, 0, 8>::to(a);
    X r = a - centre.value, sum = entry(kErfPieces[4], centre.biased);
#pragma GCC unroll 4
    for (int i = 3; i >= 0; --i) sum = mad(sum, r, entry(kErfPieces[i], centre.biased));
    return copysign(sum, x);
#endif
  } else {
    // 1 - 2^y, where y = log2(erfc(|x|)) is nearly a parabola. One formula serves every x.
    X a = at_most(by_type<X>(4, 6), abs(x)), slope = horner(a, kLog2Erfc);
    Exponent<X> n(a, slope);
    X r = mad(a, slope, -n.value), power = power_of_two(n);
    return copysign(mad(power * r, horner(r, kExp2m1), power - 1), x);
  }
}

// exp(-a^2) (1 + p) / (1 + 2a), where p is small and smooth in a / (a + 3) (Shepherd and
// Laframboise, 1981).
template <class X>
__attribute__((noinline)) X erfc(X x) {
  X a = at_most(by_type<X>(11, 28), abs(x)), v = a / (a + 3);
  X p = v * horner(mad(v, 2, -1), kScaledErfc);
  X inverse = 1 / mad(a, 2, 1), q = mad(p, inverse, inverse);
  Pair<X> deficit = exact_sum(fill<X>(1), -q);
  X q_low = (residual(deficit.high, q, a + a) + p + deficit.low) * inverse;

  Pair<X> argument = exact_product(-a, a);
  PreciseExp<X> power(argument);
  X excess = power.r + power.rest;
  X result = q + mad(q, excess, mad(q_low, excess, q_low));
  result = scale(result, power.n, argument.high, kLeastExp<X>);
  return x < 0 ? 2 - result : result;
}

// erfinv(x), given w = -log(1 - x^2), in which it is smooth (Giles, 2011). Few arguments are in
// the tail, where it approaches sqrt(w).
template <class X>
__attribute__((noinline)) X inverse_of_erf(X x, X w) {
  constexpr f64 kLead = by_type<X>(0.886226925452758, 0.886226925452758);  // sqrt(pi) / 2
  constexpr f64 kLeadLow = by_type<X>(0.886226925452758 - kLead, -3.8332932499128993e-17);
  X central = mad(x, kLead, x * mad(horner(w, kErfinv), w, kLeadLow));
  auto is_tail = lt(fill<X>(4), w);
  if (any(is_tail)) {
    X root = sqrt(w), shortfall = horner(root - 3.5f, kErfinvTail);
    auto is_far = lt(fill<X>(25), w);
    if (any(is_far))
      shortfall = where(is_far, horner(rsqrt(root) - 0.375f, kErfinvFarTail), shortfall);
    central = where(is_tail, root + shortfall, central);
  }
  return copysign(central, x);
}

template <class X>
FS_INLINE X erfinv(X x) {
  return inverse_of_erf(x, -log((1 - x) * (1 + x)));
}

template <class X>
FS_INLINE X erfcinv(X y) {
  return inverse_of_erf(1 - y, -log(y * (2 - y)));
}

// Large arguments take Stirling's series. The others are moved by the recurrence to 2 + t, with t
// in [-3/4, 1/4]. Further to the left the function has zeros, near which only a wider type will do.
template <class X>
__attribute__((noinline)) X lgamma(X x) {
  constexpr f32 kLarge = 7.25f, kLeast = -1.75f;
  X n = Nearest<X, 0>::to(x + 0.25f).value, t = x - n, factors = fill<X>(1);
#pragma GCC unroll 8
  for (int i = 1; i <= 5; ++i) factors *= n >= f32(2 + i) ? x - f32(i) : fill<X>(1);
#pragma GCC unroll 8
  for (int i = 0; i <= 2; ++i) factors *= n <= f32(1 - i) ? x + f32(i) : fill<X>(1);
  Pair<X> logarithm = precise_log(abs(x < kLarge ? factors : x));

  X sign = n < 2 ? fill<X>(-1) : fill<X>(1);
  X moved = mad(t, horner(t + 0.5f, kLgamma), sign * logarithm.high) + sign * logarithm.low;

  X inverse = 1 / x, slope = logarithm.high - 1 + logarithm.low;
  X series = mad(horner(inverse * inverse, kStirling), inverse, 0.4189385332046727);
  X result = x < kLarge ? moved : mad(x, slope, mad(slope, -0.5f, series));
  auto exactly = [](auto y) { return kIsF32<X> ? __builtin_lgamma(y) : __builtin_lgammal(y); };
  // At the other end, an error of an ulp could decide whether the result overflows.
  auto is_rare = bit_or(le(x, fill<X>(kLeast)), le(lanes_of<X>(by_type<X>(0x1p121, 0x1p1013)), x));
  return except_where(is_rare, result, exactly, x);
}

}  // namespace fs::polynomial
