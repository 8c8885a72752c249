// Products with few rows, as in decoding. Their time goes into reading B, so B is read once, in
// the order of its memory, and is never packed.
#pragma once

#include "matmul_pack.h"

namespace fs::matmul {

constexpr i64 kFewRows = 15;

// Stores the sum of the lanes of each of `x`, in whole vectors.
template <int kCount, class X>
FS_INLINE void add_lanes(X (&x)[kCount], Element<X>* totals) {
  constexpr int N = sizeof(X) / sizeof(Element<X>);
  FS_UNROLL for (int pass = 0; pass < __builtin_ctz(N); ++pass) {
    const int count = kCount >> pass;
    FS_UNROLL for (int i = 0; i < kCount / 2; ++i) {
      if (i > 0 && 2 * i >= count) continue;
      const X a = x[2 * i], b = x[2 * i + (count > 1)];
      x[i] = shuffle(a, b, [](int l) { return 2 * l; }) +
             shuffle(a, b, [](int l) { return 2 * l + 1; });
    }
  }
  FS_UNROLL for (int i = 0; i * N < kCount; ++i) store<N>(totals + i * N, x[i]);
}

// A and B are the element types, and D is the instruction.
template <class D, class A, class B>
class StreamedProduct {
  using T = typename D::Sum;
  using W = typename D::Word;
  static constexpr i64 N = kWidth<T>, P = kPanel<T>, kTerms = D::kTerms;
  static constexpr i64 kWords = 16384, kColumns = 4096;  // Longer runs stream no faster.

  struct Scratch {
    W a[kFewRows * kWords];
    T sums[(kFewRows + 1) * kColumns];
  };
  static_assert(sizeof(Scratch) <= kRoutineScratchBytes);

 public:
  // Each dot product ends in a horizontal sum, which pays only if the depth is at least one vector
  // for each row.
  static bool suits_columns(const Product& product) {
    return product.b.depth_stride == 1 && product.all_rows <= kFewRows &&
           product.depth >= product.all_rows * N;
  }
  static bool suits_rows(const Product& product) {
    return product.b.stride == 1 && product.all_rows <= 12;
  }

  StreamedProduct(const Product& product, char* scratch)
      : product_(product),
        scratch_(*reinterpret_cast<Scratch*>(scratch)),
        pitch_(even_part(parts_of(product.depth, kTerms), kWords, N)) {}

  // For a B whose columns are contiguous: each sum is a dot product, with lanes along the depth.
  void run_by_columns() { run(&StreamedProduct::stream_columns); }
  // For a B whose rows are contiguous: each is scaled and added to the accumulators.
  void run_by_rows() { run(&StreamedProduct::stream_rows); }

 private:
  FS_INLINE void run(void (StreamedProduct::*stream)(i64, i64)) {
    const i64 most = even_part(product_.columns, kColumns, P);
    for (i64 n = 0; n < product_.columns; n += most)
      (this->*stream)(n, lesser(most, product_.columns - n));
  }

  // Returns how much of the depth, from `k` on, it has packed.
  i64 pack_rows(i64 k) {
    const i64 depth = lesser(pitch_ * kTerms, product_.depth - k);
    const auto a = Operand<D>::template of<A>(product_.a);
    a.from(0, k).pack_into(scratch_.a, pitch_, product_.rows, depth, true);
    return depth;
  }

  // How many lines ahead to prefetch, for lines of B that are `stride` apart. Shorter lines need
  // more.
  static i64 lines_at_once(i64 stride, i64 fewest) {
    constexpr i64 kBytes = 16384;
    i64 lines = fewest;
    while (lines < 64 && 2 * lines * stride * i64(sizeof(B)) <= kBytes) lines *= 2;
    return lines;
  }

  const B* b_at(i64 column, i64 k) const {
    return static_cast<const B*>(product_.b.data) + column * product_.b.stride +
           k * product_.b.depth_stride;
  }

  // sums (+)= a * b for some packed rows of A and a panel of B, whose columns are read kSide side
  // by side. Rows and columns past the end repeat the last one.
  template <int kRows, int kSide>
  FS_OUTLINE void dot_panel(const W* a, i64 pitch, i64 rows, const DeepLines<D, B>& panel, T* sums,
                            bool adds) {
    const DeepLines<D, B> b = panel;
    const i64 ahead = lines_at_once(b.stride, kSide);
    for (i64 first = 0; first < b.lines; first += kSide) {
      DeepLines<D, B> column[kSide];
      FS_UNROLL for (int c = 0; c < kSide; ++c)
          column[c] = {b.address(lesser(first + c, b.lines - 1), 0), b.stride, 1, b.elements};
      for (i64 m = 0; m < rows; m += kRows) {
        V<T, N> tile[kRows * kSide];
        FS_UNROLL for (int i = 0; i < kRows * kSide; ++i) tile[i] = V<T, N>{};
        for (i64 k = 0; k < b.words(); k += N) {
          V<W, N> x[kSide];
          if (__builtin_expect(b.is_whole(k), true)) {
            FS_UNROLL for (int c = 0; c < kSide; ++c) {
              x[c] = column[c].at(0, k);
              __builtin_prefetch(column[c].address(ahead, k), 0, 2);
            }
          } else {
            FS_UNROLL for (int c = 0; c < kSide; ++c) x[c] = column[c].rest(0, k);
          }
          FS_UNROLL for (int r = 0; r < kRows; ++r) {
            const auto y = load<N>(a + lesser(m + r, rows - 1) * pitch + k);
            FS_UNROLL for (int c = 0; c < kSide; ++c) tile[r * kSide + c] =
                D::dot(y, x[c], tile[r * kSide + c]);
          }
        }
        T totals[kRows * kSide + N];
        add_lanes(tile, totals);
        FS_UNROLL for (int r = 0; r < kRows; ++r) {
          T* const target = sums + (m + r) * P + first;
          const auto total = load<kSide>(totals + r * kSide);
          store<kSide>(target, adds ? load<kSide>(target) + total : total);
        }
      }
    }
  }

  void stream_columns(i64 first, i64 columns) {
    constexpr int kRows = kVectorBytes == 64 ? 4 : 2;
    // A single row leaves registers for more columns, and reading more streams at once raises
    // memory bandwidth.
    constexpr int kAlone = P < kStreamedRows ? P : kStreamedRows;
    const i64 rows = product_.rows;
    const auto multiply = rows == 1 ? dot_panel<1, kAlone> : dot_panel<kRows, 4>;
    for (i64 k = 0, depth = 0; k < product_.depth; k += depth) {
      depth = pack_rows(k);
      for (i64 n = 0; n < columns; n += P) {
        Region panel{0, first + n, rows, lesser(P, columns - n)};
        T* sums = scratch_.sums + n * parts_of(rows, kRows) * kRows;
        multiply(scratch_.a, pitch_, rows,
                 {b_at(panel.column, k), product_.b.stride, panel.columns, depth}, sums, k > 0);
        if (k + depth == product_.depth) finish(product_, panel, sums);
      }
    }
  }

  // sums += a * b for the packed rows of A, kRows at a time, and some lines of B.
  template <int kRows, int kVectors, class Lines>
  FS_OUTLINE void add_scaled_rows(const W* a, i64 pitch, i64 rows, const Lines& lines, T* sums) {
    const Lines b = lines;
    for (i64 n = 0; n < b.words(); n += kVectors * N) {
      const bool is_whole = b.is_whole(n + (kVectors - 1) * N);
      for (i64 m = 0; m < rows; m += kRows) {
        V<T, N> tile[kRows][kVectors];
        const W* row[kRows];
        FS_UNROLL for (int r = 0; r < kRows; ++r) {
          row[r] = a + lesser(m + r, rows - 1) * pitch;
          FS_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = V<T, N>{};
        }
        for (i64 k = 0; k < b.lines; ++k) {
          V<W, N> x[kVectors], edge[kVectors];
          if (__builtin_expect(is_whole, true)) {
            FS_UNROLL for (int v = 0; v < kVectors; ++v) {
              x[v] = b.at(k, n + v * N);
              if (v * N * sizeof(B) % 64 == 0)
                __builtin_prefetch(b.address(k + b.lines, n + v * N), 0, 2);
            }
          } else {
            for (i64 v = 0, i = n; v < kVectors; ++v, i += N)
              edge[v] = b.is_whole(i) ? b.at(k, i) : i < b.words() ? b.rest(k, i) : V<W, N>{};
            FS_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = edge[v];
          }
          FS_UNROLL for (int r = 0; r < kRows; ++r) {
            const auto y = splat<W, N>(row[r][k]);
            FS_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = D::dot(y, x[v], tile[r][v]);
          }
        }
        T* target = sums + (n & -P) * rows + m * P + (n & (P - 1));
        FS_UNROLL for (int r = 0; r < kRows; ++r, target += P) {
          if (m + r == rows) break;
          FS_UNROLL for (int v = 0; v < kVectors; ++v)
              store<N>(target + v * N, load<N>(target + v * N) + tile[r][v]);
        }
      }
    }
  }

  // The accumulators are laid out panel by panel, each with all of its rows.
  void stream_rows(i64 first, i64 columns) {
    const i64 rows = product_.rows, stride = product_.b.depth_stride;
    const i64 terms = lines_at_once(stride, kStreamedRows);
    __builtin_memset(scratch_.sums, 0, sizeof(T) * rows * parts_of(columns, P) * P);
    for (i64 start = 0, depth = 0; start < product_.depth; start += depth) {
      depth = pack_rows(start);
      for (i64 k = 0; k < depth; k += terms) {
        auto b = wide_lines<D>(b_at(first, start + k), stride, lesser(terms, depth - k), columns);
        using Lines = decltype(b);
        const auto add = rows == 1   ? add_scaled_rows<1, kTileVectors, Lines>
                         : rows <= 4 ? add_scaled_rows<4, kTileVectors, Lines>
                                     : add_scaled_rows<8, kTileVectors / 2, Lines>;
        add(scratch_.a + k / kTerms, pitch_, rows, b, scratch_.sums);
      }
    }
    for (i64 n = 0; n < columns; n += P)
      finish(product_, {0, first + n, rows, lesser(P, columns - n)}, scratch_.sums + n * rows);
  }

  const Product& product_;
  Scratch& scratch_;
  const i64 pitch_;  // of the packed A, in words
};

}  // namespace fs::matmul
