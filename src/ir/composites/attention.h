// Scaled dot-product attention and its gradients, written out. Fusion avoids materialising the
// scores.
//
// Operands are [batch..., heads, length, head size], or have only the last two axes. Keys and
// values may have fewer heads than queries, each of which then serves a run of query heads.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

struct Attention {
  /// All 0-d. Each weight is dropped with `probability`, and the others are scaled up to
  /// compensate.
  struct Dropout {
    Value probability, seed, offset;
  };

  std::optional<Value> scale{};  // 0-d; by default 1 / sqrt(head size)
  std::optional<Value> bias{};   // added to the scores; minus infinity masks one
  /// If given, query `i` sees no key after `i + diagonal`.
  std::optional<Expr> diagonal{};
  std::optional<Dropout> dropout{};
  bool tf32 = false;
};

/// The log-sum-exp of a query's scores is `maximum + log_sum`. The two are kept apart, since a mask
/// of a huge finite number would absorb the second. A query that sees no key gives zeros, with a
/// maximum of minus infinity.
struct Attended {
  Value output, maximum, log_sum;
};
Attended attention(Builder& b, Value query, Value key, Value value, const Attention& settings);

/// The gradient of the bias has the shape of the scores.
struct AttentionGradients {
  Value query, key, value, bias;
};
AttentionGradients attention_backward(Builder& b, Value grad, Value query, Value key, Value value,
                                      const Attended& forward, const Attention& settings);

}  // namespace fusile::ir
