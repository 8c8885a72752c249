#include "ir/composites/grouped.h"

#include "ir/composites/tensor.h"
#include "ir/indexing.h"
#include "ir/layout.h"
#include "ir/views.h"

// Each run is padded to whole tiles of rows. That makes a batched product, in which each tile
// gathers its run's matrix. The number of tiles has a bound that does not depend on how the rows
// are divided.

namespace fusile::ir {
namespace {

/// About a quarter of the average run, so that the padding adds no more than that.
Expr rows_in_tile(const Expr& rows, const Expr& groups) {
  constexpr int64_t kUnit = 6, kMost = 96;
  const Expr average = rows / groups;
  return min(max(average, 1), min(max(average / (4 * kUnit), 1) * kUnit, kMost));
}

/// For each i below `count`, how many of `ends` are at most i.
Tensor runs_before(Tensor ends, const Expr& count) {
  Builder& b = *ends.b;
  const Tensor reached = ends <= positions(b, {count, ends.shape()[0]}, axis(0));
  return {b, b.reduce(Op::Add, reached.to(DType::I64).value, {1})};
}

}  // namespace

Value grouped_matmul(Builder& b, Value a, Value weights, Value ends, bool tf32) {
  if (b.rank(a) != 2 || b.rank(weights) != 3 || b.rank(ends) != 1 || !is_integer(b.dtype(ends))) {
    throw b.error(
        "a grouped product takes a matrix, a stack of matrices and a vector of integers, but got "
        "ranks {}, {} and {}, the last of {}.",
        b.rank(a), b.rank(weights), b.rank(ends), b.dtype(ends));
  }
  const Expr rows = b.shape(a)[0], groups = b.shape(weights)[0], columns = b.shape(weights)[2];
  b.require(sym::equal(b.shape(ends)[0], groups), "there are {} offsets for {} matrices.",
            {b.shape(ends)[0], groups});
  b.require(sym::less(0, groups), "there are no matrices. Give one or more.");
  const auto size = [&](const Expr& e) { return positions(b, {}, e); };
  const auto at = [&](Tensor list, Tensor index) {
    return Tensor(b, index_select(b, list.value, 0, index.value));
  };
  const auto stored = [&](Tensor x) {
    return Tensor(b, b.copy(x.value, dense_strides(x.shape())));
  };

  const Tensor given = Tensor(b, ends).to(DType::I64);
  const Tensor starts(b, pad(b, given.value, 0, 1, -1, b.constant({DType::I64, 0})));
  const Tensor lengths(
      b, b.checked((given - starts).value, ((starts <= given) & (given <= size(rows))).value,
                   "the offsets must not decrease, nor exceed the rows."));
  const Expr height = rows_in_tile(rows, groups), tiles = min(rows, rows / height + groups);
  const Tensor own_tiles = (lengths + size(height - 1)) / size(height);
  const Tensor tile_ends(b, b.scan(Op::Add, own_tiles.value, 0));
  // How far the padding moves each run's rows.
  const Tensor shifts = stored((tile_ends - own_tiles) * size(height) - starts);

  const Tensor last_group = size(groups - 1);
  const Tensor tile_groups = stored(map(Op::Min, {runs_before(tile_ends, tiles), last_group}));
  const Tensor places = positions(b, {tiles, height}, axis(0) * height + axis(1));
  const Tensor sources = places - Tensor(b, unsqueeze(b, at(shifts, tile_groups).value, 1));
  const Tensor padded = stored(at({b, a}, map(Op::Min, {sources, size(rows - 1)})));
  const Tensor sums(b, b.matmul(padded.value, at({b, weights}, tile_groups).value, tf32));

  const Tensor row_groups = runs_before(given, rows), is_used = row_groups <= last_group;
  const Tensor moved =
      positions(b, {rows}, axis(0)) + at(shifts, map(Op::Min, {row_groups, last_group}));
  const Tensor place(b, unsqueeze(b, stored(where(is_used, moved, 0)).value, 1));
  const Tensor tile = place / size(height), within = place - tile * size(height);
  const Tensor found(b, b.view(sums.value, {rows, columns}, {indirect(0), indirect(1), axis(1)},
                               {tile.value, within.value}));
  return where(Tensor(b, unsqueeze(b, is_used.value, 1)), found, 0).value;
}

}  // namespace fusile::ir
