// Statistics along axes, and softmax.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// With `keepdim`, the reduced axes stay, with extent 1.
Value reduce(Builder& b, Op combiner, Value value, const std::vector<int>& dims, bool keepdim);
Value mean(Builder& b, Value value, const std::vector<int>& dims, bool keepdim = false);
/// In two passes. The divisor is the count minus `correction`, and never below 0.
std::pair<Value, Value> var_mean(Builder& b, Value value, const std::vector<int>& dims,
                                 double correction = 1, bool keepdim = false);
Value softmax(Builder& b, Value value, int dim);
Value log_softmax(Builder& b, Value value, int dim);
/// int64: the position of the first NaN, or else of the first of the extreme elements.
Value argmax(Builder& b, Value value, int dim, bool keepdim = false);
Value argmin(Builder& b, Value value, int dim, bool keepdim = false);

}  // namespace fusile::ir
