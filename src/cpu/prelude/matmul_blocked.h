// The general product. A block of B is packed into panels that stay in L2, and the rows of A pass
// over it a tile at a time, straight from memory where they are contiguous.
#pragma once

#include "matmul_copy.h"

namespace fs::matmul {

// Deeper blocks would save little traffic in partial sums. They would also be narrower, so A would
// be read more often.
constexpr i64 kBlockDepthBytes = kVectorBytes == 64 ? 4096 : 3072;
// The limits of a stretch: the part of the result whose partial sums are held at one time. Packing
// a vector takes as long as 20 FMAs, so packing both operands anew for each stretch costs 4%.
constexpr i64 kStretchRows = 22 * kBand, kStretchRowBytes = 4096;

constexpr i64 kShallowPanelBytes = 16 << 10, kCloseRowBytes = 512, kStripBytes = 768;

// The operands' prefetchers. A register tile gives each a turn after every `words` words of the
// depth.
struct Prefetchers {
  Prefetcher operands[2];
  i64 words;
};

// Words of A. Rows are `pitch` bytes apart, and the words of a row `step` bytes.
struct Rows {
  const char* data;
  i64 pitch, step;
};

// Words of B, a panel wide, with `step` words from one step of the depth to the next.
template <class W>
struct Panel {
  const W* data;
  i64 step;
};

// sums (+)= a * b, for one register tile that is `depth` words deep. Rows past `rows` repeat the
// last one, and are not stored. With a bias, each accumulator starts from its row's `start`.
template <int kRows, int kVectors, class D, class T = typename D::Sum, class W = typename D::Word>
FS_OUTLINE void multiply_tile(const Rows& a, i64 rows, const Panel<W>& b, i64 depth, const T* start,
                              T* sums, i64 sums_pitch, bool adds, Prefetchers& ahead) {
  constexpr int N = kWidth<T>, kLine = 64 / sizeof(T);
  V<T, N> tile[kRows][kVectors];
  V<W, N> y[kVectors];
  const char* row[kRows];
  const T* line = sums;
  FS_UNROLL for (int r = 0; r < kRows; ++r, line += sums_pitch) {
    row[r] = r == 0 ? a.data : r < rows ? row[r - 1] + a.pitch : row[r - 1];
    FS_UNROLL for (int v = 0; v < kVectors; ++v) {
      tile[r][v] = D::kBias != 0 ? splat<T, N>(start[r]) : V<T, N>{};
      if (v * N % kLine == 0) __builtin_prefetch(line + v * N);
    }
  }
  // Without this, the compiler saves each row's address for the final stores, which is slower than
  // recomputing it.
  asm("" : "+r"(sums));
  const i64 step = a.step, last = depth * step, panel_bytes = b.step * i64(sizeof(W));
  const char* panel = reinterpret_cast<const char*>(b.data);
  const char* const last_row = row[kRows - 1] + 12 * step;
  i64 k = 0;
  do {
    i64 end = last;
    FS_UNROLL for (Prefetcher& operand : ahead.operands) {
      if (operand.is_done()) continue;
      operand.turn();
      end = lesser(k + ahead.words * step, last);
    }
    do {
      FS_UNROLL for (int v = 0; v < kVectors; ++v) {
        y[v] = load<N>(reinterpret_cast<const W*>(panel) + v * N);
        // The hardware prefetcher keeps up with one cache line per step, but not with four.
        if (kVectorBytes == 64) __builtin_prefetch(panel + v * kVectorBytes + 8 * panel_bytes);
      }
      FS_UNROLL for (int r = 0; r < kRows; ++r) {
        auto x = splat<W, N>(load<1>(reinterpret_cast<const W*>(row[r] + k)));
        FS_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = D::dot(x, y[v], tile[r][v]);
      }
      __builtin_prefetch(last_row + k);
      panel += panel_bytes;
    } while ((k += step) != end);
  } while (k != last);
  FS_UNROLL for (int r = 0; r < kRows; ++r, sums += sums_pitch) {
    if (r == rows) break;
    if (adds) {
      FS_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] += load<N>(sums + v * N);
    }
    FS_UNROLL for (int v = 0; v < kVectors; ++v) store<N>(sums + v * N, tile[r][v]);
  }
}

// Picks a smaller register tile for the edges.
template <class D>
FS_INLINE auto tile_for(i64 rows, i64 columns) {
  constexpr int N = kWidth<typename D::Sum>;
  if (columns <= N) return multiply_tile<kTileRows, 1, D>;
  if constexpr (kTileVectors == 4) {
    if (columns <= 2 * N) return multiply_tile<kTileRows, 2, D>;
    if (columns <= 3 * N) return multiply_tile<kTileRows, 3, D>;
  }
  if (rows <= 2) return multiply_tile<2, kTileVectors, D>;
  if (rows <= 4) return multiply_tile<4, kTileVectors, D>;
  return multiply_tile<kTileRows, kTileVectors, D>;
}

// A and B are the element types, and D is the instruction.
template <class D, class A, class B>
class BlockedProduct {
  using T = typename D::Sum;
  using W = typename D::Word;
  static constexpr i64 N = kWidth<T>, P = kPanel<T>, kTerms = D::kTerms;

  struct Scratch {
    W b[kBlockBytes / sizeof(W)];
    T transposed_sums[P * P];
    T starts[kBand];
    T sums[kStretchRows * kStretchRowBytes / sizeof(T)];
    // This is last, so that a product that does not pack A touches few huge pages.
    W a[kStretchRows * (kBlockDepthBytes / sizeof(W) + N)];
  };
  static_assert(sizeof(Scratch) <= kRoutineScratchBytes);

  // One band of A times one block of B. A step is delayed until the next one is known, so that it
  // can prefetch for that one.
  struct Step {
    Region band;
    i64 k, depth;
    bool packs_a, packs_b;  // whether it is the first step to use that operand
    W* packed_a;
    T* sums;  // a panel at a time
  };

 public:
  BlockedProduct(const Product& product, char* scratch)
      : product_(product),
        scratch_(*reinterpret_cast<Scratch*>(scratch)),
        has_copy_(PackedMatrix<D>::serves(product)),
        transposed_(kSame<A, B> && !has_copy_ && transposing_pays(product)),
        a_(Operand<D>::template of<A>(transposed_ ? product.b : product.a)),
        b_(Operand<D>::template of<B>(transposed_ ? product.a : product.b)),
        copy_(product.copy, b_),
        is_deep_(a_.stride != 1 || a_.depth_stride == 1 || D::kBias != 0),
        packs_a_(sizeof(A) != sizeof(typename D::Term) || product.depth % kTerms != 0 ||
                 (is_deep_ ? a_.depth_stride != 1 : kTerms > 1 || !a_.is_cached)),
        packs_b_(!kSame<B, W> || transposed_ || b_.stride != 1 || !b_.is_cached),
        words_(block_words(product)) {}

  void run() {
    constexpr i64 kWidest = kStretchRowBytes / sizeof(T);
    const i64 all_rows = transposed_ ? product_.columns : product_.rows;
    const i64 all_columns = transposed_ ? product_.rows : product_.columns;
    i64 block_limit = lesser(kBlockBytes / sizeof(W) / words_, kWidest);
    // A single band uses each panel only once. So a block is one panel, and the next is prefetched
    // meanwhile.
    if (product_.copy.is_complete() && all_rows <= kBand) block_limit = P;
    // A stretch of several blocks helps only by reusing the packed A.
    i64 columns = even_part(all_columns, packs_a_ ? kWidest : block_limit, P);
    i64 rows = even_part(all_rows, kStretchRows, kBand);
    block_columns_ = even_part(columns, block_limit, P);
    for (i64 m = 0; m < all_rows; m += rows) {
      for (i64 n = 0; n < all_columns; n += columns)
        plan_stretch({m, n, lesser(rows, all_rows - m), lesser(columns, all_columns - n)});
    }
    run_step(pending_, {});
  }

 private:
  // The depth of a block, in words. Each result is summed within blocks, and then over the blocks.
  static i64 block_words(const Product& product) {
    i64 limit = kBlockDepthBytes / sizeof(W);
    // With few rows, reading B is most of the work. A shallow, wide block reads it in long runs.
    if (product.b.stride == 1 && !product.b.is_cached) limit = lesser(limit, 64 + product.all_rows);
    return even_part(parts_of(product.depth, kTerms), limit, N);
  }

  // Where both operands are contiguous along the depth, as in a linear layer, only the one on the
  // right is transposed. It pays to compute the transposed product if that saves more packing than
  // it spends on transposing the results.
  static bool transposing_pays(const Product& product) {
    if (product.b.depth_stride != 1 || product.b.stride == 1) return false;
    return (product.columns - product.rows) * (product.depth / kTerms) >
           product.rows * product.columns;
  }

  void plan_stretch(const Region& stretch) {
    const i64 padded_rows = parts_of(stretch.rows, kBand) * kBand, depth = words_ * kTerms;
    // The last band prefetches the next block and so should be full. Make the first band the short
    // one.
    const i64 lead = has_copy_ ? padded_rows - stretch.rows : 0;
    for (i64 k = 0; k < product_.depth; k += depth) {
      for (i64 n = 0; n < stretch.columns; n += block_columns_) {
        i64 columns = lesser(block_columns_, stretch.columns - n);
        for (i64 m = 0; m < padded_rows; m += kBand) {
          const i64 top = m > 0 ? m - lead : 0, rows = lesser(m + kBand - lead, stretch.rows) - top;
          // A packed A or partial sums that no later step needs reuse one address, so that they
          // stay in the cache.
          i64 a_row = stretch.columns > block_columns_ ? m : 0;
          i64 sums = product_.depth > depth ? n * padded_rows + m * parts_of(columns, P) * P : 0;
          Step next{{stretch.row + top, stretch.column + n, rows, columns},
                    k,
                    lesser(depth, product_.depth - k),
                    packs_a_ && n == 0,
                    packs_b_ && m == 0,
                    scratch_.a + a_row * pitch(),
                    scratch_.sums + sums};
          if (pending_.depth > 0) run_step(pending_, next);
          pending_ = next;
        }
      }
    }
  }

  // Packs in the order of B's memory: a few lines across all panels if its rows are contiguous, and
  // otherwise a panel at a time.
  void pack_block(const Operand<D>& b, i64 depth, i64 columns) {
    const i64 terms = b.stride == 1 ? kStreamedRows * kTerms : depth;
    const i64 words = parts_of(depth, kTerms);
    for (i64 k = 0; k < depth; k += terms) {
      for (i64 n = 0; n < columns; n += P) {
        b.from(n, k).pack_panel(scratch_.b + n * words + k / kTerms * P, lesser(P, columns - n),
                                lesser(terms, depth - k));
      }
    }
  }

  // Each row's accumulators start at minus the amount that B's bias adds to them.
  void find_starts(const char* a, i64 pitch, i64 rows, i64 words) {
    for (i64 m = 0; m < rows; ++m, a += pitch) {
      const W* const row = reinterpret_cast<const W*>(a);
      const auto bias = splat<W, N>(D::kBias);
      V<T, N> excess{};
      for (i64 k = 0; k < words; k += N) {
        const auto x = k + N <= words ? load<N>(row + k) : load_first<N>(row + k, words - k);
        excess += D::dot(x, bias, V<T, N>{});
      }
      scratch_.starts[m] = -reduce_add(excess);
    }
  }

  // The pitch of the packed A. It is padded, since rows a power of two apart would compete for one
  // cache set.
  i64 pitch() const { return words_ + N; }

  Rows rows_of(const Step& step) const {
    constexpr i64 kWord = sizeof(W);
    if (!packs_a_) {
      return {static_cast<const char*>(a_.from(step.band.row, step.k).data), a_.stride * a_.bytes,
              a_.depth_stride * kWord};
    }
    const auto* data = reinterpret_cast<const char*>(step.packed_a);
    return is_deep_ ? Rows{data, pitch() * kWord, kWord} : Rows{data, kWord, kBand * kWord};
  }

  __attribute__((noinline)) void run_step(const Step& step, const Step& next) {
    const Region& band = step.band;
    const i64 k = step.k, depth = step.depth;
    T* const sums = step.sums;
    if (step.packs_b) {
      if (!has_copy_) pack_block(b_.from(band.column, k), depth, band.columns);
      block_ = has_copy_ ? copy_.block(band.column, k, band.columns, depth) : scratch_.b;
    }
    if (step.packs_a) {
      const Operand<D> rows = a_.from(band.row, k);
      rows.pack_into(step.packed_a, is_deep_ ? pitch() : kBand, band.rows, depth, is_deep_);
    }

    const i64 words = parts_of(depth, kTerms);
    // Each prefetch turn interrupts the register tile, but too many prefetches in one turn would
    // stall it.
    const i64 panels = parts_of(band.columns, P);
    Prefetchers ahead{.words = next.packs_b ? 16 : lesser(8 * panels + 8, 64)};
    const i64 turns = parts_of(band.rows, kTileRows) * panels * parts_of(words, ahead.words);
    // Rows that are read in place and follow each other closely are left to the hardware
    // prefetcher.
    if (next.packs_a || (!packs_a_ && next.depth > 0 && a_.stride * a_.bytes > kCloseRowBytes)) {
      ahead.operands[0] = {a_.from(next.band.row, next.k), next.band.rows, next.depth, turns};
    }
    if (next.packs_b) {
      const Region& to = next.band;
      ahead.operands[1] =
          has_copy_ ? copy_.prefetcher(to.column, next.k, to.columns, next.depth, turns)
                    : Prefetcher(b_.from(to.column, next.k), to.columns, next.depth, turns);
    }

    const Rows a = rows_of(step);
    const i64 panel_pitch = !packs_b_ ? P : has_copy_ ? copy_.panel_pitch() : words * P;
    const Panel<W> b =
        packs_b_ ? Panel<W>{block_, P}
                 : Panel<W>{static_cast<const W*>(b_.from(band.column, k).data), b_.depth_stride};
    const i64 run = kSame<A, f32> ? even_part(words, kLongestRun, 1) : words;
    if constexpr (D::kBias != 0) find_starts(a.data, a.pitch, band.rows, words);
    bool is_last = k + depth == product_.depth, is_kept = transposed_ || depth < product_.depth;
    const bool is_direct = !is_kept && !product_.epilogue;
    const auto multiply = [&](i64 m, i64 n, T* to, i64 pitch) FS_LAMBDA {
      const i64 rows = lesser(kTileRows, band.rows - m);
      for (i64 done = 0; done < words; done += run) {
        tile_for<D>(rows, band.columns - n)(
            {a.data + m * a.pitch + done * a.step, a.pitch, a.step}, rows,
            {b.data + n / P * panel_pitch + done * b.step, b.step}, lesser(run, words - done),
            scratch_.starts + m, to, pitch, done > 0 || (is_direct ? product_.adds : k > 0), ahead);
      }
    };
    const auto region = [&](i64 m, i64 n, i64 columns) FS_LAMBDA {
      return Region{band.row + m, band.column + n, lesser(kTileRows, band.rows - m),
                    lesser(columns, band.columns - n)};
    };
    if (is_direct) {
      // A shallow panel stays in L1 while the whole band passes over it.
      const i64 height = words * P * i64(sizeof(W)) <= kShallowPanelBytes ? band.rows : kTileRows;
      const i64 pitch = product_.pitch;
      T* const corner = static_cast<T*>(product_.sums) + band.row * pitch + band.column;
      for (i64 top = 0; top < band.rows; top += height) {
        for (i64 n = 0; n < band.columns; n += P) {
          for (i64 m = top; m < top + height; m += kTileRows)
            multiply(m, n, corner + m * pitch + n, pitch);
        }
      }
    } else if (is_kept) {
      for (i64 m = 0; m < band.rows; m += kTileRows) {
        for (i64 n = 0; n < band.columns; n += P) {
          multiply(m, n, sums + n * kBand + m * P, P);
          if (is_last && !transposed_) finish(product_, region(m, n, P), sums + n * kBand + m * P);
        }
      }
    } else {
      // The epilogue takes a strip of tiles, since a call per tile could take longer than computing
      // the tile.
      const i64 width = even_part(band.columns, kStripBytes / sizeof(T), P);
      for (i64 m = 0; m < band.rows; m += kTileRows) {
        for (i64 left = 0; left < band.columns; left += width) {
          const Region strip = region(m, left, width);
          for (i64 n = 0; n < strip.columns; n += P) multiply(m, left + n, sums + n, width);
          product_.epilogue(product_.closure, strip, sums, width);
        }
      }
    }
    if (is_last && transposed_) finish_transposed(band, sums);
  }

  void finish_transposed(const Region& band, const T* sums) {
    for (i64 n = 0; n < band.columns; n += P) {
      for (i64 m = 0; m < band.rows; m += P) {
        Region part = {band.column + n, band.row + m, lesser(P, band.columns - n),
                       lesser(P, band.rows - m)};
        copy_transposing(scratch_.transposed_sums, P,
                         DeepLines<Fma<T>, T>{sums + n * kBand + m * P, P, part.columns,
                                              parts_of(part.rows, N) * N});
        finish(product_, part, scratch_.transposed_sums);
      }
    }
  }

  const Product& product_;
  Scratch& scratch_;
  const bool has_copy_;
  const bool
      transposed_;  // The operands and regions below are then those of the transposed product.
  const Operand<D> a_, b_;
  const PackedMatrix<D> copy_;
  // Whether the register tile reads A with each row's words contiguous, or else with the rows
  // interleaved.
  const bool is_deep_;
  const bool packs_a_, packs_b_;
  const i64 words_;
  i64 block_columns_ = 0;
  const W* block_ = nullptr;  // of B, packed
  Step pending_{};
};

}  // namespace fs::matmul
