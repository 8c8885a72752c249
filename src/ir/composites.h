// Ops made of several primitives. Nothing downstream knows them by name: what is built is what
// runs. Results have their operand's type, and narrow floats are float32 inside.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

/// With `keepdim`, the reduced axes stay, with extent 1.
Value reduce(Builder& b, Op combiner, Value value, const std::vector<int>& dims, bool keepdim);
Value mean(Builder& b, Value value, const std::vector<int>& dims, bool keepdim = false);
/// In two passes. The divisor is the count less `correction`, and never below 0.
std::pair<Value, Value> var_mean(Builder& b, Value value, const std::vector<int>& dims,
                                 double correction = 1, bool keepdim = false);
Value softmax(Builder& b, Value value, int dim);
Value log_softmax(Builder& b, Value value, int dim);
/// int64: the position of the first NaN, or else of the first of the extreme elements.
Value argmax(Builder& b, Value value, int dim, bool keepdim = false);
Value argmin(Builder& b, Value value, int dim, bool keepdim = false);

Value sigmoid(Builder& b, Value value);
/// Python's `//` and `%`.
Value floor_divide(Builder& b, Value x, Value y);
Value remainder(Builder& b, Value x, Value y);

}  // namespace fusile::ir
