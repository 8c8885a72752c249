// The general product. A block of B is packed into panels that stay in the second-level cache,
// and the rows of A pass over it a tile at a time, straight from memory where they are contiguous.
#pragma once

#include "matmul_lookahead.h"

namespace fs::matmul {

// Three eighths of the second-level cache that usually comes with these vectors: 1 MB or 512 KB.
constexpr i64 kBlockBytes = (kVectorBytes == 64 ? 384 : 192) << 10;
// Deeper blocks save little more traffic in partial sums, and are narrower, so A is read oftener.
constexpr i64 kBlockDepthBytes = 3072;
// The limits of a stretch: the part of the result whose partial sums are held at one time. Packing
// a vector takes as long as 20 FMAs, so packing both operands anew for each stretch costs 4%.
constexpr i64 kStretchRows = 22 * kBand, kStretchRowBytes = 4096;

// A register tile takes this many steps along the depth between two turns of a Lookahead.
constexpr i64 kTurnDepth = 16;

// sums (+)= a * panel, for one register tile. Rows past `rows` repeat the last one.
template <int kRows, int kVectors, class T>
FS_OUTLINE void multiply_tile(const T* a, i64 pitch, i64 rows, const T* panel, i64 depth, T* sums,
                              bool adds, Lookahead (&ahead)[2]) {
  constexpr int N = kWidth<T>, kLine = 64 / sizeof(T);
  constexpr int kAhead = 8 * kPanel<T>;  // Far enough to hide the second-level cache's latency.
  V<T, N> tile[kRows][kVectors], b[kVectors];
  const T* row[kRows];
  FS_UNROLL for (int r = 0; r < kRows; ++r) {
    row[r] = a + lesser(r, rows - 1) * pitch;
    FS_UNROLL for (int v = 0; v < kVectors; ++v) {
      tile[r][v] = V<T, N>{};
      __builtin_prefetch(sums + r * kPanel<T> + v * N);
    }
  }
  i64 k = 0;
  do {
    i64 end = depth;
    for (Lookahead& operand : ahead) {
      if (operand.is_done()) continue;
      operand.turn();
      end = lesser(k + kTurnDepth, depth);
    }
    do {
      FS_UNROLL for (int v = 0; v < kVectors; ++v) {
        b[v] = load<N>(panel + v * N);
        if (v * N % kLine == 0) __builtin_prefetch(panel + v * N + kAhead);
      }
      FS_UNROLL for (int r = 0; r < kRows; ++r) {
        auto x = splat<T, N>(row[r][k]);
        FS_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] = multiply_add(x, b[v], tile[r][v]);
      }
      panel += kPanel<T>;
    } while (++k != end);
  } while (k != depth);
  if (adds) {
    FS_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      int r = i / kVectors, v = i % kVectors;
      tile[r][v] += load<N>(sums + r * kPanel<T> + v * N);
    }
  }
  FS_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
    int r = i / kVectors, v = i % kVectors;
    store<N>(sums + r * kPanel<T> + v * N, tile[r][v]);
  }
}

// A smaller tile serves at the edges.
template <class T>
FS_INLINE auto tile_for(i64 rows, i64 columns) {
  if (columns <= kWidth<T>) return multiply_tile<kTileRows, 1, T>;
  if constexpr (kTileVectors == 4) {
    if (columns <= 2 * kWidth<T>) return multiply_tile<kTileRows, 2, T>;
    if (columns <= 3 * kWidth<T>) return multiply_tile<kTileRows, 3, T>;
  }
  if (rows <= 2) return multiply_tile<2, kTileVectors, T>;
  return multiply_tile<kTileRows, kTileVectors, T>;
}

// An element's sum is taken in order within blocks of this depth, and then over the blocks. The
// depth follows from the whole product alone, so the result does not depend on how work is shared.
template <class S>
static i64 block_depth(const Product<S>& product) {
  i64 limit = kBlockDepthBytes / sizeof(Sum<S>);
  // With few rows, reading B is most of the work. A shallow, wide block reads it in long runs.
  if (product.b.column_stride == 1) limit = lesser(limit, 64 + product.rows);
  return even_part(product.depth, limit, kWidth<Sum<S>>);
}

template <class S>
class BlockedProduct {
  using T = Sum<S>;
  static constexpr i64 N = kWidth<T>, P = kPanel<T>;

  struct Scratch {
    T b[kBlockBytes / sizeof(T)];
    T transposed_sums[P * P];
    T a[kStretchRows * (kBlockDepthBytes / sizeof(T) + N)];
    T sums[kStretchRows * kStretchRowBytes / sizeof(T)];
  };
  static_assert(sizeof(Scratch) <= kMatmulScratchBytes);

  // One band of A times one block of B. A step runs once the next is known, and prefetches for it.
  struct Step {
    Region band;
    i64 k, depth;
    bool packs_a, packs_b;  // whether it is the first to use them
    T* packed_a;
    T* sums;  // a panel at a time
  };

 public:
  BlockedProduct(const Product<S>& product, const Region& region, char* scratch)
      : product_(product),
        scratch_(*reinterpret_cast<Scratch*>(scratch)),
        flipped_(flipping_pays(product, region)),
        a_(flipped_ ? product.b.transposed() : product.a),
        b_(flipped_ ? product.a.transposed() : product.b),
        region_(flipped_ ? region.transposed() : region),
        packs_a_(!kSame<S, T> || a_.column_stride != 1),
        depth_(block_depth(product)) {}

  void run() {
    constexpr i64 kWidest = kStretchRowBytes / sizeof(T);
    i64 block_limit = lesser(kBlockBytes / sizeof(T) / depth_, kWidest);
    // A stretch of several blocks only serves to use the packed A again.
    i64 columns = even_part(region_.columns, packs_a_ ? kWidest : block_limit, P);
    i64 rows = even_part(region_.rows, kStretchRows, kBand);
    block_columns_ = even_part(columns, block_limit, P);
    for (i64 m = 0; m < region_.rows; m += rows) {
      for (i64 n = 0; n < region_.columns; n += columns) {
        plan_stretch({region_.row + m, region_.column + n, lesser(rows, region_.rows - m),
                      lesser(columns, region_.columns - n)});
      }
    }
    run_step(pending_, {});
  }

 private:
  // Where both operands are contiguous along the depth, as in a linear layer, only the one on the
  // right is packed. It pays to compute the transposed product if that saves more packing than it
  // spends on transposing the sums.
  static bool flipping_pays(const Product<S>& product, const Region& region) {
    if (product.b.row_stride != 1 || product.b.column_stride == 1) return false;
    return (region.columns - region.rows) * product.depth > region.rows * region.columns;
  }

  void plan_stretch(const Region& stretch) {
    const i64 padded_rows = parts_of(stretch.rows, kBand) * kBand;
    for (i64 k = 0; k < product_.depth; k += depth_) {
      for (i64 n = 0; n < stretch.columns; n += block_columns_) {
        i64 columns = lesser(block_columns_, stretch.columns - n);
        for (i64 m = 0; m < stretch.rows; m += kBand) {
          // What nothing will come back to takes the same place each time, to stay in the cache.
          i64 a_row = stretch.columns > block_columns_ ? m : 0;
          i64 sums = product_.depth > depth_ ? n * padded_rows + m * parts_of(columns, P) * P : 0;
          Step next{{stretch.row + m, stretch.column + n, lesser(kBand, stretch.rows - m), columns},
                    k,
                    lesser(depth_, product_.depth - k),
                    packs_a_ && n == 0,
                    m == 0,
                    scratch_.a + a_row * pitch(),
                    scratch_.sums + sums};
          if (pending_.depth > 0) run_step(pending_, next);
          pending_ = next;
        }
      }
    }
  }

  // In the order of B's memory: a few rows across all the panels, or else a panel at a time.
  void pack_block(const Matrix<S>& b, i64 depth, i64 columns) {
    i64 rows = b.column_stride == 1 ? kStreamedRows : depth;
    for (i64 k = 0; k < depth; k += rows) {
      for (i64 n = 0; n < columns; n += P) {
        pack(scratch_.b + n * depth + k * P, P, b.from(k, n), lesser(rows, depth - k),
             lesser(P, columns - n));
      }
    }
  }

  // Of the packed A. Rows a power of two apart would compete for one cache set.
  i64 pitch() const { return depth_ + N; }

  Matrix<T> rows_of_a(const Step& step) const {
    if (packs_a_) return {step.packed_a, pitch(), 1};
    return {reinterpret_cast<const T*>(a_.at(step.band.row, step.k)), a_.row_stride, 1};
  }

  __attribute__((noinline)) void run_step(const Step& step, const Step& next) {
    const auto& [band, k, depth, packs_a, packs_b, packed_a, sums] = step;
    if (packs_b) pack_block(b_.from(k, band.column), depth, band.columns);
    if (packs_a) pack(packed_a, pitch(), a_.from(band.row, k), band.rows, depth);

    i64 turns =
        parts_of(band.rows, kTileRows) * parts_of(band.columns, P) * parts_of(depth, kTurnDepth);
    Lookahead ahead[2];
    // An A that is read in place is left to the hardware, unless it is the large operand.
    if (next.packs_a || (flipped_ && !packs_a_)) {
      ahead[0] = {a_.from(next.band.row, next.k), next.band.rows, next.depth, turns};
    }
    if (next.packs_b) {
      ahead[1] = {b_.from(next.k, next.band.column), next.depth, next.band.columns, turns};
    }

    const Matrix<T> a = rows_of_a(step);
    bool is_last = k + depth == product_.depth, is_kept = flipped_ || depth < product_.depth;
    for (i64 m = 0; m < band.rows; m += kTileRows) {
      for (i64 n = 0; n < band.columns; n += P) {
        Region tile{band.row + m, band.column + n, lesser(kTileRows, band.rows - m),
                    lesser(P, band.columns - n)};
        T* tile_sums = is_kept ? sums + n * kBand + m * P : sums;
        tile_for<T>(tile.rows, tile.columns)(a.at(m, 0), a.row_stride, tile.rows,
                                             scratch_.b + n * depth, depth, tile_sums, k > 0,
                                             ahead);
        if (is_last && !flipped_) product_.finish(tile, tile_sums);
      }
    }
    if (is_last && flipped_) finish_flipped(band, sums);
  }

  void finish_flipped(const Region& band, const T* sums) {
    for (i64 n = 0; n < band.columns; n += P) {
      for (i64 m = 0; m < band.rows; m += P) {
        Region part = {band.column + n, band.row + m, lesser(P, band.columns - n),
                       lesser(P, band.rows - m)};
        copy_transposing(scratch_.transposed_sums, P, sums + n * kBand + m * P, P,
                         parts_of(part.rows, N) * N, part.columns);
        product_.finish(part, scratch_.transposed_sums);
      }
    }
  }

  const Product<S>& product_;
  Scratch& scratch_;
  const bool flipped_;  // The operands and regions below are then those of the transposed product.
  const Matrix<S> a_, b_;
  const Region region_;
  const bool packs_a_;
  const i64 depth_;
  i64 block_columns_ = 0;
  Step pending_{};
};

}  // namespace fs::matmul
