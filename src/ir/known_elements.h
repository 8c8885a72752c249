// Reads small tensors that follow from sizes and constants alone, such as the shapes that an ONNX
// graph works out with ordinary ops.
#pragma once

#include <variant>

#include "ir/graph.h"

namespace fusile::ir {

/// A float that depends on sizes is given as a size, if it is a whole number.
using Element = std::variant<Expr, double>;
using Elements = std::optional<std::vector<Element>>;

inline constexpr int64_t kMostKnownElements = 1024;

/// Gives the value of a size, which the graph is then tied to.
using Pin = std::function<int64_t(const Expr&)>;

/// In row-major order. Nothing if they depend on data, or on an op that is not worked out here.
/// `weights` gives those of a Weight node, where they are known. Where no formula gives an element,
/// as none does a square root, the sizes behind it go to `pin`, if that is given. Sizes are taken
/// to be small enough that neither an integer of 32 bits nor a float32 loses any of them.
Elements known_elements(const Graph& graph, Value value,
                        const std::function<Elements(Value)>& weights, const Pin& pin = nullptr);

}  // namespace fusile::ir
