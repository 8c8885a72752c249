// One row times a frozen B, as in decoding. All the time goes into reading B, so whole panels are
// read from start to end, without the overhead of the general product's blocking.
#pragma once

#include "matmul_blocked.h"

namespace fs::matmul {

template <class D, class A, class B>
class RowProduct {
  using T = typename D::Sum;
  using W = typename D::Word;
  static constexpr i64 N = kWidth<T>, P = kPanel<T>;
  static constexpr i64 kMostWords = kRoutineScratchBytes / sizeof(W) / 2, kAhead = 2048 / sizeof(W);

 public:
  static bool suits(const Product& product) {
    return D::kBias == 0 && product.all_rows == 1 && product.copy.is_complete() &&
           product.depth <= kMostWords && PackedMatrix<D>::serves(product);
  }

  RowProduct(const Product& product, char* scratch)
      : product_(product),
        b_(product.copy, Operand<D>::template of<B>(product.b)),
        a_(reinterpret_cast<W*>(scratch)),
        words_(parts_of(product.depth, D::kTerms)) {}

  void run() {
    Operand<D>::template of<A>(product_.a).pack_into(a_, kMostWords, 1, product_.depth, true);
    i64 column = 0;
    for (; column + P < product_.columns; column += 2 * P) multiply<2>(column);
    if (column < product_.columns) multiply<1>(column);
  }

 private:
  // Two panels at a time give enough independent accumulators to hide the FMA's latency.
  template <int kPanels>
  __attribute__((noinline)) void multiply(i64 column) const {
    constexpr int kVectors = kPanels * P / N;
    const W* const b = b_.block(column, 0, P, product_.depth);
    const i64 pitch = b_.panel_pitch(), run = even_part(words_, kLongestRun, 1);
    alignas(64) T sums[kPanels * P] = {};
    for (i64 first = 0; first < words_; first += run) {
      V<T, N> tile[kVectors] = {};
      for (i64 k = first, end = lesser(first + run, words_); k < end; ++k) {
        const auto x = splat<W, N>(a_[k]);
        FS_UNROLL for (int v = 0; v < kVectors; ++v) {
          const W* const at = b + v * N / P * pitch + k * P + v * N % P;
          if (v * N * sizeof(W) % 64 == 0) __builtin_prefetch(at + kAhead);
          tile[v] = D::dot(x, load<N>(at), tile[v]);
        }
      }
      FS_UNROLL for (int v = 0; v < kVectors; ++v)
          store<N>(sums + v * N, load<N>(sums + v * N) + tile[v]);
    }
    for (i64 n = 0; n < kPanels * P; n += P)
      finish(product_, {0, column + n, 1, lesser(P, product_.columns - column - n)}, sums + n);
  }

  const Product& product_;
  const PackedMatrix<D> b_;
  W* const a_;
  const i64 words_;
};

}  // namespace fs::matmul
