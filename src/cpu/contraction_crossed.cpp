// Cross sums. With each slice of a contraction's first operand, the cross sums' operands are
// computed too. They are multiplied transposed, into accumulators that the thread keeps for a whole
// run of blocks.
#include <algorithm>

#include "cpu/contraction.h"

namespace fusile::cpu {

using kernel::Contraction;
using kernel::CrossSum;

namespace {

Span whole(const Axis& axis) { return {{axis}, 0, axis.extent, axis.extent}; }

}  // namespace

void ContractionWriter::clear_cross_sums(const Contraction& c) {
  for (const CrossSum& cross : c.cross_sums) {
    const Tile sums = add_tile(c.dtype, c.terms, cross.column.extent);
    f_.out.line("__builtin_memset({}, 0, {});", f_.pointer(sums.slot),
                f_.print(c.terms * sums.pitch * ir::bytes(c.dtype)));
    crossed_.push_back({.sums = sums});
  }
}

void ContractionWriter::fill_cross_factors(const Contraction& c, const Span& rows) {
  for (size_t i = 0; i < c.cross_sums.size(); ++i) {
    const auto& [run, column, effect] = c.cross_sums[i];
    const Id factor = effect.factor.value();
    const Tile tile = add_tile(f_.builder[factor].dtype, rows.most, column.extent);
    const Effect store{Effect::Kind::Store, factor, tile.slot,
                       rows.place() * tile.pitch + column.var};
    sweep(f_, rows, whole(column), {&store, 1});
    crossed_[i].factor = tile;
  }
}

std::string ContractionWriter::cross(const Span& rows, const Slice& slice) {
  const Contraction& c = slice.contraction;
  kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, f_.facts);
  multiply_nested(c.a, rows, slice, rewrite);
  std::vector<Id> values{rewrite(c.a.value)};
  for (const CrossSum& cross : c.cross_sums) values.push_back(rewrite(cross.effect.value));
  const std::map<Id, Tile> tiles = fill(values, true, rows, slice);

  for (size_t i = 0; i < c.cross_sums.size(); ++i) {
    const auto& [sums, factor] = crossed_[i];
    const Tile& terms = tiles.at(values[1 + i]);
    f_.out.line("{}({{}, {}, {}, {}, {}, {}, {}, {} + {}, {}, true}, {});",
                routine(f_.kernel.buffers[terms.slot].dtype, f_.kernel.buffers[factor.slot].dtype),
                as_matrix(terms, false), as_matrix(factor, false),
                f_.print(slice.end - slice.begin), f_.print(c.cross_sums[i].column.extent),
                f_.print(rows.end - rows.begin), f_.print(c.terms), "{}", f_.pointer(sums.slot),
                f_.print(slice.begin * sums.pitch), f_.print(sums.pitch), routine_scratch());
  }
  return as_matrix(tiles.at(values[0]), true);
}

void ContractionWriter::store_cross_sums(const Contraction& c) {
  for (size_t i = 0; i < c.cross_sums.size(); ++i) {
    const auto& [run, column, effect] = c.cross_sums[i];
    const Span down = whole(c.depth), across = whole(column);
    const Effect store{Effect::Kind::Store, load(crossed_[i].sums, down, across), effect.slot,
                       effect.offset};
    sweep(f_, down, across, {&store, 1});
  }
}

}  // namespace fusile::cpu
