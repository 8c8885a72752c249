// Errors in units in the last place.
#pragma once

#include <math.h>

#include "../../src/cpu/prelude/vector.h"

template <class T>
using Precise = fs::If<sizeof(T) == 4, double, long double>;

// The distance between the values of T around `exact`.
template <class T>
Precise<T> ulp_at(double exact) {
  constexpr T kLeastNormal = sizeof(T) == 4 ? __FLT_MIN__ : __DBL_MIN__;
  constexpr T kEpsilon = sizeof(T) == 4 ? __FLT_EPSILON__ : __DBL_EPSILON__;
  double binade = __builtin_bit_cast(double, __builtin_bit_cast(fs::u64, exact) & 0x7ffull << 52);
  return Precise<T>(binade > kLeastNormal ? binade : kLeastNormal) * kEpsilon;
}

// Infinite if a NaN, an infinity or the sign of a zero is wrong.
template <class T>
double ulp_error(T got, Precise<T> exact) {
  if (isnan(got) || isnan(exact)) return isnan(got) && isnan(exact) ? 0 : INFINITY;
  if (isinf(got) || isinf(T(exact))) return got == T(exact) ? 0 : INFINITY;
  if (signbit(got) != signbit(exact) || (exact == 0 && got != 0)) return INFINITY;
  return fabs(got - exact) / ulp_at<T>(exact);
}
