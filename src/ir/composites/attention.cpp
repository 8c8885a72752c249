#include "ir/composites/attention.h"

#include <cmath>

#include "ir/composites/reductions.h"
#include "ir/composites/tensor.h"
#include "ir/random.h"
#include "ir/views.h"

namespace fusile::ir {
namespace {

class Heads {
 public:
  Heads(Builder& b, Value query, Value key, Value value, const Attention& settings)
      : b_(b), settings_(settings), query_(query), dtype_(b.dtype(query)), rank_(b.rank(query)) {
    if (rank_ < 2 || b.rank(key) != rank_ || b.rank(value) != rank_ || !is_float(dtype_)) {
      throw b.error(
          "query, key and value must be floats of one rank, 2 or more, but have ranks "
          "{}, {} and {}, and the query is {}.",
          rank_, b.rank(key), b.rank(value), dtype_);
    }
  }

  /// Repeats keys or values so that there is one for each query head.
  Value repeated(Value shared) const {
    if (rank_ < 3) return shared;
    Shape shape = b_.shape(shared);
    const Expr own = shape[rank_ - 3], heads = b_.shape(query_)[rank_ - 3];
    if (own == heads) return shared;
    b_.require(sym::equal(heads % own, 0), "{} heads of queries cannot share {} heads of keys.",
               {heads, own});
    shape[rank_ - 3] = heads;
    std::vector<Expr> index = own_axes(rank_);
    index[rank_ - 3] = index[rank_ - 3] / (heads / own);
    return b_.view(shared, shape, index);
  }

  Tensor product(Value left, Value right) const {
    return {b_, b_.matmul(b_.cast(left, dtype_), right, settings_.tf32)};
  }

  Value transposed(Value matrices) const {
    std::vector<int> order = axes_between(0, rank_);
    std::swap(order[rank_ - 2], order[rank_ - 1]);
    return permute(b_, matrices, order);
  }

  /// The gradient of keys or values (`shared`), summed over the queries of all the heads that share
  /// one.
  Value sum_over_queries(Tensor weights, Value rows, Value shared) const {
    const auto joined = [&](Value value) {
      Shape shape = b_.shape(value);
      if (rank_ < 3 || shape[rank_ - 3] == b_.shape(shared)[rank_ - 3]) return value;
      shape[rank_ - 2] = shape[rank_ - 2] * (shape[rank_ - 3] / b_.shape(shared)[rank_ - 3]);
      shape[rank_ - 3] = b_.shape(shared)[rank_ - 3];
      return b_.reshape(value, shape);
    };
    return product(transposed(joined(weights.like(query_))), joined(rows)).like(query_);
  }

  Tensor scale() const {
    const DType wide = arithmetic_type(dtype_);
    if (settings_.scale) return Tensor(b_, *settings_.scale).to(wide);
    const Tensor size = positions(b_, {}, max(b_.shape(query_).back(), 1)).to(DType::F64);
    return (1 / map(Op::Sqrt, {size})).to(wide);
  }

  Tensor scores(Value key) const {
    Tensor scores = product(query_, transposed(repeated(key))) * scale();
    const Shape shape = scores.shape();
    if (settings_.bias)
      scores = scores + Tensor(b_, b_.broadcast(*settings_.bias, shape)).to(scores.dtype());
    if (!settings_.diagonal) return scores;
    const Expr ahead = Expr(axis(rank_ - 1)) - axis(rank_ - 2) - *settings_.diagonal;
    return where(positions(b_, shape, ahead) <= 0, scores, -HUGE_VAL);
  }

  Tensor dropped(Tensor weights) const {
    if (!settings_.dropout) return weights;
    const auto [probability, seed, offset] = *settings_.dropout;
    const Tensor p = Tensor(b_, probability).to(weights.dtype());
    const Tensor drawn(b_, uniform(b_, weights.shape(), DType::F32, seed, offset));
    return weights * where(p <= drawn.to(p.dtype()), 1 / (1 - p), 0);
  }

  Tensor fold(Op combiner, Tensor rows) const {
    return {b_, reduce(b_, combiner, rows.value, {-1}, true)};
  }

 private:
  Builder& b_;
  const Attention& settings_;
  Value query_;
  DType dtype_;
  int rank_;
};

}  // namespace

Attended attention(Builder& b, Value query, Value key, Value value, const Attention& settings) {
  const Heads heads(b, query, key, value, settings);
  const Tensor scores = heads.scores(key), most = heads.fold(Op::Max, scores);
  const Tensor exponentials = map(Op::Exp, {scores - most});
  const Tensor total = heads.fold(Op::Add, exponentials), is_fully_masked = eq(most, -HUGE_VAL);
  const Tensor weights = heads.dropped(where(is_fully_masked, 0, exponentials * (1 / total)));
  const Value output = heads.product(weights.value, heads.repeated(value)).like(query);
  const Tensor log_sum = where(is_fully_masked, 0, map(Op::Log, {total}));
  return {output, squeeze(b, most.value, {-1}), squeeze(b, log_sum.value, {-1})};
}

// Uses the identity sum(weights * their gradients) = sum(output * its gradient), for each row.
AttentionGradients attention_backward(Builder& b, Value grad, Value query, Value key, Value value,
                                      const Attended& forward, const Attention& settings) {
  const Heads heads(b, query, key, value, settings);
  const Tensor mean =
      heads.fold(Op::Add, Tensor(b, grad).wide() * Tensor(b, forward.output).wide());
  const Tensor scores = heads.scores(key);
  const auto by_row = [&](Value x) { return Tensor(b, unsqueeze(b, x, -1)).to(scores.dtype()); };
  const Tensor most = by_row(forward.maximum), log_sum = by_row(forward.log_sum);
  const Tensor shift = where(eq(most, -HUGE_VAL), 0, most);
  const Tensor weights =
      map(Op::Exp, {settings.bias ? scores - shift - log_sum : scores - (shift + log_sum)});
  const Tensor of_weights =
      heads.dropped(heads.product(grad, heads.transposed(heads.repeated(value))));
  const Tensor of_scores = weights * (of_weights - mean), of_product = of_scores * heads.scale();
  const Value of_query = heads.product(of_product.value, heads.repeated(key)).like(query);
  const Value of_key = heads.sum_over_queries(of_product, query, key);
  return {of_query, of_key, heads.sum_over_queries(heads.dropped(weights), grad, value),
          of_scores.value};
}

}  // namespace fusile::ir
