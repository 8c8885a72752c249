// Trigonometric functions and their inverses.
#pragma once

#include "polynomial.h"

namespace fs::polynomial {

constexpr f64 kPi = 3.141592653589793;
// What is left of pi after it is rounded to X.
template <class X>
constexpr f64 kPiLow = by_type<X>(-0x1.777a5cp-24, 0x1.1a62633145c07p-53);

// Up to here, the multiple of pi that is found leaves a remainder that the polynomials were fitted
// to. Larger angles go to the C library.
template <class X>
constexpr Element<X> kLargeAngle = by_type<X>(0x1p18, 0x1p22);

// x - n pi, to nearly full precision even where it cancels. n is a multiple of 1/2.
template <class X>
FS_INLINE X minus_pi_times(X x, X n) {
  if constexpr (kHasFma) {
    constexpr f64 kLowest = by_type<X>(-0x1.ee59dap-49, -0x1.f1976b7ed8fbcp-109);
    return mad(n, -kLowest, mad(n, -kPiLow<X>, mad(n, -kPi, x)));
  } else if constexpr (kIsF32<X>) {
    return make<f32, kLanes<X>>(
        [=](int i) { return x[i] - n[i] * 0x1.921fb544p1 - n[i] * 0x1.0b4611a626331p-33; });
  } else {
    // Parts of 30 bits, whose products are exact, and the rest.
    return x - n * 0x1.921fb548p1 + n * 0x1.de973ddp-30 - n * 0x1.313198ap-60 -
           n * 0x1.701b839a25205p-91;
  }
}

// sin(a) = (-1)^n sin(a - n pi), and cos(a) = (-1)^n sin(a - (n - 1/2) pi), for a = |x|.
template <bool kCosine, class X>
FS_INLINE X sine(X x) {
  using U = BitsLike<X>;
  X a = abs(x);
  Nearest<X, 0> n(kCosine ? a + lanes_of<X>(kPi / 2) : a, 1 / kPi);
  X r = minus_pi_times(a, kCosine ? n.value - 0.5f : n.value), square = r * r;
  U sign = n.biased << (8 * sizeof(Element<X>) - 1);
  if constexpr (!kCosine) sign ^= U(x) & kSignOf<X>;
  // Rounding can pass 1 by a unit, which would make NaN of acos(cos(x)).
  X result = X(U(at_least(-1, at_most(1, mad(r * square, horner(square, kSin), r)))) ^ sign);
  auto exactly = [](auto y) { return kCosine ? FS_LIBM(cos, y) : FS_LIBM(sin, y); };
  return except_where(lt(fill<X>(kLargeAngle<X>), a), result, exactly, x);
}

template <class X>
FS_INLINE X sin(X x) {
  return sine<false>(x);
}
template <class X>
FS_INLINE X cos(X x) {
  return sine<true>(x);
}

// A convergent of Lambert's continued fraction, for r = |x| - n pi / 2. An odd n gives -1 / tan(r).
template <class X>
FS_INLINE X tan(X x) {
  using U = BitsLike<X>;
  X a = abs(x);
  Nearest<X, 0, 2> n(a, 1 / kPi);
  X r = minus_pi_times(a, n.value), square = r * r;
  X above = mad(r * square, horner(square, kTanNumerator), r);
  X below = mad(horner(square, kTanDenominator), square, 1);
  auto is_even = (n.biased & 1) == 0;
  X result = X(U((is_even ? above : -below) / (is_even ? below : above)) ^ (U(x) & kSignOf<X>));
  auto exactly = [](auto y) { return FS_LIBM(tan, y); };
  return except_where(lt(fill<X>(kLargeAngle<X>), a), result, exactly, x);
}

// turns * pi + angle, for `turns` of 0, 1/2 or 1.
template <class X>
FS_INLINE X plus_pi_times(X angle, X turns) {
  return mad(turns, kPi, mad(turns, kPiLow<X>, angle));
}

// asin(|x|) up to 1/2. Beyond, acos(|x|) = 2 asin(sqrt((1 - |x|) / 2)).
template <class X>
FS_INLINE X smaller_arc(X a) {
  auto is_near_zero = a <= 0.5f;
  X square = is_near_zero ? a * a : mad(a, -0.5f, 0.5f), s = is_near_zero ? a : sqrt(square);
  X arc = mad(s * square, horner(square, kAsin), s);
  return is_near_zero ? arc : arc + arc;
}

template <class X>
FS_INLINE X asin(X x) {
  X a = abs(x), arc = smaller_arc(a);
  return copysign(a <= 0.5f ? arc : plus_pi_times(-arc, fill<X>(0.5f)), x);
}

template <class X>
FS_INLINE X acos(X x) {
  X a = abs(x), arc = copysign(smaller_arc(a), x);
  auto is_near_zero = a <= 0.5f;
  X turns = is_near_zero ? fill<X>(0.5f) : x < 0 ? fill<X>(1) : X{};
  return plus_pi_times(is_near_zero ? -arc : arc, turns);
}

// For t in [0, 1].
template <class X>
FS_INLINE X atan_of_ratio(X t) {
  X square = t * t;
  return mad(t * square, horner(square, kAtan), t);
}

template <class X>
FS_INLINE X atan(X x) {
  X a = abs(x), angle = atan_of_ratio(a > 1 ? 1 / a : a);
  return copysign(a > 1 ? plus_pi_times(-angle, fill<X>(0.5f)) : angle, x);
}

template <class X>
FS_INLINE X atan2(X y, X x) {
  X rise = abs(y), run = abs(x);
  auto is_steep = rise > run;
  X ratio = (is_steep ? run : rise) / (is_steep ? rise : run);
  // Two zeros or two infinities would give NaN.
  X angle = atan_of_ratio(rise != run ? ratio : run == 0 ? X{} : fill<X>(1));
  X side = copysign(fill<X>(1), x);
  X turns = is_steep ? fill<X>(0.5f) : mad(side, -0.5f, 0.5f);
  return copysign(plus_pi_times(angle * (is_steep ? -side : side), turns), y);
}

// Scaled by a power of two, so that the squares neither overflow nor underflow.
template <class X>
FS_INLINE X hypot(X x, X y) {
  constexpr Element<X> kLarge = by_type<X>(0x1p50, 0x1p500), kFactor = by_type<X>(0x1p90, 0x1p600);
  X a = abs(x), b = abs(y), larger = pick<true>(a, b);
  X up = fill<X>(kFactor), down = fill<X>(1 / kFactor), one = fill<X>(1);
  auto is_large = larger > kLarge, is_small = larger < 1 / kLarge;
  X factor = is_large ? down : is_small ? up : one, inverse = is_large ? up : is_small ? down : one;
  X first = (a > b ? a : b) * factor, second = (a > b ? b : a) * factor;
  X result = sqrt(mad(first, first, second * second)) * inverse;
  return a == kInfinity || b == kInfinity ? fill<X>(kInfinity) : result;
}

}  // namespace fs::polynomial
