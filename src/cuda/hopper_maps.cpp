#include "cuda/hopper_maps.h"

#include <algorithm>

namespace fusile::cuda {
namespace {

/// Coordinates have 32 bits, and a tile may extend past the end.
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

std::optional<MappedMatrix> map_operand(Emitter& e, const kernel::Operand& operand,
                                        const Expr& extent, const Expr& depth) {
  if (!operand.matrix) return std::nullopt;
  const kernel::Matrix& matrix = *operand.matrix;
  const Side across{extent, matrix.stride}, down{depth, matrix.depth_stride};
  if (operand.is_depth_major) return map_matrix(e, matrix.buffer, matrix.start, down, across);
  // wgmma transposes only 16-bit elements.
  if (ir::bytes(operand.dtype) != 2) return std::nullopt;
  std::optional<MappedMatrix> mapped = map_matrix(e, matrix.buffer, matrix.start, across, down);
  if (mapped) mapped->is_depth_major = false;
  return mapped;
}

std::optional<MappedMatrix> map_result(Emitter& e, const kernel::Tiles& tiles,
                                       const kernel::Effect& store) {
  const int bytes = ir::bytes(e.kernel.buffers[store.slot].dtype);
  const std::optional<Expr> pitch = sym::stride_of(store.offset, tiles.rows.back().var);
  if (!pitch || pitch->varies() || (bytes != 2 && bytes != 4)) return std::nullopt;
  const Expr start = store.offset - *pitch * flat_index(tiles.rows) - flat_index(tiles.columns);
  const auto moves_it = [&](const kernel::Axis& axis) { return start.uses(axis.var); };
  if (std::ranges::any_of(tiles.rows, moves_it) || std::ranges::any_of(tiles.columns, moves_it) ||
      !e.alignment.ask(count(tiles.columns), kVectorBytes / bytes)) {
    return std::nullopt;
  }
  return map_matrix(e, store.slot, start, {count(tiles.columns), 1}, {count(tiles.rows), *pitch});
}

}  // namespace fusile::cuda
