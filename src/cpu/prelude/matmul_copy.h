// Fills and reads a packed copy of all of a B.
#pragma once

#include "matmul_prefetch.h"

namespace fs::matmul {

// The copy has one panel after another, each of the whole depth. After them comes a flag for each
// chunk of a panel, which says whether that has been packed.
template <class D>
class PackedMatrix {
  using W = typename D::Word;
  static constexpr i64 P = kPanel<W>;

 public:
  // The product must start at a panel and at a word. It may end inside a word only where the matrix
  // does, since the terms after its last must be zeros.
  static bool serves(const Product& product) {
    const PackedCopy& copy = product.copy;
    const i64 end = copy.first_term + product.depth;
    return copy.columns > 0 && copy.first_column % P == 0 && copy.first_term % D::kTerms == 0 &&
           (end % D::kTerms == 0 || end == copy.depth);
  }

  // Columns and terms count from the start of the product's own `b`.
  PackedMatrix(const PackedCopy& copy, const Operand<D>& b)
      : copy_(copy), whole_(b.from(-copy.first_column, -copy.first_term)) {}

  i64 panel_pitch() const { return panel_depth(copy_.depth) / D::kTerms * P; }

  // Packs whatever of this block has not been packed yet.
  const W* block(i64 column, i64 k, i64 columns, i64 depth) const {
    column += copy_.first_column;
    k += copy_.first_term;
    if (copy_.is_complete()) return at(column, k);
    if (*copy_.source != whole_.data) __builtin_memset(flags(0), 0, panels() * chunks());
    *copy_.source = whole_.data;
    for (i64 n = column; n < column + columns; n += P) {
      bool* const is_packed = flags(n);
      for (i64 chunk = k / kChunk; chunk * kChunk < k + depth; ++chunk) {
        if (is_packed[chunk]) continue;
        is_packed[chunk] = true;
        const i64 first = chunk * kChunk;
        whole_.from(n, first).pack_panel(at(n, first), lesser(P, copy_.columns - n),
                                         lesser(kChunk, copy_.depth - first));
      }
    }
    return at(column, k);
  }

  // Prefetches the block's packed panels, or their source if they are not packed yet.
  Prefetcher prefetcher(i64 column, i64 k, i64 columns, i64 depth, i64 turns) const {
    column += copy_.first_column;
    k += copy_.first_term;
    if (!copy_.is_complete() && !flags(column)[k / kChunk])
      return {whole_.from(column, k), columns, depth, turns};
    const bool is_cached =
        !copy_.is_complete() && panels() * panel_pitch() * i64(sizeof(W)) <= kBlockBytes;
    const Operand<D> packed{{at(column, k), panel_pitch(), 1, is_cached}, sizeof(W)};
    return {packed, parts_of(columns, P), parts_of(depth, D::kTerms) * P, turns};
  }

  void pack_panel(i64 column) const {
    whole_.from(column, 0).pack_panel(at(column, 0), lesser(P, copy_.columns - column),
                                      copy_.depth);
  }

 private:
  i64 panels() const { return parts_of(copy_.columns, P); }
  i64 chunks() const { return parts_of(copy_.depth, kChunk); }
  W* at(i64 column, i64 k) const {
    return static_cast<W*>(copy_.memory) + column / P * panel_pitch() + k / D::kTerms * P;
  }
  bool* flags(i64 column) const {
    return reinterpret_cast<bool*>(at(panels() * P, 0)) + column / P * chunks();
  }

  const PackedCopy& copy_;
  const Operand<D> whole_;
};

// Makes one panel of a complete copy.
template <class D, class B>
FS_INLINE void pack_panel(const Matrix& b, const PackedCopy& copy, i64 panel) {
  PackedMatrix<D>(copy, Operand<D>::template of<B>(b)).pack_panel(panel * kPanel<typename D::Word>);
}

}  // namespace fs::matmul
