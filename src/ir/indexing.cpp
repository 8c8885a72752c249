#include "ir/indexing.h"

#include "ir/views.h"

namespace fusile::ir {
namespace {

void check_same_rank(const Builder& b, Value value, Value index) {
  if (b.rank(value) != b.rank(index))
    throw b.error("the index has rank {} and the tensor {}. Give them the same rank.",
                  b.rank(index), b.rank(value));
}

/// Requires that `index` is no longer than `value` along any axis but `except`.
void require_within(Builder& b, Value value, Value index, int except) {
  check_same_rank(b, value, index);
  const Shape outer = b.shape(value), inner = b.shape(index);
  for (int dim = 0; dim < std::ssize(outer); ++dim) {
    if (dim == except) continue;
    b.require(sym::at_most(inner[dim], outer[dim]),
              format("along axis {}, ", dim) +
                  "the index has extent {} and the tensor only {}. Shorten the index.",
              {inner[dim], outer[dim]});
  }
}

std::vector<Expr> indirect_along(int rank, int dim) {
  std::vector<Expr> index = own_axes(rank);
  index[dim] = indirect(0);
  return index;
}

}  // namespace

Value index_select(Builder& b, Value value, int dim, Value index, bool wraps) {
  const int rank = b.rank(value), added = b.rank(index);
  dim = b.axis_among(rank, dim);
  Shape shape = b.shape(value);
  const Shape inner = b.shape(index);
  shape.insert(shape.erase(shape.begin() + dim), inner.begin(), inner.end());
  std::vector<Expr> at = indirect_along(rank, dim), index_at;
  for (int later = dim + 1; later < rank; ++later) at[later] = axis(later + added - 1);
  for (int i = 0; i < added; ++i) index_at.emplace_back(axis(dim + i));
  return b.view(value, shape, at, {b.view(index, shape, index_at)}, wraps);
}

Value gather(Builder& b, Value value, int dim, Value index, bool wraps) {
  dim = b.axis_among(b.rank(value), dim);
  require_within(b, value, index, dim);
  return b.view(value, b.shape(index), indirect_along(b.rank(value), dim), {index}, wraps);
}

Value take_along_axis(Builder& b, Value value, int dim, Value index, bool wraps) {
  dim = b.axis_among(b.rank(value), dim);
  check_same_rank(b, value, index);
  Shape from = b.shape(value);
  from[dim] = b.shape(index)[dim];
  std::vector<Expr> at = indirect_along(b.rank(value), dim);
  for (int other = 0; other < std::ssize(from); ++other) {
    if (other != dim && from[other] == 1) at[other] = 0;
  }
  return b.view(value, b.common_shape({from, b.shape(index)}), at, {index}, wraps);
}

Value scatter_along(Builder& b, Value base, int dim, Value index, Value source,
                    std::optional<Op> combiner) {
  dim = b.axis_among(b.rank(base), dim);
  require_within(b, base, index, dim);
  if (b.rank(source) > 0) require_within(b, source, index, -1);
  const Value updates = b.view(source, b.shape(index), own_axes(b.rank(source)));
  return b.scatter(base, updates, indirect_along(b.rank(base), dim), {index}, combiner);
}

}  // namespace fusile::ir
