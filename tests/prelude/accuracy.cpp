// Measures the error of each math function against the C library at a higher precision.
//
// Usage: accuracy STEP SAMPLES. After the special values, a function of one f32 gets every STEP-th,
// and the others SAMPLES random inputs. Each line of output is a function, a type, its largest
// error in ulp, where that is, and a hash of the results.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../src/cpu/prelude/math.h"
#include "driver.h"
#include "inverse_erf.h"
#include "ulp.h"

using fs::f32;
using fs::f64;
using fs::u32;
using fs::u64;

constexpr int kBatch = 256;
u64 step, samples;

template <class T>
T special_value(int i) {
  constexpr double kValues[] = {
      0,           1,           2,           0.5,         INFINITY,      NAN,
      __FLT_MAX__, 0x1p-126,    0x1p-149,    __DBL_MAX__, 0x1p-1074,     88.7228317,
      88.7228394,  103.972076,  103.972084,  127.999992,  128,           149.999985,
      150,         1.57079637,  3.14159274,  0x1p18,      262144.031,    0.99999994,
      1.00000012,  1 - 0x1p-53, 2 - 0x1p-52, 1e-300,      0x1.895f1cp121};  // where lgamma
                                                                            // overflows
  constexpr int kCount = sizeof(kValues) / sizeof(double);
  return (i % 2 ? -1 : 1) * kValues[i / 2 % kCount];
}

// Any bits at all, or a value where functions change their formula or lose digits.
template <class T>
T random_value() {
  const double sign = lrand48() % 2 ? 1 : -1, small = ldexp(drand48() - 0.5, -(lrand48() % 56));
  switch (lrand48() % 8) {
    case 0:
    case 1:
      return fs::from_bits<T>(u64(mrand48()) << 32 | u32(mrand48()));
    case 2:
      return sign * (lrand48() % 3 + small);
    case 3:
      return sign * (lrand48() % (1 << lrand48() % 23)) * M_PI_2l;
    case 4:
      return sign * ldexp(drand48(), lrand48() % 12);
    default:
      return sign * ldexp(drand48(), lrand48() % 4);
  }
}

struct Worst {
  double error = 0, x = 0;
  u64 hash = 0;

  template <class T>
  void note(T input, T got, double ulp) {
    if (!(ulp <= error)) error = isnan(ulp) ? INFINITY : ulp, x = input;
    hash = hash * 0x100000001b3 + (isnan(got) ? 1 : __builtin_bit_cast(u64, double(got)));
  }
};

// Runs f at the widest lane count into `got`. A narrower one that differs makes the result NaN.
template <class T, class F>
void evaluate(F f, const T* x, const T* y, T* got, bool every_count) {
  for_each_count<sizeof(T)>([&](auto count) {
    constexpr int N = count;
    constexpr bool kWidest = N * sizeof(T) == fs::kVectorBytes;
    if (!kWidest && !every_count) return;
    T results[kBatch];
    for (int i = 0; i < kBatch; i += N) {
      fs::store<N>(results + i, f(fs::load<N>(x + i), fs::load<N>(y + i)));
    }
    for (int i = 0; i < kBatch; ++i) {
      bool same = kWidest || (got[i] == results[i] && signbit(got[i]) == signbit(results[i]));
      got[i] = same ? results[i] : NAN;
    }
  });
}

// `exact(x, y, got)` is the reference. Results beyond `bound` count as infinitely wrong.
template <class T, class F, class Exact>
void measure(const char* name, bool sweep, double bound, F f, Exact exact) {
  srand48(1);
  Worst worst;
  constexpr u64 kSpecialBatches = 14;  // Enough for every pair of special values.
  u64 batches = kSpecialBatches + (sweep ? (1ull << 32) / step : samples) / kBatch;
  for (u64 batch = 0; batch < batches; ++batch) {
    T x[kBatch], y[kBatch], got[kBatch];
    for (u64 i = 0, at = batch * kBatch; i < kBatch; ++i, ++at) {
      bool special = batch < kSpecialBatches;
      x[i] = special ? special_value<T>(at)
             : sweep ? fs::from_bits<f32>(at * step)
                     : random_value<T>();
      y[i] = special ? special_value<T>(at / 58) : sweep ? 0 : random_value<T>();
    }
    evaluate(f, x, y, got, batch < kSpecialBatches || batch % 16 == 0);
    for (int i = 0; i < kBatch; ++i) {
      double error = ulp_error<T>(got[i], exact(Precise<T>(x[i]), Precise<T>(y[i]), got[i]));
      worst.note(x[i], got[i], fabs(got[i]) > bound ? INFINITY : error);
    }
  }
  printf("%s f%zu %.2f %a %016llx\n", name, 8 * sizeof(T), worst.error, worst.x, worst.hash);
  fflush(stdout);
}

#define MEASURE(name, sweep, bound, operands, exact)                         \
  measure<T>(                                                                \
      #name, sweep, bound, [](auto x, auto y) { return fs::name operands; }, \
      [](auto x, auto y, T got) { return exact; })
#define BOUNDED(name, bound) MEASURE(name, sizeof(T) == 4, bound, (x), ::name(x))
#define UNARY(name) BOUNDED(name, INFINITY)
#define BINARY(name) MEASURE(name, false, INFINITY, (x, y), ::name(x, y))

template <class T>
void measure_all() {
  UNARY(exp);
  UNARY(exp2);
  UNARY(expm1);
  UNARY(log);
  UNARY(log2);
  UNARY(log10);
  UNARY(log1p);
  BOUNDED(sin, 1);
  BOUNDED(cos, 1);
  UNARY(tan);
  UNARY(asin);
  UNARY(acos);
  UNARY(atan);
  UNARY(sinh);
  UNARY(cosh);
  BOUNDED(tanh, 1);
  UNARY(asinh);
  UNARY(acosh);
  UNARY(atanh);
  BOUNDED(erf, 1);
  BOUNDED(erfc, 2);
  UNARY(lgamma);
  BINARY(pow);
  BINARY(atan2);
  BINARY(hypot);
  MEASURE(rsqrt, sizeof(T) == 4, INFINITY, (x), 1 / sqrt(x));
  MEASURE(erfinv, sizeof(T) == 4, INFINITY, (x), refine_erfinv(x, got));
  MEASURE(erfcinv, sizeof(T) == 4, INFINITY, (x), refine_erfcinv(x, got));
}

int main(int argc, char** argv) {
  step = argc > 1 ? strtoull(argv[1], nullptr, 10) : 1;
  samples = argc > 2 ? strtoull(argv[2], nullptr, 10) : 1000000;
  measure_all<f32>();
  measure_all<f64>();
}
