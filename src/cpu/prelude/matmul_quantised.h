// Products with a frozen, quantised B, which is read from its packed codes.
//
// Each lane holds a column, so a group's scale and zero point apply to whole vectors of
// accumulators:
//
//   sum(a * (code - zero) * scale) = (sum(a * code) - zero * sum(a)) * scale
//
// That is done for every 32 terms. The codes are multiplied as floats, or as bytes if A is
// quantised too. For many rows of floats it is cheaper to dequantise B, a block at a time.
#pragma once

#include "convert.h"
#include "matmul_copy.h"

namespace fs::matmul {

// One panel of a QuantisedMatrix, read a chunk of the depth at a time.
template <int kBits, class Scale, class Zero>
class QuantisedPanel {
 public:
  static constexpr int N = kWidth<f32>, P = kPanel<f32>;
  static constexpr int kCodeBits = kBits, kPerWord = 32 / kBits,
                       kWords = kQuantisedChunk / kPerWord;

  QuantisedPanel(const QuantisedMatrix& b, i64 column, i64 k)
      : chunks_in_group_(b.group / kQuantisedChunk),
        left_in_group_((b.group - k % b.group) / kQuantisedChunk),
        lowest_(b.lowest) {
    const i64 first = column / P * b.depth + k;
    codes_ = b.codes + first / kPerWord * P;
    scales_ = static_cast<const Scale*>(b.scales) + first / b.group * P;
    zeros_ = static_cast<const Zero*>(b.zeros) + first / b.group * P;
  }

  // The first bit of a word's term `i`. Four consecutive terms lie in four different bytes.
  static constexpr int first_bit(int i) { return i % 4 * 8 + i / 4 * 4; }

  FS_INLINE V<u32, N> word(int number, int v) const { return load<N>(codes_ + number * P + v * N); }
  FS_INLINE V<f32, N> scale(int v) const { return cast<f32, Scale>(load<N>(scales_ + v * N)); }
  FS_INLINE V<f32, N> zero(int v) const {
    return cast<f32, Zero>(load<N>(zeros_ + v * N)) - lowest_;
  }

  // Panels follow each other in memory, so the prefetches run on into the next one.
  FS_INLINE void next_chunk() {
    constexpr int kBytesAhead = 4096;
    FS_UNROLL for (int i = 0; i < kWords * P; i += 16) prefetch(codes_ + kBytesAhead / 4 + i);
    codes_ += kWords * P;
    if (--left_in_group_ > 0) return;
    left_in_group_ = chunks_in_group_;
    scales_ += P;
    zeros_ += P;
    FS_UNROLL for (int i = 0; i < P; i += 16) prefetch(scales_ + 16 * P + i);
    prefetch(zeros_ + 16 * P);
  }

 private:
  const u32* codes_;
  const Scale* scales_;
  const Zero* zeros_;
  i64 chunks_in_group_, left_in_group_;
  f32 lowest_;
};

template <int kRows>
using ChunkSums = V<f32, kWidth<f32>>[kRows][kTileVectors];

// A code is masked out of its half of the word, and converted without being shifted down. `prepare`
// divides the matching term of A to compensate.
template <class Panel, class A>
struct FloatDots {
  using Element = A;
  using Term = f32;
  static constexpr int N = Panel::N;

  static constexpr int shift_of(int term) { return Panel::first_bit(term % Panel::kPerWord) % 16; }

  // Returns the sum of the chunk.
  static FS_INLINE f32 prepare(const A* from, f32* to) {
    V<f32, N> sum{};
    FS_UNROLL for (int k = 0; k < kQuantisedChunk; k += N) {
      const auto x = cast<f32, A>(load<N>(from + k));
      store<N>(to + k, x * make<f32, N>([k](int l) { return 1.0f / f32(1 << shift_of(k + l)); }));
      sum += x;
    }
    return reduce_add(sum);
  }

  template <int kRows>
  static FS_INLINE void multiply(const f32* const (&a)[kRows], const Panel& b,
                                 ChunkSums<kRows>& sums) {
    // Rotate among several accumulators, to hide the FMA's latency.
    constexpr int kTurns = kRows * kTileVectors < 4 ? 4 / (kRows * kTileVectors) : 1;
    ChunkSums<kRows> parts[kTurns] = {};
    FS_UNROLL for (int w = 0; w < Panel::kWords; ++w) {
      V<u32, N> word[kTileVectors];
      FS_UNROLL for (int v = 0; v < kTileVectors; ++v) word[v] = b.word(w, v);
      FS_UNROLL for (int step = 0; step < Panel::kPerWord; ++step) {
        // The terms in the low half come first.
        const int i = Panel::kCodeBits == 8 ? step : step / 2 + step % 2 * 4;
        FS_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          if (2 * step == Panel::kPerWord) word[v] >>= 16;
          const auto code = word[v] & (((1u << Panel::kCodeBits) - 1) << shift_of(i));
          const auto y = cast<f32, i32>(V<i32, N>(code));
          FS_UNROLL for (int r = 0; r < kRows; ++r) {
            auto& sum = parts[step % kTurns][r][v];
            sum = multiply_add(splat<f32, N>(a[r][w * Panel::kPerWord + i]), y, sum);
          }
        }
      }
    }
    FS_UNROLL for (int r = 0; r < kRows; ++r) {
      FS_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        sums[r][v] = parts[0][r][v];
        FS_UNROLL for (int turn = 1; turn < kTurns; ++turn) sums[r][v] += parts[turn][r][v];
      }
    }
  }
};

// Signed bytes of A times the codes, exactly. Without VNNI, `vpmaddubsw` takes four bits of each
// code at a time: its 16-bit sums then cannot overflow within a chunk.
template <class Panel, bool kHasVnni>
struct ByteDots {
  using Element = i8;
  using Term = i8;
  static constexpr int N = Panel::N;
  using Words = V<i32, N>;

  static FS_INLINE f32 prepare(const i8* from, i8* to) {
    Words sum{};
    FS_UNROLL for (int k = 0; k < kQuantisedChunk; k += N) sum += cast<i32, i8>(load<N>(from + k));
    __builtin_memcpy(to, from, kQuantisedChunk);
    return f32(reduce_add(sum));
  }

  template <int kRows>
  static FS_INLINE void multiply(const i8* const (&a)[kRows], const Panel& b,
                                 ChunkSums<kRows>& sums) {
    constexpr bool kIsNarrow = Panel::kCodeBits == 4;
    constexpr int kPasses = kIsNarrow || kHasVnni ? 1 : 2;
    FS_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      // Without this barrier, the compiler spills everything that the first pass loads, to reuse it
      // in the second.
      if (pass > 0) asm("" : : : "memory");
      Words parts[kRows][kTileVectors] = {};
      FS_UNROLL for (int four = 0; four < kQuantisedChunk / 4; ++four) {
        Words codes[kTileVectors];
        FS_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          const auto word =
              kIsNarrow ? b.word(four / 2, v) >> four % 2 * 4 : b.word(four, v) >> pass * 4;
          codes[v] = Words(kIsNarrow || !kHasVnni ? word & 0x0f0f0f0f : word);
        }
        FS_UNROLL for (int r = 0; r < kRows; ++r) {
          const auto x = splat<i32, N>(load<1>(reinterpret_cast<const i32*>(a[r]) + four));
          FS_UNROLL for (int v = 0; v < kTileVectors; ++v) add(x, codes[v], parts[r][v]);
        }
      }
      FS_UNROLL for (int r = 0; r < kRows; ++r) {
        FS_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          const auto part = cast<f32, i32>(
              kHasVnni ? parts[r][v]
                       : DotWords::dot(parts[r][v], splat<i32, N>(0x10001 << pass * 4), Words{}));
          sums[r][v] = pass == 0 ? part : sums[r][v] + part;
        }
      }
    }
  }

 private:
  static FS_INLINE void add(Words x, Words codes, Words& sums) {
    if constexpr (kHasVnni) {
      sums = DotBytes<i8, u8>::dot(x, codes, sums);
    } else {
      Words pairs;
      asm("vpmaddubsw %2, %3, %1; vpaddw %1, %0, %0"
          : "+v"(sums), "=&v"(pairs)
          : "v"(x), "v"(codes));
    }
  }
};

// Multiplies straight from the codes, by FloatDots or ByteDots.
template <class Panel, class Dots>
class DecodingProduct {
  using Term = typename Dots::Term;
  static constexpr i64 N = Panel::N, P = Panel::P;
  static constexpr i64 kMostRows = 192, kMostChunks = 256, kRowsInTile = 4;

  // A chunk of a row of A, as the register tile takes it.
  struct Chunk {
    Term terms[kQuantisedChunk];
    f32 sum;
  };
  static_assert((kMostRows + 1) * kMostChunks * sizeof(Chunk) <= kRoutineScratchBytes);

 public:
  DecodingProduct(const QuantisedProduct& product, char* scratch)
      : product_(product), a_(reinterpret_cast<Chunk*>(scratch)) {}

  void run() {
    const i64 depth = even_part(product_.depth, kMostChunks * kQuantisedChunk, kQuantisedChunk);
    for (i64 m = 0; m < product_.rows; m += kMostRows) {
      for (i64 k = 0; k < product_.depth; k += depth) {
        chunks_ = lesser(depth, product_.depth - k) / kQuantisedChunk;
        run_block(m, lesser(kMostRows, product_.rows - m), k);
      }
    }
  }

 private:
  // A row of ones follows the others. It gives the sum of each column, for A's zero points.
  void prepare_rows(i64 first, i64 rows, i64 k) {
    using Element = typename Dots::Element;
    for (i64 m = 0; m < rows; ++m) {
      const Element* from =
          static_cast<const Element*>(product_.a.data) + (first + m) * product_.a.stride + k;
      for (Chunk* to = a_ + m * chunks_; to < a_ + (m + 1) * chunks_; ++to, from += kQuantisedChunk)
        to->sum = Dots::prepare(from, to->terms);
    }
    for (i64 i = 0; product_.row_zeros != nullptr && i < chunks_; ++i) {
      Chunk& ones = a_[rows * chunks_ + i];
      for (Term& term : ones.terms) term = 1;
      ones.sum = kQuantisedChunk;
    }
  }

  // Rows past `rows` repeat the last one.
  template <int kRows>
  FS_OUTLINE void multiply_tile(const Chunk* a, i64 rows, i64 chunks, Panel b, f32* totals) {
    const Chunk* row[kRows];
    FS_UNROLL for (int r = 0; r < kRows; ++r) {
      row[r] = a + lesser(r, rows - 1) * chunks;
      FS_UNROLL for (int v = 0; v < kTileVectors; ++v)
          store<N>(totals + r * P + v * N, V<f32, N>{});
    }
    for (i64 i = 0; i < chunks; ++i, b.next_chunk()) {
      const Term* terms[kRows];
      FS_UNROLL for (int r = 0; r < kRows; ++r) terms[r] = row[r][i].terms;
      ChunkSums<kRows> sums;
      Dots::multiply(terms, b, sums);
      FS_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        const auto zero = -b.zero(v), scale = b.scale(v);
        FS_UNROLL for (int r = 0; r < kRows; ++r) {
          f32* const total = totals + r * P + v * N;
          const auto sum = multiply_add(zero, splat<f32, N>(row[r][i].sum), sums[r][v]);
          store<N>(total, multiply_add(sum, scale, load<N>(total)));
        }
      }
    }
  }

  void run_block(i64 first, i64 rows, i64 k) {
    prepare_rows(first, rows, k);
    const i64 all_rows = rows + (product_.row_zeros != nullptr ? 1 : 0);
    for (i64 n = 0; n < product_.columns; n += P) {
      const Panel b(product_.quantised, product_.first_column + n, product_.first_term + k);
      alignas(64) f32 totals[(kMostRows + kRowsInTile) * P];
      for (i64 m = 0; m < all_rows; m += kRowsInTile) {
        const i64 left = all_rows - m;
        const auto multiply = left == 1   ? multiply_tile<1>
                              : left == 2 ? multiply_tile<2>
                                          : multiply_tile<kRowsInTile>;
        multiply(a_ + m * chunks_, left, chunks_, b, totals + m * P);
      }
      for (i64 m = 0; m < rows; ++m) {
        f32* const to = static_cast<f32*>(product_.sums) + (first + m) * product_.pitch + n;
        for (i64 i = 0; i < lesser(P, product_.columns - n); i += N) {
          auto sum = load<N>(totals + m * P + i);
          if (product_.row_zeros != nullptr)
            sum -= product_.row_zeros[first + m] * load<N>(totals + rows * P + i);
          if (product_.row_scales != nullptr) sum *= product_.row_scales[first + m];
          store<N>(to + i, product_.adds || k > 0 ? load<N>(to + i) + sum : sum);
        }
      }
    }
  }

  const QuantisedProduct& product_;
  Chunk* const a_;
  i64 chunks_ = 0;  // in a row of `a_`
};

// Writes `depth` terms as a panel of a PackedCopy, each rounded to T.
template <class D, class T, class Panel>
FS_OUTLINE void dequantise_panel(Panel b, i64 depth, typename D::Word* to) {
  constexpr int N = Panel::N, P = Panel::P;
  for (i64 k = 0; k < depth; k += kQuantisedChunk, b.next_chunk()) {
    for (int v = 0; v < kTileVectors; ++v) {
      const auto zero = b.zero(v), scale = b.scale(v);
      for (int w = 0; w < Panel::kWords; ++w) {
        const auto weight = [&, word = b.word(w, v)](int i) FS_LAMBDA {
          const auto code = word >> Panel::first_bit(i) & ((1u << Panel::kCodeBits) - 1);
          const auto exact = (cast<f32, i32>(V<i32, N>(code)) - zero) * scale;
          if constexpr (kSame<T, f32>) {
            return exact;
          } else {
            return round_to<T>(exact);
          }
        };
        FS_UNROLL for (int i = 0; i < Panel::kPerWord; i += D::kTerms) {
          auto* const target = to + (k + w * Panel::kPerWord + i) / D::kTerms * P + v * N;
          if constexpr (D::kTerms == 1) {
            store<N>(target, weight(i));
          } else {
            store<N>(target, V<i32, N>(V<u32, N>(weight(i)) >> 16 | V<u32, N>(weight(i + 1))));
          }
        }
      }
    }
  }
}

// Whether A has an element that is infinite, or so large that its product with a code may be. A
// chunk's sum(a * code) - zero * sum(a) could then be infinity minus infinity.
template <class T>
static bool has_huge_element(const Product& product) {
  constexpr int N = kWidth<f32>;
  V<i32, N> found{};
  for (i64 m = 0; m < product.rows; ++m) {
    const T* const row = static_cast<const T*>(product.a.data) + m * product.a.stride;
    for (i64 k = 0; k < product.depth; k += N) {
      const auto x = cast<f32, T>(load<N>(row + k));
      found |= x * x > 1e38f;
    }
  }
  return reduce_add(found) != 0;
}

// For an A of floats T, with the instruction D.
template <class Panel, class D, class T>
static void multiply_quantised_by_floats(const QuantisedProduct& product, char* scratch) {
  using W = typename D::Word;
  constexpr i64 P = Panel::P, kFewestExpandedRows = 13, kDepth = 768;
  static_assert(kBlockBytes <= kExpandedBytes && kDepth * P * sizeof(W) <= kBlockBytes);
  if (product.all_rows < kFewestExpandedRows && !has_huge_element<T>(product))
    return DecodingProduct<Panel, FloatDots<Panel, T>>(product, scratch).run();

  const i64 depth = even_part(product.depth, kDepth, kChunk), pitch = depth / D::kTerms * P;
  const i64 columns = even_part(product.columns, kBlockBytes / sizeof(W) / pitch * P, P);
  W* const expanded = static_cast<W*>(product.expanded);
  for (i64 n = 0; n < product.columns; n += columns) {
    for (i64 k = 0; k < product.depth; k += depth) {
      Product part = product;
      part.a.data = static_cast<const T*>(product.a.data) + k;
      part.columns = lesser(columns, product.columns - n);
      part.depth = lesser(depth, product.depth - k);
      part.copy = {nullptr, expanded, part.columns, depth};
      part.sums = static_cast<f32*>(product.sums) + n;
      part.adds = product.adds || k > 0;
      for (i64 i = 0; i < part.columns; i += P) {
        const Panel b(product.quantised, product.first_column + n + i, product.first_term + k);
        dequantise_panel<D, T>(b, part.depth, expanded + i / P * pitch);
      }
      product.dense(part, scratch);
    }
  }
}

}  // namespace fs::matmul
