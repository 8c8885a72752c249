#include "cuda/hopper_maps.h"

#include <algorithm>

namespace fusile::cuda {
namespace {

/// Coordinates have 32 bits, and a tile may hang over the end.
constexpr int64_t kLongestAxis = int64_t{1} << 30;

struct Side {
  Expr extent, stride;
};

std::optional<MappedMatrix> map_matrix(Emitter& e, int slot, const Expr& start, const Side& inner,
                                       const Side& outer) {
  const kernel::Buffer& buffer = e.kernel.buffers[slot];
  const int unit = kVectorBytes / ir::bytes(buffer.dtype);
  const Expr pitch = outer.extent == 1 ? unit : outer.stride;
  const Expr base = parts_of(start)[0].coefficient, along_batch = start - base;
  const Expr last = base + (outer.extent - 1) * pitch + inner.extent - 1;  // of the first matrix
  const Expr units = along_batch == 0 ? 1 : (buffer.reach - last) / unit + 1;

  const auto is_short = [&](const Expr& n) { return e.oracle.ask(sym::at_most(n, kLongestAxis)); };
  const bool is_mapped =
      (inner.extent == 1 || e.oracle.ask(sym::equal(inner.stride, 1))) &&
      e.oracle.ask(sym::less(0, pitch)) && e.alignment.ask(pitch, unit) &&
      e.alignment.ask(buffer, start, unit) &&
      facts_of(e.kernel, e.oracle.facts()).proves({along_batch}) &&
      std::ranges::all_of(std::array{inner.extent, outer.extent, units}, is_short);
  if (!is_mapped) return std::nullopt;
  return MappedMatrix{{.buffer = slot,
                       .dtype = buffer.dtype,
                       .offset = base,
                       .extents = {inner.extent, outer.extent, units},
                       .strides = {pitch, unit},
                       .swizzle_bytes = 128},
                      Alignment::quotient(along_batch, unit)};
}

}  // namespace

std::optional<MappedMatrix> map_factor(Emitter& e, const kernel::Factor& factor, const Expr& extent,
                                       const Expr& depth) {
  const Side across{extent, factor.stride}, down{depth, factor.depth_stride};
  if (factor.depth_stride == 1 || !e.oracle.ask(sym::equal(factor.stride, 1))) {
    return map_matrix(e, factor.buffer, factor.start, down, across);
  }
  std::optional<MappedMatrix> matrix = map_matrix(e, factor.buffer, factor.start, across, down);
  if (matrix) matrix->is_deep = false;
  return matrix;
}

std::optional<MappedMatrix> map_result(Emitter& e, const kernel::ProductShape& shape,
                                       const kernel::Effect& store) {
  const kernel::Axis &rows = shape.rows, &columns = shape.columns;
  const int bytes = ir::bytes(e.kernel.buffers[store.slot].dtype);
  const std::optional<Expr> pitch = sym::stride_of(store.offset, rows.var);
  const bool has_rows =
      pitch && !pitch->varies() && sym::stride_of(store.offset, columns.var) == Expr(1);
  if (!has_rows || (bytes != 2 && bytes != 4) ||
      !e.alignment.ask(columns.extent, kVectorBytes / bytes)) {
    return std::nullopt;
  }
  const Expr start = store.offset - *pitch * rows.var - columns.var;
  return map_matrix(e, store.slot, start, {columns.extent, 1}, {rows.extent, *pitch});
}

}  // namespace fusile::cuda
