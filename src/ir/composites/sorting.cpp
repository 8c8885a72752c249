#include "ir/composites/sorting.h"

#include "ir/composites/reductions.h"
#include "ir/composites/tensor.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

constexpr double kPositions = 1 << 30;

/// Maps elements to integers that sort in the same order.
Tensor as_integers(Tensor x) {
  if (x.dtype() == DType::U64)
    return x.to(DType::I64) ^ Tensor(*x.b, x.b->constant(identity(Op::Max, DType::I64)));
  if (!is_float(x.dtype())) return x.to(DType::I64);
  if (x.dtype() == DType::F64) {
    const Tensor bits(*x.b, x.b->bitcast(x.value, DType::I64));
    const Tensor most(*x.b, x.b->constant(identity(Op::Min, DType::I64))), size = bits & most;
    return where(ne(x, x), most, where(x < 0, -size, size));
  }
  x = x.wide();
  const Tensor size = map(Op::BitAnd, {Tensor(*x.b, x.b->bitcast(x.value, DType::I32)), INT32_MAX});
  return where(ne(x, x), INT32_MAX, where(x < 0, -size, size)).to(DType::I64);
}

/// Each pick is the least key that is greater than the previous pick.
Value one_by_one(Tensor keys, int dim, int64_t count) {
  Builder& b = *keys.b;
  const Tensor beyond(b, b.constant(identity(Op::Min, DType::I64)));
  std::vector<Value> picks;
  for (Tensor left = keys; std::ssize(picks) < count;) {
    picks.push_back(reduce(b, Op::Min, left.value, {dim}, true));
    left = where(Tensor(b, picks.back()) < keys, keys, beyond);
  }
  return map(Op::BitAnd, {Tensor(b, b.concat(picks, dim)), kPositions - 1}).value;
}

/// An element's place is the number of smaller keys, plus the number of equal keys that come before
/// it.
Value by_counting(Tensor keys, int dim, int64_t count, bool are_distinct) {
  Builder& b = *keys.b;
  const Tensor own(b, unsqueeze(b, keys.value, dim + 1)), others(b, unsqueeze(b, keys.value, dim));
  Tensor precedes = others < own;
  if (!are_distinct) {
    const Shape pairs = precedes.shape();
    const Tensor is_earlier = positions(b, pairs, axis(dim + 1)) < positions(b, pairs, axis(dim));
    precedes = precedes | (eq(others, own) & is_earlier);
  }
  const Value places = b.reduce(Op::Add, precedes.to(DType::I32).value, {dim + 1});
  Shape shape = keys.shape();
  shape.insert(shape.begin() + dim, count);
  const Tensor is_there =
      eq(positions(b, shape, axis(dim)).to(DType::I32), Tensor(b, unsqueeze(b, places, dim)));
  const Tensor found = where(is_there, positions(b, shape, axis(dim + 1)).to(DType::I32), 0);
  return b.cast(b.reduce(Op::Add, found.value, {dim + 1}), DType::I64);
}

}  // namespace

Value argsort(Builder& b, Value value, int dim, int64_t count, bool descending) {
  dim = b.axis_among(b.rank(value), dim);
  Shape shape = b.shape(value);
  b.require(sym::at_most(count, shape[dim]), "there are no {} elements among {}.",
            {count, shape[dim]});
  b.require(sym::at_most(shape[dim], int64_t{1} << 30), "a row of {} is too long to sort.",
            {shape[dim]});
  if (count <= 0) {
    shape[dim] = count;
    return b.index(shape, 0);
  }
  const Tensor order = as_integers({b, value});
  if (bytes(b.dtype(value)) > 4)
    return by_counting({b, b.copy((descending ? ~order : order).value)}, dim, count, false);
  // With its position in the low bits, no key equals another.
  const Tensor joined = (descending ? -order : order) * kPositions + positions(b, shape, axis(dim));
  if (count <= kFewPlaces) return one_by_one(joined, dim, count);
  return by_counting({b, b.copy(joined.value)}, dim, count, true);
}

}  // namespace fusile::ir
