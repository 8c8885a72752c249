#include "cuda/matmul.h"

#include "cuda/hopper.h"
#include "cuda/matmul_tiles.h"

namespace fusile::cuda {
namespace {

using kernel::ProductShape;

// As in prelude/matmul.cuh.
constexpr int kThreadsOnSide = 16, kSliceDepth = 16, kSlicePadding = 4;

std::string write_factor(Emitter& e, const kernel::Factor& factor, const Position& batch,
                         const Expr& first, const Expr& extent) {
  const kernel::Buffer& buffer = e.kernel.buffers[factor.buffer];
  const Expr start = e.at(batch).rewrite(factor.start) + first * factor.stride;
  std::string name = e.fresh("factor");
  e.line("const Factor<{}, I, {}> {}{b{} + ({}), {}, {}, {}};", type_name(buffer.dtype),
         factor.stride == 1 ? "false" : "true", name, factor.buffer, e.text(start),
         e.text(factor.stride), e.text(factor.depth_stride), e.text(extent - first));
  return name;
}

/// Each thread has a square of `side` sums: neighbouring rows, and columns a block's side apart.
Code schedule_plain(Emitter& e, const ProductShape& shape, int side) {
  const int tile_side = kThreadsOnSide * side, threads = kThreadsOnSide * kThreadsOnSide;
  const ir::DType sum_type = ir::arithmetic_type(shape.dtype);
  const TileGrid grid(shape, tile_side, tile_side);
  const int slices = e.share(sum_type, 2 * kSliceDepth * (tile_side + kSlicePadding));

  const Tile tile = grid.locate(e, e.define_or_return(e.block(), grid.count()));
  const std::string a = write_factor(e, shape.a, tile.batch, tile.row, shape.rows.extent);
  const std::string b = write_factor(e, shape.b, tile.batch, tile.column, shape.columns.extent);
  e.line("{} sums[{}][{}] = {};", type_name(sum_type), side, side, "{}");
  e.line("multiply_tile(sums, {}, {}, I({}), b{});", a, b, e.text(shape.depth), slices);

  const Expr thread = e.define("threadIdx.x", threads), i = e.variable(side);
  const Expr left = e.define(tile.column + thread % kThreadsOnSide);
  e.line("#pragma unroll");
  e.open("for (int {} = 0; {} < {}; ++{})", e.text(i), e.text(i), side, e.text(i));
  Position position = tile.batch;
  position[shape.rows.var] = e.define(tile.row + thread / kThreadsOnSide * side + i);
  std::vector<Access> stores;
  for (int j = 0; j < side; ++j) {
    position[shape.columns.var] = left + kThreadsOnSide * j;
    Point point = e.at(position);
    point.rewrite.replace(shape.sum, e.given(format("sums[{}][{}]", e.text(i), j), sum_type));
    for (const auto& store : e.kernel.stages[0].effects) stores.push_back(e.access(point, store));
  }
  e.store(std::move(stores));
  e.close();
  return e.finish("matmul", grid.count(), threads, threads);
}

}  // namespace

Code schedule_matmul(kernel::Kernel kernel, sym::Oracle& oracle, const Gpu& gpu) {
  arrange_product(kernel, oracle.facts());
  Emitter e(std::move(kernel), oracle);
  const ProductShape shape = shape_of_product(e.kernel);
  if (std::optional<Code> code = schedule_hopper(e, shape, gpu)) return *std::move(code);
  // 64 sums of float64 would take half of a thread's registers.
  const bool is_large =
      shape.dtype != ir::DType::F64 && TileGrid(shape, 128, 128).fills(gpu, oracle);
  return schedule_plain(e, shape, is_large ? 8 : 4);
}

}  // namespace fusile::cuda
