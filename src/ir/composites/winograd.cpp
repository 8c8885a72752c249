#include "ir/composites/winograd.h"

#include "ir/composites/tensor.h"
#include "ir/layout.h"
#include "ir/views.h"

// Along one axis, with image elements d and taps g, the four products are
//
//   m0 = (d0 - d2) g0                     m2 = (d1 - d2) (g1 - g0 - g2) / 2
//   m1 = (d1 + d2) (g0 + g1 + g2) / 2     m3 = (d1 - d3) g2
//
// and the two results are m0 + m1 + m2 and m1 - m2 - m3.

namespace fusile::ir {
namespace {

/// With fewer channels, the transforms cost more than they save.
constexpr int64_t kFewestChannels = 48;

Tensor transformed_taps(Tensor g, int dim) {
  Builder& b = *g.b;
  const auto tap = [&](int i) { return Tensor(b, narrow(b, g.value, dim, i, 1)); };
  const Tensor g0 = tap(0), g1 = tap(1), g2 = tap(2), ends = g0 + g2;
  const Tensor sum = (g1 + ends) * 0.5, difference = (g1 - ends) * 0.5;
  return {b, b.concat({g0.value, sum.value, difference.value, g2.value}, dim)};
}

/// 1 where `position` is `special`, and -1 elsewhere.
Tensor sign(Builder& b, const Shape& shape, const Expr& position, double special) {
  const Tensor one(b, b.constant(Literal::of(DType::F32, 1.0)));
  return where(eq(positions(b, shape, position), special), one, -1);
}

}  // namespace

bool suits_winograd(const Builder& b, Value weight, const Convolution& c) {
  const Shape shape = b.shape(weight), ones{1, 1};
  return b[weight].kind == Kind::Weight && b.dtype(weight) == DType::F32 && c.groups == 1 &&
         c.stride == ones && c.dilation == ones && shape[2] == 3 && shape[3] == 3 &&
         std::min(shape[0].constant_part(), shape[1].constant_part()) >= kFewestChannels;
}

Value winograd_convolution(Builder& b, Value padded, Value weight) {
  const Shape given = b.shape(padded);
  const Expr filters = b.shape(weight)[0], height = given[2] - 2, width = given[3] - 2;
  const Expr down = ceil_div(height, 2), across = ceil_div(width, 2);
  const Value zero = b.constant({DType::F32, 0});
  padded = pad(b, padded, 2, 0, 2 * down - height, zero);
  padded = pad(b, padded, 3, 0, 2 * across - width, zero);

  const Tensor wide = Tensor(b, weight).to(DType::F64);
  const Value taps = transformed_taps(transformed_taps(wide, 2), 3).like(weight);
  const Value stored = b.copy(taps, dense_strides(b.shape(taps), {2, 3, 0, 1}));

  // The axes: which of the 4 by 4 products, the image, the tile's row and column, the filter and
  // the channel.
  const Shape terms{4, 4, given[0], down, across, filters, given[1]};
  Shape own = terms;
  own[5] = 1;
  const auto along_row = [&](const Expr& row) {
    const auto at = [&](const Expr& column) {
      const std::vector<Expr> index{axis(2), axis(6), 2 * Expr(axis(3)) + row,
                                    2 * Expr(axis(4)) + column};
      return Tensor(b, b.view(padded, own, index));
    };
    const Tensor first = at(sym::min(axis(1), 1)), second = at(sym::max(axis(1), 2));
    return map(Op::Fma, {sign(b, own, axis(1), 1), second, first});
  };
  const Tensor upper = along_row(sym::min(axis(0), 1)), lower = along_row(sym::max(axis(0), 2));
  const Value tiles = map(Op::Fma, {sign(b, own, axis(0), 1), lower, upper}).value;
  const Value weights = b.view(stored, terms, {axis(5), axis(6), axis(0), axis(1)});
  const Value sums = b.sum_of_products(b.broadcast(tiles, terms), weights, {6});
  const Value products = b.copy(sums, dense_strides(b.shape(sums)));

  const Shape result{given[0], height, width, filters};
  const Expr row = Expr(axis(1)) % 2, column = Expr(axis(2)) % 2;
  const auto combined = [&](const Expr& parity, const auto& at) {
    const Tensor first = at(parity), second = at(parity + 1), third = at(parity + 2);
    return map(Op::Fma, {sign(b, result, parity, 0), second + third, first});
  };
  const Tensor total = combined(row, [&](const Expr& i) {
    return combined(column, [&](const Expr& j) {
      const std::vector<Expr> index{i, j, axis(0), Expr(axis(1)) / 2, Expr(axis(2)) / 2, axis(3)};
      return Tensor(b, b.view(products, result, index));
    });
  });
  return permute(b, total.value, {0, 3, 1, 2});
}

}  // namespace fusile::ir
