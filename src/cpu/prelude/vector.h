// Vectors and masks: their types, and how lanes move between them.
//
// The prelude is pasted before every CPU kernel, so it includes no system header and keeps its
// templates shallow. Instructions that the vector extensions cannot express are mostly inline
// assembly: one line then serves every register width and every version of both compilers.
#pragma once

// For flags that Fusile's own cannot undo, as when a wrapper of the compiler adds them last.
#if __FAST_MATH__ || __FINITE_MATH_ONLY__ || __ASSOCIATIVE_MATH__ || __RECIPROCAL_MATH__ || \
    __NO_SIGNED_ZEROS__ || __FLT_EVAL_METHOD__ == 2
#error "inexact arithmetic"
#endif
static_assert(sizeof(1.0) == 8, "inexact arithmetic");

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define FS_AVX2 1
#else
#define FS_AVX2 0
#endif

#if FS_AVX2 && __AVX512BW__ && __AVX512VL__ && __AVX512DQ__ && __BMI2__
#define FS_AVX512 1
#define FS_AVX512_OR(wide, other) wide
#else
#define FS_AVX512 0
#define FS_AVX512_OR(wide, other) other
#endif

#define FS_INLINE inline __attribute__((always_inline))

// The constraint of an assembly operand that may be read from memory. Given the choice, Clang
// would always put it there.
#ifdef __clang__
#define FS_SOURCE "v"
#else
#define FS_SOURCE "vm"
#endif

namespace fs {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// Narrow floats are held as raw bits, and are only moved, selected and converted.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct f8e4m3 {
  u8 bits;
};
struct f8e5m2 {
  u8 bits;
};

constexpr int kVectorBytes = FS_AVX512 ? 64 : FS_AVX2 ? 32 : 16;

template <class A, class B>
constexpr bool kSame = __is_same(A, B);
template <class T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;
template <class T>
constexpr bool kIsNarrowFloat = __is_class(T);
template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

template <bool kFirst, class A, class B>
struct Choose {
  using Type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using If = typename Choose<kFirst, A, B>::Type;

template <int kBytes>
using Signed = If<kBytes <= 2, If<kBytes <= 1, i8, i16>, If<kBytes == 4, i32, i64>>;
template <int kBytes>
using Unsigned = If<kBytes <= 2, If<kBytes <= 1, u8, u16>, If<kBytes == 4, u32, u64>>;

// What one lane of T is held as.
template <class T>
using Raw = If<kIsNarrowFloat<T>, Unsigned<sizeof(T)>, T>;

template <int N>
struct Mask;

template <class T, int N>
struct VectorOf {
  typedef Raw<T> Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T>
struct VectorOf<T, 1> {
  using Type = Raw<T>;
};
template <int N>
struct VectorOf<bool, N> {
  using Type = Mask<N>;
};
template <>
struct VectorOf<bool, 1> {
  using Type = bool;
};

// N lanes of T, at most kVectorBytes in all. One lane is the plain scalar.
template <class T, int N>
using V = typename VectorOf<T, N>::Type;

#if FS_AVX512
// One bit per lane, as in the mask registers. Bits past N are zero.
template <int N>
struct Mask {
  using Bits = Unsigned<N / 8>;
  static constexpr Bits kAll = Bits(~0ull >> (64 - N));
  Bits bits;
  FS_INLINE bool operator[](int i) const { return bits >> i & 1; }
  // For assembly operands. An instruction on bytes reads at least 16 bits of the mask register,
  // and a compiler may leave anything above a value of 8.
  FS_INLINE If<(N < 16), u16, Bits> operand() const { return bits; }
};
#else
// Lanes of all ones or all zeros, as wide as fits up to that of f32, the commonest operand.
template <int N>
struct Mask {
  using Lane = Signed<(kVectorBytes / N < 4 ? kVectorBytes / N : 4)>;
  using Bits = V<Lane, N>;
  static constexpr Lane kAll = -1;
  Bits bits;
  FS_INLINE bool operator[](int i) const { return bits[i]; }
};
#endif

// Declared only: they tell the type of a lane, of a vector or of a scalar.
template <class T>
T by_value(T);
template <class X>
auto first_lane(X x, int) -> decltype(by_value(x[0]));
template <class X>
X first_lane(X x, ...);

template <class X>
using Element = decltype(first_lane(X{}, 0));
template <class X>
constexpr int kLanes = sizeof(X) / sizeof(Element<X>);
template <int N>
constexpr int kLanes<Mask<N>> = N;
template <class X>
constexpr bool kIsMask = kLanes<X> > 1 && kSame<Element<X>, bool>;

// As many lanes as X, of type T.
template <class T, class X>
using Like = V<T, kLanes<X>>;
// As many bytes as X, in lanes of type T.
template <class T, class X>
using Recut = V<T, sizeof(X) / sizeof(T)>;
// The smallest whole register that holds X.
template <class X>
using Register = V<Element<X>, (sizeof(X) < 16 ? 16 : sizeof(X)) / sizeof(Element<X>)>;

template <class T, T... I>
struct Sequence {};
template <int N>
#ifdef __clang__
using Indices = __make_integer_seq<Sequence, int, N>;
#else
using Indices = Sequence<int, __integer_pack(N)...>;
#endif

template <class To, class From, class X>
FS_INLINE Like<To, X> bitcast(X x) {
  return __builtin_bit_cast(Like<To, X>, x);
}

template <class T>
FS_INLINE V<T, 1> from_bits(u64 bits) {
  return __builtin_bit_cast(V<T, 1>, Unsigned<sizeof(T)>(bits));
}

template <class X>
FS_INLINE Element<X> lane(X x, int i) {
  if constexpr (kLanes<X> == 1) {
    return x;
  } else {
    return x[i];
  }
}

template <class T, int N>
FS_INLINE V<T, N> splat(V<T, 1> value) {
  if constexpr (N == 1) {
    return value;
  } else if constexpr (kSame<T, bool>) {
    using Bits = typename Mask<N>::Bits;
    return {value ? Bits(Bits{} | Mask<N>::kAll) : Bits{}};
  } else {
    return value - V<T, N>{};  // Adding zero instead would turn -0 into +0.
  }
}

template <class X>
FS_INLINE X fill(Element<X> value) {
  return splat<Element<X>, kLanes<X>>(value);
}

template <class T, class F, int... I>
FS_INLINE auto make_lanes(F f, Sequence<int, I...>) {
  constexpr int N = sizeof...(I);
  if constexpr (N == 1 || !kSame<T, bool>) {
    return V<T, N>{Raw<T>(f(I))...};
  } else {
#if FS_AVX512
    return Mask<N>{typename Mask<N>::Bits(((u64(bool(f(I))) << I) | ...))};
#else
    return Mask<N>{{typename Mask<N>::Lane(f(I) ? -1 : 0)...}};
#endif
  }
}

// Lane i is f(i).
template <class T, int N, class F>
FS_INLINE V<T, N> make(F f) {
  return make_lanes<T>(f, Indices<N>{});
}

template <class T, int... I>
FS_INLINE auto constant_lanes(Sequence<int, I...>) {
  return V<T, sizeof...(I)>{I...};
}

template <class T, int N>
FS_INLINE V<T, N> iota() {
  return constant_lanes<T>(Indices<N>{});
}

template <class X, class F, int... I>
FS_INLINE X shuffle_lanes(X a, X b, F source, Sequence<int, I...>) {
  return __builtin_shufflevector(a, b, source(I)...);
}

// Lane i is lane source(i) of a followed by b. `source` is a lambda that captures nothing.
template <class X, class F>
FS_INLINE X shuffle(X a, X b, F source) {
  return shuffle_lanes(a, b, source, Indices<kLanes<X>>{});
}

#if FS_AVX512
// For each 32-bit lane of `index`, the entry that its low five bits number in low followed by high.
template <class U, class Table>
FS_INLINE Like<Element<Table>, U> look_up(U index, Table low, Table high) {
  // In one of the first 16 registers, since clang 22 misnames the wider forms of the others.
  asm("vpermi2ps %2, %1, %g0" : "+x"(index) : "v"(low), FS_SOURCE(high));
  return Like<Element<Table>, U>(index);
}
#endif

// x followed by zeros, as a whole register.
template <class X>
FS_INLINE Register<X> pad(X x) {
  if constexpr (sizeof(X) >= 16) {
    return x;
  } else if constexpr (sizeof(X) == 8) {
    return Register<X>(V<f64, 2>{__builtin_bit_cast(f64, x)});
  } else if constexpr (sizeof(X) == 4) {
    return Register<X>(V<f32, 4>{__builtin_bit_cast(f32, x)});
  } else {
    return Register<X>(V<u32, 4>{__builtin_bit_cast(Unsigned<sizeof(X)>, x)});
  }
}

// x, with its origin hidden. GCC 12 can crash on taking a piece, as another type, of a vector that
// it saw assembled from scalars.
template <class X>
FS_INLINE X opaque(X x) {
#if __GNUC__ == 12 && defined(__x86_64__)
  asm("" : "+v"(x));
#elif __GNUC__ == 12 && defined(__aarch64__)
  asm("" : "+w"(x));
#endif
  return x;
}

// The bytes of x cut into pieces of type Y: piece number kIndex.
template <class Y, int kIndex = 0, class X>
FS_INLINE Y piece(X x) {
  if constexpr (sizeof(Y) == sizeof(X)) {
    return __builtin_bit_cast(Y, x);
  } else if constexpr (sizeof(Y) < 16) {
    using Word = If<sizeof(Y) == 8, f64, If<sizeof(Y) == 4, f32, Unsigned<sizeof(Y)>>>;
    return __builtin_bit_cast(Y, Word(Recut<Word, Register<X>>(opaque(pad(x)))[kIndex]));
  } else {
    constexpr int i = kIndex * sizeof(Y) / 8;
    auto words = Recut<u64, X>(opaque(x));
    if constexpr (sizeof(Y) == 16) {
      return Y(__builtin_shufflevector(words, words, i, i + 1));
    } else {
      return Y(__builtin_shufflevector(words, words, i, i + 1, i + 2, i + 3));
    }
  }
}

template <int kIndex, class X>
FS_INLINE auto half(X x) {
  return piece<V<Element<X>, kLanes<X> / 2>, kIndex>(x);
}

template <class X>
FS_INLINE auto join(X low, X high) {
  using Y = V<Element<X>, 2 * kLanes<X>>;
  if constexpr (sizeof(X) < 16) {
    using Word = Unsigned<sizeof(X)>;
    return Y(V<Word, 2>{__builtin_bit_cast(Word, low), __builtin_bit_cast(Word, high)});
  } else {
    auto a = Recut<u64, X>(low), b = Recut<u64, X>(high);
    if constexpr (sizeof(X) == 16) {
      return Y(__builtin_shufflevector(a, b, 0, 1, 2, 3));
    } else {
      return Y(__builtin_shufflevector(a, b, 0, 1, 2, 3, 4, 5, 6, 7));
    }
  }
}

// x as the operand of an instruction that gives a Y. If that reads no more than x, then x need not
// be padded, and can come straight from memory.
template <class Y, class X>
FS_INLINE auto source_for(X x) {
  if constexpr (sizeof(Y) >= 16 && (sizeof(X) == 4 || sizeof(X) == 8)) {
    return __builtin_bit_cast(If<sizeof(X) == 8, f64, f32>, x);
  } else {
    return pad(x);
  }
}

// Emits an instruction that changes the width of lanes, if it is the one for these widths.
#define FS_RESIZE(name, from_bytes, to_bytes, constraint)                  \
  if constexpr (sizeof(Element<X>) == from_bytes && sizeof(T) == to_bytes) \
  asm(name " %1, %0" : "=v"(result) : constraint(source_for<Y>(x)))
#define FS_WIDEN(prefix)                   \
  FS_RESIZE(prefix "bw", 1, 2, FS_SOURCE); \
  FS_RESIZE(prefix "bd", 1, 4, FS_SOURCE); \
  FS_RESIZE(prefix "bq", 1, 8, FS_SOURCE); \
  FS_RESIZE(prefix "wd", 2, 4, FS_SOURCE); \
  FS_RESIZE(prefix "wq", 2, 8, FS_SOURCE); \
  FS_RESIZE(prefix "dq", 4, 8, FS_SOURCE)

// Each lane converted to T, where both are integers or both are floats. Integers wrap.
template <class T, class X>
FS_INLINE Like<T, X> resize(X x) {
  using Y = Like<T, X>;
  using From = Element<X>;
  if constexpr (kLanes<X> == 1 || sizeof(T) == sizeof(From)) {
    return Y(x);
#if FS_AVX2 && !defined(__clang__)
    // GCC 12 spends 5 to 32 instructions on __builtin_convertvector between widths.
  } else if constexpr (kIsFloat<T> || sizeof(T) > sizeof(From) || FS_AVX512) {
    Register<Y> result;
    if constexpr (kIsFloat<T>) {
      FS_RESIZE("vcvtps2pd", 4, 8, FS_SOURCE);
      FS_RESIZE("vcvtpd2ps", 8, 4, "v");
    } else if constexpr (sizeof(T) < sizeof(From)) {
      FS_RESIZE("vpmovwb", 2, 1, "v");
      FS_RESIZE("vpmovdb", 4, 1, "v");
      FS_RESIZE("vpmovdw", 4, 2, "v");
      FS_RESIZE("vpmovqb", 8, 1, "v");
      FS_RESIZE("vpmovqw", 8, 2, "v");
      FS_RESIZE("vpmovqd", 8, 4, "v");
    } else if constexpr (kIsSigned<From>) {
      FS_WIDEN("vpmovsx");
    } else {
      FS_WIDEN("vpmovzx");
    }
    return piece<Y>(result);
  } else if constexpr (sizeof(From) == 8 && sizeof(T) < 4) {
    return resize<T>(resize<u32>(x));
  } else {
    // Bytes move only within 16-byte halves: pack each half, then bring the two together.
    auto parts = Recut<T, Register<X>>(pad(x));
    parts = shuffle(parts, parts, [](int i) {
      constexpr int kPerHalf = 16 / sizeof(T), kRatio = sizeof(From) / sizeof(T);
      return i / kPerHalf * kPerHalf + i * kRatio % kPerHalf;
    });
    if constexpr (sizeof(X) == 32) {
      auto words = Recut<Unsigned<sizeof(Y) / 2>, X>(parts);
      return piece<Y>(shuffle(words, words, [](int i) { return i % 2 * 32 / sizeof(Y); }));
    } else {
      return piece<Y>(parts);
    }
#else
  } else {
    return __builtin_convertvector(x, Y);
#endif
  }
}

// The mask of the lanes below `count`, which may be any number.
template <int N>
FS_INLINE V<bool, N> first_lanes(i64 count) {
  if constexpr (N == 1) {
    return count > 0;
  } else {
    using Bits = typename Mask<N>::Bits;
    count = count < 0 ? 0 : count > N ? N : count;
#if FS_AVX512
    return {Bits(count == 64 ? ~0ull : (1ull << count) - 1)};
#else
    using Lane = typename Mask<N>::Lane;
    return {Bits(iota<Lane, N>() < Lane(count))};
#endif
  }
}

template <class M>
FS_INLINE bool any(M mask) {
  if constexpr (kLanes<M> == 1) {
    return mask;
  } else if constexpr (sizeof(M) <= 8) {
    return __builtin_bit_cast(Unsigned<sizeof(M)>, mask) != 0;
  } else if constexpr (FS_AVX2 && sizeof(M) == 32) {
    return __builtin_ia32_pmovmskb256(Recut<char, M>(mask.bits)) != 0;
  } else {
    auto words = V<u64, 2>(mask.bits);
    return (words[0] | words[1]) != 0;
  }
}

template <class M>
FS_INLINE bool all(M mask) {
  if constexpr (kLanes<M> == 1) {
    return mask;
  } else {
    return !any(M{typename M::Bits(mask.bits ^ M::kAll)});
  }
}

}  // namespace fs
