// The rarer functions, computed one lane at a time. docs/numerics.md has their errors.
#pragma once

#include "arithmetic.h"

namespace fs {

#define FS_FROM_LIBM(name)                                                       \
  template <class X, class... Rest>                                              \
  FS_INLINE X name(X x, Rest... rest) {                                          \
    return each_lane([](auto... y) { return FS_LIBM(name, y...); }, x, rest...); \
  }
FS_FROM_LIBM(log10)
FS_FROM_LIBM(tan)
FS_FROM_LIBM(asin)
FS_FROM_LIBM(acos)
FS_FROM_LIBM(atan)
FS_FROM_LIBM(sinh)
FS_FROM_LIBM(cosh)
FS_FROM_LIBM(asinh)
FS_FROM_LIBM(acosh)
FS_FROM_LIBM(atanh)
FS_FROM_LIBM(atan2)
FS_FROM_LIBM(hypot)
FS_FROM_LIBM(nextafter)

// The C library's f32 forms of these two can be more than 4 ulp out.
template <class X>
FS_INLINE X erfc(X x) {
  return each_lane([](f64 y) { return __builtin_erfc(y); }, x);
}
template <class X>
FS_INLINE X lgamma(X x) {
  return each_lane([](f64 y) { return __builtin_lgamma(y); }, x);
}

// A negative exponent gives the truncated reciprocal: zero, unless the base is 1 or -1.
template <class T>
inline T integer_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != T(-1)) return 0;
  u64 result = 1, square = base;
  for (Unsigned<sizeof(T)> bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return T(result);
}

template <class X>
FS_INLINE X pow(X base, X exponent) {
  if constexpr (kIsFloat<Element<X>>) {
    return each_lane([](auto x, auto y) { return FS_LIBM(pow, x, y); }, base, exponent);
  } else {
    return each_lane(integer_power<Element<X>>, base, exponent);
  }
}

namespace inverse_erf {

constexpr f64 kHalfRootPi = 0.886226925452758;

// erfinv for |y| <= 1/2: Halley's method, from two terms of the series (0.7% out at worst).
inline f64 central(f64 y) {
  f64 x = kHalfRootPi * y * (1 + 0.28 * y * y);
  for (int i = 0; i < 2; ++i) {
    f64 step = (__builtin_erf(x) - y) * kHalfRootPi * __builtin_exp(x * x);
    x -= step / (1 + x * step);
  }
  return x;
}

// erfcinv for y < 1/2: Halley's method on log(erfc), from its asymptote.
inline f64 tail(f64 y) {
  if (y <= 0) return y == 0 ? __builtin_inf() : __builtin_nan("");
  f64 depth = -__builtin_log(y);
  f64 x = __builtin_sqrt(depth - 0.5 * __builtin_log(1 + 2.4 * depth));
  for (int i = 0; i < 3; ++i) {
    f64 scaled, excess;  // erfc(x) exp(x^2), and log(erfc(x) / y).
    if (x < 26) {
      f64 value = __builtin_erfc(x);
      scaled = value * __builtin_exp(x * x);
      excess = __builtin_log1p((value - y) / y);
    } else {  // erfc is about to be subnormal, and its asymptotic series has converged.
      f64 u = 0.5 / (x * x);
      scaled =
          (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))) / (2 * kHalfRootPi * x);
      excess = __builtin_log(scaled) + (depth - x * x);
    }
    f64 run = scaled * kHalfRootPi;  // Minus the reciprocal of the slope.
    x += excess * run / (1 + excess * (0.5 - x * run));
  }
  return x;
}

inline f64 of_erf(f64 y) {
  f64 size = __builtin_fabs(y);
  return __builtin_copysign(size <= 0.5 ? central(size) : tail(1 - size), y);
}

inline f64 of_erfc(f64 y) { return y < 0.5 ? tail(y) : y <= 1.5 ? central(1 - y) : -tail(2 - y); }

}  // namespace inverse_erf

template <class X>
FS_INLINE X erfinv(X x) {
  return each_lane(inverse_erf::of_erf, x);
}
template <class X>
FS_INLINE X erfcinv(X x) {
  return each_lane(inverse_erf::of_erfc, x);
}

}  // namespace fs
