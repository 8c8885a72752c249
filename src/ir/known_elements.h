// Evaluates small tensors that depend only on sizes and constants, such as the shapes that an ONNX
// graph computes with ordinary ops.
#pragma once

#include <variant>

#include "ir/graph.h"

namespace fusile::ir {

/// A float that depends on sizes is given as a size, if it is a whole number.
using Element = std::variant<Expr, double>;
using Elements = std::optional<std::vector<Element>>;

inline constexpr int64_t kMostKnownElements = 1024;

/// Returns the value of a size, and ties the graph to that value.
using Pin = std::function<int64_t(const Expr&)>;

/// The elements of `value`, in row-major order. Nothing if they depend on data, or on an op that is
/// not evaluated here. `weights` gives the elements of a Weight node, where they are known. If an
/// element has no symbolic formula (a square root, say), the sizes that it depends on are passed to
/// `pin`, if that is given. Sizes are assumed to be exact in int32 and in float32.
Elements known_elements(const Graph& graph, Value value,
                        const std::function<Elements(Value)>& weights, const Pin& pin = nullptr);

}  // namespace fusile::ir
