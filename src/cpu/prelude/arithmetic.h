// Exact operations on lanes, and reductions across them. Integers wrap and nothing traps.
#pragma once

#include "convert.h"

namespace fs {

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMAF)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

// The bits of each lane as an unsigned integer.
template <class X>
using BitsLike = Like<Unsigned<sizeof(Element<X>)>, X>;

#define FS_OPERATOR(name, symbol) \
  template <class X>              \
  FS_INLINE X name(X a, X b) {    \
    return a symbol b;            \
  }
FS_OPERATOR(add, +)
FS_OPERATOR(sub, -)
FS_OPERATOR(mul, *)

#define FS_BITWISE(name, symbol)                           \
  FS_OPERATOR(name, symbol)                                \
  template <int N>                                         \
  FS_INLINE Mask<N> name(Mask<N> a, Mask<N> b) {           \
    return {typename Mask<N>::Bits(a.bits symbol b.bits)}; \
  }
FS_BITWISE(bit_and, &)
FS_BITWISE(bit_or, |)
FS_BITWISE(bit_xor, ^)

#define FS_RELATION(name, relation)        \
  template <class X>                       \
  FS_INLINE Like<bool, X> name(X a, X b) { \
    return compare<relation>(a, b);        \
  }
FS_RELATION(eq, kEqual)
FS_RELATION(ne, kNotEqual)
FS_RELATION(lt, kLess)
FS_RELATION(le, kLessOrEqual)

template <class X>
FS_INLINE X bit_not(X x) {
  if constexpr (kSame<Element<X>, bool>) {
    return bit_xor(x, fill<X>(true));
  } else {
    return ~x;
  }
}

template <class X>
FS_INLINE X neg(X x) {
  return -x;
}

template <class X>
FS_INLINE Like<bool, X> signbit(X x) {
  using I = Like<Signed<sizeof(Element<X>)>, X>;
  return lt(__builtin_bit_cast(I, x), I{});
}

template <class X>
constexpr auto kSignOf = Element<BitsLike<X>>(1) << (8 * sizeof(Element<X>) - 1);

template <class X>
FS_INLINE X copysign(X magnitude, X sign) {
  auto m = __builtin_bit_cast(BitsLike<X>, magnitude), s = __builtin_bit_cast(BitsLike<X>, sign);
  return __builtin_bit_cast(X, m ^ ((m ^ s) & kSignOf<X>));
}

template <class X>
FS_INLINE X abs(X x) {
  if constexpr (kIsFloat<Element<X>>) {
    return __builtin_bit_cast(X, __builtin_bit_cast(BitsLike<X>, x) & ~kSignOf<X>);
  } else {
    return x < 0 ? X(-x) : x;
  }
}

// f applied to each lane of the operands, in a loop: for what is too slow to be worth unrolling.
template <class F, class X, class... Rest>
FS_INLINE X each_lane(F f, X x, Rest... rest) {
  if constexpr (kLanes<X> == 1) {
    return f(x, rest...);
  } else {
    X result{};
    for (int i = 0; i < kLanes<X>; ++i) result[i] = f(x[i], rest[i]...);
    return result;
  }
}

// Out of line, so that the calls do not make the kernel's loop keep its vectors in memory.
template <class X, class F, class... Operands>
__attribute__((noinline, cold)) X replace_lanes(Like<bool, X> chosen, X result, F f,
                                                Operands... operands) {
  for (int i = 0; i < kLanes<X>; ++i) {
    if (chosen[i]) result[i] = f(operands[i]...);
  }
  return result;
}

// `result`, but for the rare lanes that are set in `rare`, which get f of their operands.
template <class X, class F, class... Operands>
FS_INLINE X except_where(Like<bool, X> rare, X result, F f, Operands... operands) {
  return __builtin_expect(any(rare), 0) ? replace_lanes(rare, result, f, operands...) : result;
}

// The C function `name` for lanes of X, which are f32 or f64.
#define FS_LIBM(name, ...)                                                \
  (sizeof(Element<X>) == 4 ? Element<X>(__builtin_##name##f(__VA_ARGS__)) \
                           : Element<X>(__builtin_##name(__VA_ARGS__)))

// An operation that is one instruction: `instruction` completed by "ps" or "pd", then `operands`.
// On the portable path the compiler finds the host's own from the unrolled lanes.
#if FS_AVX2
#define FS_UNARY(name, libm, instruction, operands)                         \
  template <class X>                                                        \
  FS_INLINE X name(X x) {                                                   \
    if constexpr (kLanes<X> == 1) {                                         \
      return FS_LIBM(libm, x);                                              \
    } else {                                                                \
      Register<X> result;                                                   \
      if constexpr (sizeof(Element<X>) == 4) {                              \
        asm(instruction "ps " operands : "=v"(result) : FS_SOURCE(pad(x))); \
      } else {                                                              \
        asm(instruction "pd " operands : "=v"(result) : FS_SOURCE(pad(x))); \
      }                                                                     \
      return piece<X>(result);                                              \
    }                                                                       \
  }
#else
#define FS_UNARY(name, libm, instruction, operands)                                       \
  template <class X>                                                                      \
  FS_INLINE X name(X x) {                                                                 \
    return make<Element<X>, kLanes<X>>([=](int i) { return FS_LIBM(libm, lane(x, i)); }); \
  }
#endif

#define FS_ROUND FS_AVX512_OR("vrndscale", "vround")
FS_UNARY(round, rint, FS_ROUND, "$8, %1, %0")
FS_UNARY(floor, floor, FS_ROUND, "$9, %1, %0")
FS_UNARY(ceil, ceil, FS_ROUND, "$10, %1, %0")
FS_UNARY(trunc, trunc, FS_ROUND, "$11, %1, %0")
FS_UNARY(sqrt, sqrt, "vsqrt", "%1, %0")

template <class X>
FS_INLINE X rsqrt(X x) {
  return Element<X>(1) / sqrt(x);
}

// a * b + c, rounded once. A builtin, so that the compiler picks which operand to overwrite.
template <class X>
FS_INLINE X fma(X a, X b, X c) {
  using T = Element<X>;
  if constexpr (!kIsFloat<T>) {
    return a * b + c;
  } else if constexpr (kLanes<X> == 1) {
    return FS_LIBM(fma, a, b, c);
#if __has_builtin(__builtin_elementwise_fma)
  } else {
    return __builtin_elementwise_fma(a, b, c);
#elif FS_AVX2
  } else if constexpr (sizeof(X) == 64) {
    constexpr int kAllLanes = -1, kCurrentRounding = 4;
    if constexpr (kSame<T, f32>) {
      return __builtin_ia32_vfmaddps512_mask(a, b, c, kAllLanes, kCurrentRounding);
    } else {
      return __builtin_ia32_vfmaddpd512_mask(a, b, c, kAllLanes, kCurrentRounding);
    }
  } else if constexpr (sizeof(X) == 32) {
    if constexpr (kSame<T, f32>) return __builtin_ia32_vfmaddps256(a, b, c);
    if constexpr (kSame<T, f64>) return __builtin_ia32_vfmaddpd256(a, b, c);
  } else {
    if constexpr (kSame<T, f32>) return piece<X>(__builtin_ia32_vfmaddps(pad(a), pad(b), pad(c)));
    if constexpr (kSame<T, f64>) return __builtin_ia32_vfmaddpd(a, b, c);
#else
  } else {
    return make<T, kLanes<X>>([=](int i) { return FS_LIBM(fma, a[i], b[i], c[i]); });
#endif
  }
}

// The smaller (or larger) operand, and b if they are equal or either is NaN: x86's own rule.
template <bool kLarger, class X>
FS_INLINE X pick(X a, X b) {
#if FS_AVX2
  if constexpr (kSame<Element<X>, f32> && sizeof(X) >= 16) {
    X result;
    if constexpr (kLarger) {
      asm("vmaxps %2, %1, %0" : "=v"(result) : "v"(a), FS_SOURCE(b));
    } else {
      asm("vminps %2, %1, %0" : "=v"(result) : "v"(a), FS_SOURCE(b));
    }
    return result;
  }
#elif defined(__clang__) && defined(__aarch64__)
  // Given a constant, Clang 14 would use Arm's own instruction, which orders the zeros.
  if constexpr (kIsFloat<Element<X>>) asm("" : "+w"(a), "+w"(b));
#endif
  if constexpr (kLarger) {
    return a > b ? a : b;
  } else {
    return a < b ? a : b;
  }
}

// The test for NaN is on b: it folds away for a constant bound, and an accumulator in a need not
// wait for it.
template <bool kLarger, class X>
FS_INLINE X extremum(X a, X b) {
#if FS_AVX512
  if constexpr (kSame<Element<X>, f32> && sizeof(X) >= 16) {
    if (!__builtin_constant_p(b[0])) {
      auto number = eq(b, b).bits;
      if constexpr (kLarger) {
        asm("vmaxps %1, %0, %0%{%2%}" : "+v"(b) : "v"(a), "Yk"(number));
      } else {
        asm("vminps %1, %0, %0%{%2%}" : "+v"(b) : "v"(a), "Yk"(number));
      }
      return b;
    }
  }
#endif
  return b != b ? b : pick<kLarger>(b, a);
}

// NaN if either operand is, and a if they are equal.
template <class X>
FS_INLINE X min(X a, X b) {
  return extremum<false>(a, b);
}
template <class X>
FS_INLINE X max(X a, X b) {
  return extremum<true>(a, b);
}

// One in place of the divisors that can trap: zero, and minus one under the least integer.
template <class X>
FS_INLINE X safe_divisor(X b) {
  if constexpr (kIsSigned<Element<X>>) b = b == -1 ? fill<X>(1) : b;
  return b == 0 ? fill<X>(1) : b;
}

// Integers truncate, and division by zero gives a.
template <class X>
FS_INLINE X div(X a, X b) {
  if constexpr (kIsFloat<Element<X>>) {
    return a / b;
  } else {
    if constexpr (kIsSigned<Element<X>>) a = b == -1 ? X(-a) : a;
    return a / safe_divisor(b);
  }
}

// Exact. While the quotient is an integer that X can hold, it is right or one too large, and
// either leaves a remainder that X can hold too.
template <class X>
FS_INLINE X float_remainder(X a, X b) {
  auto exactly = [](auto x, auto y) { return FS_LIBM(fmod, x, y); };
  if constexpr (kHasFma && sizeof(X) >= 16) {
    constexpr Element<X> kWhole = sizeof(Element<X>) == 4 ? 0x1p24 : 0x1p53;
    X dividend = abs(a), divisor = abs(b), quotient = trunc(dividend / divisor);
    X rest = fma(-quotient, divisor, dividend);
    rest = dividend < divisor ? dividend : rest < 0 ? rest + divisor : rest;
    return except_where(le(fill<X>(kWhole), quotient), copysign(rest, a), exactly, a, b);
  } else {
    return each_lane(exactly, a, b);
  }
}

// Has the sign of a. An integer's remainder by zero is zero.
template <class X>
FS_INLINE X rem(X a, X b) {
  if constexpr (kIsFloat<Element<X>>) {
    return float_remainder(a, b);
  } else {
    return a % safe_divisor(b);
  }
}

template <class X>
FS_INLINE X nextafter(X from, X to) {
  auto bits = __builtin_bit_cast(BitsLike<X>, from);
  X away = __builtin_bit_cast(X, bits + 1), back = __builtin_bit_cast(X, bits - 1);
  X next = (from < to) == (from > 0) ? away : back;
  next = from == 0 ? copysign(fill<X>(from_bits<Element<X>>(1)), to) : next;
  return from == to ? to : from < to || from > to ? next : from + to;
}

template <class X>
FS_INLINE X gcd(X a, X b) {
  auto euclid = [](auto x, auto y) {
    while (y != 0) {
      auto rest = x % y;
      x = y;
      y = rest;
    }
    return x;
  };
  return X(each_lane(euclid, BitsLike<X>(abs(a)), BitsLike<X>(abs(b))));
}

// Counts that are negative or too large shift every bit out.
template <class X>
FS_INLINE X shl(X x, X count) {
  using U = BitsLike<X>;
  constexpr Element<U> kLast = 8 * sizeof(Element<X>) - 1;
  return U(count) <= kLast ? X(U(x) << (U(count) & kLast)) : X{};
}

template <class X>
FS_INLINE X shr(X x, X count) {
  // The compiler would shift a few bytes one at a time.
  if constexpr (sizeof(Element<X>) == 1 && kLanes < X >> 1 && kLanes<X> * 4 <= kVectorBytes)
    return resize<Element<X>>(shr(resize<i32>(x), resize<i32>(count)));
  using U = BitsLike<X>;
  U last = fill<U>(8 * sizeof(Element<X>) - 1);
  X shifted = x >> X(U(count) < last ? U(count) : last);
  if constexpr (kIsSigned<Element<X>>) {
    return shifted;
  } else {
    return count <= last ? shifted : X{};
  }
}

// Philox2x32-10 (Salmon et al., 2011) on the low halves of 64-bit lanes; the rest is ignored.
template <class X>
FS_INLINE X philox_rounds(X key, X c0, X c1) {
  constexpr u64 kMultiplier = 0xd256d193, kKeyStep = 0x9e3779b9;
#pragma GCC unroll 10
  for (int i = 0; i < 10; ++i) {
    X product;
    if constexpr (FS_AVX2 && sizeof(X) > 8) {
#if FS_AVX2
      asm("vpmuludq %2, %1, %0" : "=v"(product) : "v"(c0), "v"(fill<X>(kMultiplier)));
#endif
    } else {
      product = (c0 & 0xffffffff) * kMultiplier;
    }
    c0 = product >> 32 ^ key ^ c1;
    c1 = product;
    key += kKeyStep;
  }
  return c0;
}

// The first output word for a key and a counter of two words, all i32.
template <class X>
FS_INLINE X philox(X key, X c0, X c1) {
  if constexpr (kLanes<X> == 1) {
    return X(philox_rounds<u64>(key, c0, c1));
  } else {
    using Pairs = Recut<u64, X>;
    auto k = __builtin_bit_cast(Pairs, key);
    auto a = __builtin_bit_cast(Pairs, c0), b = __builtin_bit_cast(Pairs, c1);
    Pairs even = philox_rounds(k, a, b), odd = philox_rounds(k >> 32, a >> 32, b >> 32);
    return __builtin_bit_cast(X, (even & 0xffffffff) | odd << 32);
  }
}

// Lane i meets lane i + N / 2, and so on down to one.
#define FS_REDUCTION(name, op)                 \
  template <class X>                           \
  FS_INLINE Element<X> name(X x) {             \
    if constexpr (kLanes<X> == 1) {            \
      return x;                                \
    } else {                                   \
      return name(op(half<0>(x), half<1>(x))); \
    }                                          \
  }
FS_REDUCTION(reduce_add, add)
FS_REDUCTION(reduce_mul, mul)
FS_REDUCTION(reduce_min_of_numbers, pick<false>)
FS_REDUCTION(reduce_max_of_numbers, pick<true>)

// One test for NaN beside the reduction is quicker than one in each of its steps.
template <class X>
FS_INLINE Element<X> nan_if_any(X x, Element<X> otherwise) {
  if constexpr (kIsFloat<Element<X>>) {
    if (__builtin_expect(any(ne(x, x)), 0)) return __builtin_nanf("");
  }
  return otherwise;
}

template <class X>
FS_INLINE Element<X> reduce_min(X x) {
  return nan_if_any(x, reduce_min_of_numbers(x));
}
template <class X>
FS_INLINE Element<X> reduce_max(X x) {
  return nan_if_any(x, reduce_max_of_numbers(x));
}

}  // namespace fs
