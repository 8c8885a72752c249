// Prints the largest error of each function of one argument in ulp, over every f32, and where it
// is.
//
// Calling the C library 2^32 times a function would take a quarter of an hour. But over most runs
// of consecutive floats a function is as good as straight, and the chord is then the reference.
#include <stdio.h>

#include <initializer_list>

#include "../../src/cpu/prelude/math.h"
#include "inverse_erf.h"
#include "ulp.h"

using fs::f32;
using fs::f64;
using fs::u32;

constexpr int kRun = 4096, kFloats = fs::kVectorBytes / 4, kDoubles = kFloats / 2;
constexpr double kStraight = 0.002;  // How many ulp the middle of a chord may be off.

class Sweep {
 public:
  Sweep(double (*exact)(double), f32 bound) : exact_(exact), bound_(bound) {}

  // Checks magnitudes below `end`, and below `negative_end` with a minus sign if that is given.
  template <class F>
  void run(const char* name, u32 end, F f, u32 negative_end = 0) {
    for (u32 sign : {0u, fs::kSignBit}) {
      if (sign != 0 && negative_end != 0) end = negative_end;
      for (u32 magnitude = 0; magnitude < end; magnitude += kRun) {
        start_ = sign | magnitude;
        for (u32 i = 0; i < kRun; i += kFloats) {
          fs::store<kFloats>(got_ + i, f(fs::float_of(fs::iota<u32, kFloats>() + (start_ + i))));
        }
        check(0, kRun);
      }
    }
    printf("%s %.3f %a\n", name, worst_, worst_at_);
  }

 private:
  f32 input(int i) const { return fs::float_of(start_ + i); }

  void check(int from, int count) {
    if (count >= 2 * kDoubles && fits_chord(from, count)) return;
    if (count > 2 * kDoubles) {
      check(from, count / 2);
      check(from + count / 2, count / 2);
      return;
    }
    for (int i = from; i < from + count; ++i) {
      double error = fabs(got_[i]) > bound_ ? INFINITY : ulp_error(got_[i], exact_(input(i)));
      if (error > worst_) worst_ = error, worst_at_ = input(i);
    }
  }

  // Whether the chord shows that no result is worse than the worst so far.
  bool fits_chord(int from, int count) const {
    const f32* got = got_ + from;
    double first = exact_(input(from)), last = exact_(input(from + count - 1));
    if (isnan(first) && isnan(last)) {
      return every(got, count, [](auto y, auto) { return fs::ne(y, y); });
    }
    if (isinf(f32(first)) && f32(first) == f32(last)) {
      return every(got, count, [&](auto y, auto) { return fs::eq(y, Doubles{} + f32(first)); });
    }
    double slope = (last - first) / (count - 1);
    double ulp = ulp_at<f32>(fmin(fabs(first), fabs(last)));
    int middle = count / 2;
    double bend = fabs(exact_(input(from + middle)) - (first + slope * middle));
    if (!(bend <= kStraight * ulp) || signbit(first) != signbit(last)) return false;
    return every(got, count, [&](auto y, auto i) {
      auto near = fs::le(fs::abs(y - (first + slope * i)), Doubles{} + worst_ * ulp);
      auto size = signbit(first) ? -y : y;
      auto in_range = fs::bit_and(fs::bit_not(fs::signbit(size)), fs::le(size, Doubles{} + bound_));
      return fs::bit_and(near, in_range);
    });
  }

  using Doubles = fs::V<f64, kDoubles>;

  template <class Test>
  static bool every(const f32* got, int count, Test test) {
    for (int i = 0; i < count; i += kDoubles) {
      Doubles y = fs::resize<f64>(fs::load<kDoubles>(got + i));
      if (!fs::all(test(y, fs::iota<f64, kDoubles>() + f64(i)))) return false;
    }
    return true;
  }

  double (*exact_)(double);
  f64 bound_, worst_ = 0.5, worst_at_ = 0;
  u32 start_ = 0;
  f32 got_[kRun];
};

#define SWEEP_AGAINST(exact, name, bound, end) \
  Sweep(exact, bound).run(#name, end, [](auto x) { return fs::name(x); })
#define SWEEP(name, bound, end) SWEEP_AGAINST(::name, name, bound, end)

int main() {
  constexpr u32 kAll = 0x80000000;
  constexpr u32 kAngles = 0x48800000 + kRun;       // Past 2^18, the C library takes over.
  constexpr u32 kLeastLgamma = 0x3fe00000 + kRun;  // And below -1.75.
  SWEEP(exp, INFINITY, kAll);
  SWEEP(exp2, INFINITY, kAll);
  SWEEP(expm1, INFINITY, kAll);
  SWEEP(log, INFINITY, kAll);
  SWEEP(log2, INFINITY, kAll);
  SWEEP(log10, INFINITY, kAll);
  SWEEP(log1p, INFINITY, kAll);
  SWEEP(sin, 1, kAngles);
  SWEEP(cos, 1, kAngles);
  SWEEP(tan, INFINITY, kAngles);
  SWEEP(asin, INFINITY, kAll);
  SWEEP(acos, INFINITY, kAll);
  SWEEP(atan, INFINITY, kAll);
  SWEEP(sinh, INFINITY, kAll);
  SWEEP(cosh, INFINITY, kAll);
  SWEEP(tanh, 1, kAll);
  SWEEP(asinh, INFINITY, kAll);
  SWEEP(acosh, INFINITY, kAll);
  SWEEP(atanh, INFINITY, kAll);
  SWEEP(erf, 1, kAll);
  SWEEP(erfc, 2, kAll);
  SWEEP_AGAINST([](double y) { return refine_erfinv(y, fs::erfinv(y)); }, erfinv, INFINITY, kAll);
  SWEEP_AGAINST([](double y) { return refine_erfcinv(y, fs::erfcinv(y)); }, erfcinv, INFINITY,
                kAll);
  const auto log_gamma = [](auto x) { return fs::lgamma(x); };
  Sweep(::lgamma, INFINITY).run("lgamma", kAll, log_gamma, kLeastLgamma);
}
