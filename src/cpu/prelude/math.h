// The math functions, for any number of lanes. docs/numerics.md has their errors.
#pragma once

#include "special.h"
#include "trigonometric.h"

namespace fs {

#define FS_MATH(name)                                        \
  template <class X, class... Rest>                          \
  FS_INLINE X name(X x, Rest... rest) {                      \
    return piece<X>(polynomial::name(pad(x), pad(rest)...)); \
  }
FS_MATH(exp)
FS_MATH(exp2)
FS_MATH(expm1)
FS_MATH(log)
FS_MATH(log2)
FS_MATH(log10)
FS_MATH(log1p)
FS_MATH(sin)
FS_MATH(cos)
FS_MATH(tan)
FS_MATH(asin)
FS_MATH(acos)
FS_MATH(atan)
FS_MATH(atan2)
FS_MATH(hypot)
FS_MATH(sinh)
FS_MATH(cosh)
FS_MATH(tanh)
FS_MATH(asinh)
FS_MATH(acosh)
FS_MATH(atanh)
FS_MATH(erf)
FS_MATH(erfc)
FS_MATH(erfinv)
FS_MATH(erfcinv)
FS_MATH(lgamma)

// An integer's negative exponent gives the truncated reciprocal: zero, unless the base is 1 or -1.
template <class X>
FS_INLINE X pow(X base, X exponent) {
  if constexpr (kIsFloat<Element<X>>) {
    return piece<X>(polynomial::pow(pad(base), pad(exponent)));
  } else {
    using U = BitsLike<X>;
    U result = fill<U>(1), square = U(base), bits = U(exponent);
    if constexpr (kIsSigned<Element<X>>) {
      result = exponent < 0 ? (abs(base) == 1 ? result : U{}) : result;
      bits = exponent < 0 ? U(bits & 1) : bits;
    }
    for (; any(ne(bits, U{})); bits >>= 1, square *= square)
      result = (bits & 1) != 0 ? U(result * square) : result;
    return X(result);
  }
}

// x^kExponent for f32, by squaring in f64, whose roundings are too small to count.
template <int kExponent, class X>
FS_INLINE X whole_power(X x) {
  if constexpr (2 * sizeof(X) > kVectorBytes) {
    return join(whole_power<kExponent>(half<0>(x)), whole_power<kExponent>(half<1>(x)));
  } else {
    using Wide = Like<f64, X>;
    Wide result = fill<Wide>(1), square = resize<f64>(x);
#pragma GCC unroll 8
    for (int bits = kExponent < 0 ? -kExponent : kExponent; bits != 0; bits >>= 1) {
      if (bits & 1) result *= square;
      square *= square;
    }
    return resize<f32>(kExponent < 0 ? 1 / result : result);
  }
}

}  // namespace fs
