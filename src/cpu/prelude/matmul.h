// The interface between kernels with contractions and the shared multiplication routines.
//
// A routine (matmul_routine.h) takes its sizes and strides at run time, so it is compiled once for
// each instruction and pair of element types. A kernel walks over blocks of its result, computes
// the operands that are not in memory, and runs the epilogue.
#pragma once

#include "vector.h"

#define FS_UNROLL _Pragma("GCC unroll 24")

namespace fs::matmul {

template <class T>
constexpr int kWidth = kVectorBytes / sizeof(T);

// A register tile is 6 rows by 4 or 2 vectors. With one row of B and one element of A, that takes
// 29 of 32 registers or 15 of 16, and no shape that fits needs fewer loads for each FMA.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorBytes == 64 ? 4 : 2;

// Work is shared out in bands of rows and panels of columns. A band is a whole number of tiles and
// of vectors. The numbers in src/cpu/routine.h must agree.
constexpr int kBand = 48;
template <class T>
constexpr int kPanel = kTileVectors* kWidth<T>;
constexpr i64 kRoutineScratchBytes = 9 << 20;
constexpr i64 kChunk = 64;  // A packed copy is filled in chunks of this many terms of a panel.

// Float32 is summed in runs of at most this many terms, since the error grows with their length.
constexpr i64 kLongestRun = 384;

FS_INLINE constexpr i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
FS_INLINE constexpr i64 parts_of(i64 total, i64 part) { return (total + part - 1) / part; }

// The terms from one panel of a packed copy to the next. They are whole words of any instruction.
FS_INLINE constexpr i64 panel_depth(i64 depth) { return parts_of(depth, 4) * 4; }

// The size, a multiple of `unit`, of the fewest equal parts of at most `limit` that cover `total`.
FS_INLINE constexpr i64 even_part(i64 total, i64 limit, i64 unit) {
  limit -= limit % unit;
  if (total > limit) total = parts_of(total, parts_of(total, limit));
  return parts_of(total, unit) * unit;
}

// A rectangle of the result.
struct Region {
  i64 row, column, rows, columns;

  Region transposed() const { return {column, row, columns, rows}; }
};

// A side of the result, cut into work items. A block has at most `block` points: whole items.
struct Side {
  i64 extent, item, block;
};

// Calls `work` on blocks that cover items [begin, end) of one result, until it returns a status
// other than 0. The items form at most three rectangles: the end of one line of items, whole lines,
// and the start of another line. Each rectangle is cut into blocks as a whole, so small items add
// no overhead. A line runs across the result if `by_rows`, and otherwise down it.
template <class Work>
FS_INLINE int for_each_block(Side rows, Side columns, bool by_rows, i64 begin, i64 end, Work work) {
  const i64 line =
      by_rows ? parts_of(columns.extent, columns.item) : parts_of(rows.extent, rows.item);
  while (begin < end) {
    const i64 length = lesser(line - begin % line, end - begin);
    const i64 lines = length == line ? (end - begin) / line : 1;
    Region items{begin % line, begin / line, length, lines};
    if (by_rows) items = items.transposed();
    const i64 top = items.row * rows.item, left = items.column * columns.item;
    const i64 height = lesser(items.rows * rows.item, rows.extent - top);
    const i64 width = lesser(items.columns * columns.item, columns.extent - left);
    const i64 down = even_part(height, rows.block, rows.item);
    const i64 across = even_part(width, columns.block, columns.item);
    for (i64 m = 0; m < height; m += down) {
      for (i64 n = 0; n < width; n += across) {
        const Region block{top + m, left + n, lesser(down, height - m), lesser(across, width - n)};
        if (const int status = work(block)) return status;
      }
    }
    begin += length * lines;
  }
  return 0;
}

// The rows of A or the columns of B, from a block's first one on. Strides are in elements.
struct Matrix {
  const void* data;
  i64 stride, depth_stride;
  // It has just been computed, so it needs no prefetches. It may then be read in whole vectors.
  bool is_cached = false;
};

// A packed copy of all of a B, for a kernel that multiplies by it repeatedly. A thread packs each
// part of its own copy when that is first needed. The copy of a frozen B is complete.
struct PackedCopy {
  // The address of the matrix that it holds, or null when a launch starts. A complete one has none.
  const void** source;
  void* memory;
  i64 columns, depth;            // of the whole matrix. With no columns there is no copy
  i64 first_column, first_term;  // where a product's B starts in that matrix

  bool is_complete() const { return columns > 0 && source == nullptr; }
};

struct Product {
  Matrix a, b;
  i64 rows, columns, depth;
  // The rows of the whole result. The summation order depends on this and not on `rows`, so it is
  // independent of how work is divided.
  i64 all_rows;
  PackedCopy copy{};
  // The results are stored here, or added to what is there. There must be room for whole vectors.
  void* sums = nullptr;
  i64 pitch = 0;
  bool adds = false;
  // Alternatively, this is called on every few finished tiles while they are still in L1. Rows of
  // `sums` are `pitch` apart, and may be read in whole vectors.
  void (*epilogue)(void* closure, const Region& region, const void* sums, i64 pitch) = nullptr;
  void* closure = nullptr;
};

using Routine = void (*)(const Product& product, char* scratch);

constexpr int kQuantisedChunk = 32;
constexpr i64 kExpandedBytes = 1 << 20;

// A frozen B whose elements are (code + lowest - zero) * scale. Each array has one panel after
// another. In a panel, each column has a word of codes for every few terms, and a scale and a zero
// point for every `group` of them.
struct QuantisedMatrix {
  const u32* codes;
  const void *scales, *zeros;
  i64 depth, group;  // both are whole chunks
  f32 lowest;
};

// It has no `b`, `copy` or `epilogue`, and the rows of A are contiguous. See matmul_quantised.h.
struct QuantisedProduct : Product {
  QuantisedMatrix quantised;
  i64 first_column, first_term;  // B's start in `quantised`: at a panel and at a chunk
  // An A of bytes stands for (a - zero) * scale, with one zero point and one scale per row. Either
  // may be null.
  const f32 *row_zeros, *row_scales;
  // For an A of floats: the routine for a B of the same type, and kExpandedBytes of memory for the
  // dequantised B.
  Routine dense;
  void* expanded;
};

// The loader sets the routines that the kernel uses. No kernel has more contractions than this.
extern "C" {
Routine shared_routines[16];  // NOLINT(misc-definitions-in-headers)
}

// `epilogue(region, sums, pitch)` returns a status, as does this.
template <class Sum, class Epilogue>
FS_INLINE int multiply(Routine routine, Product product, char* scratch, Epilogue epilogue) {
  struct Closure {
    Epilogue epilogue;
    int status;
  } closure{epilogue, 0};
  product.closure = &closure;
  product.epilogue = [](void* opaque, const Region& region, const void* sums, i64 pitch) {
    auto& self = *static_cast<Closure*>(opaque);
    // Call a copy, so that its captures can stay in registers across its stores.
    if (self.status == 0)
      self.status = Epilogue(self.epilogue)(region, static_cast<const Sum*>(sums), pitch);
  };
  routine(product, scratch);
  return closure.status;
}

}  // namespace fs::matmul
