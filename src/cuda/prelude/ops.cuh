// A function for each elementwise op.
#pragma once

#include "convert.cuh"

namespace fs {

// The type that T's arithmetic is done in: unsigned for integers, so that it wraps.
template <class T>
FS_INLINE auto wrapping(T x) {
  if constexpr (kFloat<T>) return x;
  else if constexpr (sizeof(T) == 8) return u64(x);
  else return u32(x);
}

template <class T>
constexpr bool kSigned = T(-1) < T(0);

// clang-format off
template <class T> FS_INLINE T neg(T x) { return T(-wrapping(x)); }
template <class T> FS_INLINE T abs(T x) { return x < 0 ? neg(x) : x; }
template <class T> FS_INLINE T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> FS_INLINE T sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> FS_INLINE T mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> FS_INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T> FS_INLINE T max(T a, T b) { return a < b ? b : a; }
template <class T> FS_INLINE T bit_not(T x) { return kSame<T, bool> ? T(!x) : T(~wrapping(x)); }
template <class T> FS_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T> FS_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T> FS_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> FS_INLINE bool eq(T a, T b) { return a == b; }
template <class T> FS_INLINE bool ne(T a, T b) { return a != b; }
template <class T> FS_INLINE bool lt(T a, T b) { return a < b; }
template <class T> FS_INLINE bool le(T a, T b) { return a <= b; }
template <class T> FS_INLINE bool signbit(T x) { return bits_of(x) >> (8 * sizeof(T) - 1); }
template <class T> FS_INLINE T where(bool c, T a, T b) { return c ? a : b; }
// clang-format on

// A divisor of zero only gets here in a lane whose result is not used.
template <class T>
FS_INLINE T div(T a, T b) {
  return b == 0 ? a : kSigned<T> && b == T(-1) ? neg(a) : T(a / b);
}
template <class T>
FS_INLINE T rem(T a, T b) {
  return b == 0 || (kSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T>
FS_INLINE T shl(T x, T count) {
  return Bits<T>(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}
template <class T>
FS_INLINE T shr(T x, T count) {
  return Bits<T>(count) < 8 * sizeof(T) ? T(x >> count) : T(x < 0 ? -1 : 0);
}

template <class T>
FS_INLINE T pow(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == T(-1) ? (exponent & 1 ? base : T(1)) : T(0);
  T power = 1;
  for (; exponent != 0; exponent >>= 1, base = mul(base, base)) {
    if (exponent & 1) power = mul(power, base);
  }
  return power;
}

template <class T>
FS_INLINE T gcd(T a, T b) {
  Bits<T> x = abs(a), y = abs(b);
  while (y != 0) {
    const Bits<T> rest = x % y;
    x = y;
    y = rest;
  }
  return T(x);
}

// Philox2x32-10 (Salmon et al., 2011).
FS_INLINE i32 philox(i32 key, i32 c0, i32 c1) {
#pragma unroll
  for (u32 round = 0; round < 10; ++round) {
    const u64 product = u64(u32(c0)) * 0xd256d193u;
    c0 = u32(product >> 32) ^ (key + round * 0x9e3779b9u) ^ c1;
    c1 = u32(product);
  }
  return c0;
}

FS_INLINE f32 div(f32 a, f32 b) { return a / b; }
FS_INLINE f64 div(f64 a, f64 b) { return a / b; }
FS_INLINE f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
FS_INLINE f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
FS_INLINE f64 min(f64 a, f64 b) { return a != a || b != b ? a + b : ::fmin(a, b); }
FS_INLINE f64 max(f64 a, f64 b) { return a != a || b != b ? a + b : ::fmax(a, b); }
FS_INLINE f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FS_INLINE f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The rest are CUDA's own functions, which PyTorch's kernels call too.
#define FS_UNARY(name, function)                         \
  FS_INLINE f32 name(f32 x) { return ::function##f(x); } \
  FS_INLINE f64 name(f64 x) { return ::function(x); }
#define FS_BINARY(name, function)                                  \
  FS_INLINE f32 name(f32 a, f32 b) { return ::function##f(a, b); } \
  FS_INLINE f64 name(f64 a, f64 b) { return ::function(a, b); }
#define FS_MATH(name) FS_UNARY(name, name)

// clang-format off
FS_UNARY(abs, fabs) FS_UNARY(round, rint) FS_MATH(floor) FS_MATH(ceil) FS_MATH(trunc)
FS_MATH(sqrt) FS_MATH(rsqrt) FS_MATH(exp) FS_MATH(exp2) FS_MATH(expm1)
FS_MATH(log) FS_MATH(log2) FS_MATH(log10) FS_MATH(log1p)
FS_MATH(sin) FS_MATH(cos) FS_MATH(tan) FS_MATH(asin) FS_MATH(acos) FS_MATH(atan)
FS_MATH(sinh) FS_MATH(cosh) FS_MATH(tanh) FS_MATH(asinh) FS_MATH(acosh) FS_MATH(atanh)
FS_MATH(erf) FS_MATH(erfc) FS_MATH(erfinv) FS_MATH(erfcinv)
FS_BINARY(rem, fmod) FS_BINARY(pow, pow) FS_BINARY(atan2, atan2) FS_BINARY(hypot, hypot)
FS_BINARY(nextafter, nextafter) FS_BINARY(copysign, copysign)

// CUDA's f32 form has no correct digit near the function's negative zeros.
template <class T> FS_INLINE T lgamma(T x) { return T(::lgamma(f64(x))); }

// clang-format on

}  // namespace fs
