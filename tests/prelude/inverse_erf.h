// The C library has no inverse error functions. These take a Newton step from a close estimate x.
#pragma once

#include <math.h>

template <class T>
T refine_erfinv(T y, double estimate) {
  const T x = estimate;
  if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * INFINITY : NAN;
  const T excess = fabs(y) < 0.5 ? erf(x) - y : copysign(1, y) * (1 - fabs(y) - erfc(fabs(x)));
  return y == 0 ? y : x - excess * exp(x * x) * sqrt(M_PI) / 2;
}

template <class T>
T refine_erfcinv(T y, double estimate) {
  const T x = estimate;
  if (!(y < 0.5)) return refine_erfinv(1 - y, x);
  if (y <= 0) return y == 0 ? INFINITY : NAN;
  return x + (erfc(x) - y) * exp(x * x) * sqrt(M_PI) / 2;
}
