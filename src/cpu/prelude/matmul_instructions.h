// The instructions that add products to a vector of accumulators.
//
// Each lane of an operand is a word of `kTerms` neighbours along the depth, and `dot` adds all of
// their products to that lane's accumulator. Where the processor lacks an instruction, plain code
// with the same result stands in for it, so that its tiles can be tested on any machine.
#pragma once

#include "loops.h"
#include "matmul.h"

namespace fs::matmul {

template <class SumType, class TermType>
struct Instruction {
  using Sum = SumType;
  using Term = TermType;
  static constexpr int kTerms = sizeof(Sum) / sizeof(Term);
  using Word = If<kTerms == 1, Sum, i32>;
  using Sums = V<Sum, kWidth<Sum>>;
  using Words = V<Word, kWidth<Sum>>;
  // The bits that are flipped in each word of B. That adds dot(a, kBias) to each accumulator, which
  // the caller must subtract.
  static constexpr i32 kBias = 0;
};

// Term number `i` of each word, widened as a T is.
template <class T, class X>
FS_INLINE X term_of(X words, int i) {
  using Wide = Like<If<kIsSigned<T>, i32, u32>, X>;
  return X(Wide(words << (32 - 8 * int(sizeof(T)) * (i + 1))) >> (32 - 8 * int(sizeof(T))));
}

template <class T>
struct Fma : Instruction<T, T> {
  using Streaming = Fma;  // the instruction for products that are limited by reading B

  template <class X>
  static FS_INLINE X dot(X a, X b, X sums) {
    return multiply_add(a, b, sums);
  }
};

// AVX512-BF16. It treats subnormal operands and results as zero, whatever the floating-point mode.
struct DotBf16 : Instruction<f32, bf16> {
  using Streaming = Fma<f32>;

  static FS_INLINE Sums dot(Words a, Words b, Sums sums) {
#if FS_AVX512 && __AVX512BF16__
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
    const auto flushed = [](Words x) { return Sums((x & 0x7f800000) == 0 ? x & (1 << 31) : x); };
    sums = multiply_add(flushed(a & -65536), flushed(b & -65536), flushed(Words(sums)));
    sums = multiply_add(flushed(a << 16), flushed(b << 16), flushed(Words(sums)));
    sums = flushed(Words(sums));
#endif
    return sums;
  }
};

// Bytes widened to 16 bits. AVX2's instruction for bytes themselves saturates, so it is not used.
struct DotWords : Instruction<i32, i16> {
  using Streaming = DotWords;

  static FS_INLINE Sums dot(Words a, Words b, Sums sums) {
#if FS_AVX2
    // One statement for both instructions. Otherwise the compiler computes all the products first
    // and runs out of registers.
    Sums products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
#else
    for (int i = 0; i < kTerms; ++i) sums += term_of<i16>(a, i) * term_of<i16>(b, i);
#endif
    return sums;
  }
};

// AVX512-VNNI and AVX-VNNI, which multiply unsigned bytes by signed ones. If A and B have the same
// signedness, flipping B's top bits gives it the opposite one.
template <class A, class B>
struct DotBytes : Instruction<i32, u8> {
  using Streaming = DotWords;
  static constexpr i32 kBias = kSame<A, B> ? i32(0x80808080) : 0;

  static FS_INLINE Sums dot(Words a, Words b, Sums sums) {
    const Words u = kIsSigned<A> ? b : a, s = kIsSigned<A> ? a : b;
#if FS_AVX512 && __AVX512VNNI__
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(u), "v"(s));
#elif FS_AVX2 && !FS_AVX512 && __AVXVNNI__
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(u), "x"(s));
#else
    for (int i = 0; i < kTerms; ++i) sums += term_of<u8>(u, i) * term_of<i8>(s, i);
#endif
    return sums;
  }
};

}  // namespace fs::matmul
