// Copies part of an operand into dense lines of the words that an instruction takes.
#pragma once

#include "matmul_instructions.h"
#include "transpose.h"

#define FS_OUTLINE static __attribute__((noinline))

namespace fs::matmul {

// This many lines of a matrix are read side by side, while as many more are prefetched. With 16,
// a product of one row was a tenth slower.
constexpr int kStreamedRows = 8;

// Memory as `lines` lines of words for the instruction D, where each line runs along the depth.
// `at` loads a vector of a line's words from word `i` on, and `rest` loads the tail, padded with
// zeros.
template <class D, class S>
struct DeepLines {
  static constexpr int kCount = kWidth<typename D::Sum> * D::kTerms;
  const S* data;
  i64 stride, lines, elements;

  FS_INLINE i64 words() const { return parts_of(elements, D::kTerms); }
  FS_INLINE bool is_whole(i64 i) const { return i * D::kTerms + kCount <= elements; }
  FS_INLINE const S* address(i64 line, i64 i) const { return data + line * stride + i * D::kTerms; }

  FS_INLINE auto at(i64 line, i64 i) const { return as_words(load<kCount>(address(line, i))); }
  FS_INLINE auto rest(i64 line, i64 i) const {
    return as_words(load_first<kCount>(address(line, i), elements - i * D::kTerms));
  }
  static FS_INLINE auto as_words(V<S, kCount> x) {
    return typename D::Words(cast<typename D::Term, S>(x));
  }
};

// The same where lines run across the depth. Each line of words then interleaves several lines of
// memory.
template <class D, class S>
struct InterleavedLines {
  static constexpr int N = kWidth<typename D::Sum>;
  const S* data;
  i64 stride, lines, elements, depth;

  FS_INLINE i64 words() const { return elements; }
  FS_INLINE bool is_whole(i64 i) const { return i + N <= elements; }
  FS_INLINE const S* address(i64 line, i64 i) const { return data + line * D::kTerms * stride + i; }

  FS_INLINE auto at(i64 line, i64 i) const {
    return interleaved(line, i, [](const S* p) FS_LAMBDA { return load<N>(p); });
  }
  FS_INLINE auto rest(i64 line, i64 i) const {
    return interleaved(line, i, [&](const S* p) { return load_first<N>(p, elements - i); });
  }
  template <class Load>
  FS_INLINE auto interleaved(i64 line, i64 i, Load load_line) const {
    using Term = typename D::Term;
    V<u32, N> words{};
    FS_UNROLL for (int t = 0; t < D::kTerms; ++t) {
      if (t > 0 && line * D::kTerms + t >= depth) break;
      const auto terms = cast<Term, S>(load_line(address(line, i) + t * stride));
      words |= resize<u32>(V<Unsigned<sizeof(Term)>, N>(terms)) << 8 * int(sizeof(Term)) * t;
    }
    return typename D::Words(words);
  }
};

template <class D, class S>
FS_INLINE auto wide_lines(const S* data, i64 stride, i64 depth, i64 elements) {
  if constexpr (D::kTerms == 1) {
    return DeepLines<D, S>{data, stride, depth, elements};
  } else {
    return InterleavedLines<D, S>{data, stride, parts_of(depth, D::kTerms), elements, depth};
  }
}

// The even or the odd 16-byte groups of a, followed by those of b.
template <int kParity, class X>
FS_INLINE X alternate_groups(X a, X b) {
  return shuffle(a, b, [](int i) {
    constexpr int kSide = 16 / sizeof(Element<X>);
    return (i / kSide * 2 + kParity) * kSide + i % kSide;
  });
}

// Transposes the small squares within 16-byte groups, and then the square of groups.
template <class X, int N>
FS_INLINE void transpose_square(X (&rows)[N]) {
  constexpr int kSide = 16 / sizeof(Element<X>), kGroups = N / kSide;
  X next[N];
  FS_UNROLL for (int pass = 0; pass < __builtin_ctz(kSide); ++pass) {
    FS_UNROLL for (int i = 0; i < N; i += 2) {
      int first = i / kSide * kSide + i % kSide / 2;
      next[i] = interleave<0>(rows[first], rows[first + kSide / 2]);
      next[i + 1] = interleave<1>(rows[first], rows[first + kSide / 2]);
    }
    FS_UNROLL for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
  FS_UNROLL for (int pass = 0; pass < __builtin_ctz(kGroups); ++pass) {
    FS_UNROLL for (int i = 0; i < N / 2; ++i) {
      int first = i / kSide * 2 * kSide + i % kSide;
      next[i] = alternate_groups<0>(rows[first], rows[first + kSide]);
      next[i + N / 2] = alternate_groups<1>(rows[first], rows[first + kSide]);
    }
    FS_UNROLL for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
}

// Lines are written `pitch` apart, and are filled up to a whole vector with zeros.
template <class Word, class Lines>
FS_OUTLINE void copy_lines(Word* to, i64 pitch, const Lines from) {
  constexpr int N = kWidth<Word>;
  for (i64 line = 0; line < from.lines; ++line, to += pitch) {
    i64 i = 0;
    for (; from.is_whole(i); i += N) {
      store<N>(to + i, from.at(line, i));
      __builtin_prefetch(from.address(line + kStreamedRows, i), 0, 2);
    }
    if (i < from.words()) store<N>(to + i, from.rest(line, i));
  }
}

// The same, with word i of each line going to line i.
template <class Word, class Lines>
FS_OUTLINE void copy_transposing(Word* to, i64 pitch, const Lines from) {
  constexpr int N = kWidth<Word>;
  for (i64 line = 0; line < from.lines; line += N) {
    for (i64 i = 0; i < from.words(); i += N) {
      V<Word, N> square[N], edge[N];
      const bool is_whole = from.is_whole(i);
      if (__builtin_expect(is_whole && line + N <= from.lines, true)) {
        FS_UNROLL for (int l = 0; l < N; ++l) square[l] = from.at(line + l, i);
      } else {
        for (i64 l = line; l < line + N; ++l)
          edge[l - line] = l >= from.lines ? V<Word, N>{}
                           : is_whole      ? from.at(l, i)
                                           : from.rest(l, i);
        FS_UNROLL for (int l = 0; l < N; ++l) square[l] = edge[l];
      }
      transpose_square(square);
      Word* target = to + i * pitch + line;
      if (__builtin_expect(is_whole, true)) {
        FS_UNROLL for (int l = 0; l < N; ++l, target += pitch) store<N>(target, square[l]);
      } else {
        FS_UNROLL for (int l = 0; l < N; ++l) edge[l] = square[l];
        for (i64 l = 0; l < from.words() - i; ++l) store<N>(target + l * pitch, edge[l]);
      }
    }
  }
}

// Packs `extent` rows of A, or columns of B, each `depth` long. With `is_depth_major`, each becomes
// one line of words. Without it, each line has one word from every row or column.
template <class D, class S>
FS_OUTLINE void pack(typename D::Word* to, i64 pitch, Matrix from, i64 extent, i64 depth,
                     bool is_depth_major) {
  using Term = typename D::Term;
  constexpr i64 N = kWidth<typename D::Word>, T = D::kTerms;
  const S* const data = static_cast<const S*>(from.data);
  const auto copy = [&](auto lines, bool keeps_lines) {
    keeps_lines ? copy_lines(to, pitch, lines) : copy_transposing(to, pitch, lines);
  };
  if (from.depth_stride == 1)
    return copy(DeepLines<D, S>{data, from.stride, extent, depth}, is_depth_major);
  if (from.stride == 1)
    return copy(wide_lines<D>(data, from.depth_stride, depth, extent), !is_depth_major);

  const i64 lines = is_depth_major ? extent : parts_of(depth, T),
            words = is_depth_major ? parts_of(depth, T) : extent;
  for (i64 line = 0; line < lines; ++line)
    __builtin_memset(to + line * pitch, 0, parts_of(words, N) * kVectorBytes);
  for (i64 i = 0; i < extent; ++i) {
    for (i64 k = 0; k < depth; ++k) {
      Term* const word =
          reinterpret_cast<Term*>(to + (is_depth_major ? i * pitch + k / T : k / T * pitch + i));
      store<1>(word + k % T,
               cast<Term, S>(load<1>(data + i * from.stride + k * from.depth_stride)));
    }
  }
}

// A matrix of any element type, with the function that packs it for the instruction D.
template <class D>
struct Operand : Matrix {
  i64 bytes;
  void (*packer)(typename D::Word*, i64, Matrix, i64, i64, bool);

  template <class S>
  static Operand of(const Matrix& matrix) {
    return {matrix, sizeof(S), pack<D, S>};
  }

  Operand from(i64 i, i64 k) const {
    Operand moved = *this;
    moved.data = static_cast<const char*>(data) + (i * stride + k * depth_stride) * bytes;
    return moved;
  }
  void pack_into(typename D::Word* to, i64 pitch, i64 extent, i64 depth,
                 bool is_depth_major) const {
    packer(to, pitch, *this, extent, depth, is_depth_major);
  }
  // Packs up to one panel of columns, in the layout that a register tile reads.
  __attribute__((noinline)) void pack_panel(typename D::Word* to, i64 columns, i64 depth) const {
    constexpr int N = kWidth<typename D::Word>, P = kPanel<typename D::Word>;
    pack_into(to, P, columns, depth, false);
    if constexpr (D::kBias != 0) {
      for (auto* word = to; word < to + parts_of(depth, D::kTerms) * P; word += N)
        store<N>(word, load<N>(word) ^ D::kBias);
    }
  }
};

// Passes a finished tile to the epilogue, or stores it. Its rows are a panel apart.
template <class T>
FS_OUTLINE void finish(const Product& product, const Region& tile, const T* sums) {
  constexpr int N = kWidth<T>;
  if (product.epilogue) return product.epilogue(product.closure, tile, sums, kPanel<T>);
  T* to = static_cast<T*>(product.sums) + tile.row * product.pitch + tile.column;
  for (i64 m = 0; m < tile.rows; ++m, sums += kPanel<T>, to += product.pitch) {
    for (i64 n = 0; n < tile.columns; n += N)
      store<N>(to + n, product.adds ? load<N>(to + n) + load<N>(sums + n) : load<N>(sums + n));
  }
}

}  // namespace fs::matmul
