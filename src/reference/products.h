// The inner loops of a matrix product.
#pragma once

#include "ir/graph.h"
#include "reference/offsets.h"

namespace fusile::reference {

/// Widens the slack of an operand's elements by what an instruction may do to them: a bfloat16
/// instruction flushes subnormals to zero, and a TensorFloat-32 one keeps 11 bits.
void allow_for_instructions(Elements& operand, bool tf32);

/// Whether an operand is computed from exponentials, as attention's weights do.
bool holds_weights(const ir::Graph& graph, ir::Value operand);
/// For each node, whether such an operand of a product is computed from it, element by element.
std::vector<bool> sources_of_weights(const ir::Graph& graph);
/// Widens the slack of a NaN that is the sum of a score and a mask. Its tile may be skipped.
void allow_for_masks(Element& sum, std::span<const Element> terms);
/// Widens the slack for a streamed softmax. Narrow weights may be rounded before they are
/// normalised, a sum of `length` huge values may overflow before it is, and a weight of 0 may hide
/// a value that is not finite. See docs/numerics.md.
void allow_for_streaming(Elements& weights, Elements& values, int64_t length);

/// The narrowest type that the terms of a sum are rounded to, if they are products. A contraction
/// does not round them.
std::optional<ir::DType> type_of_products(const ir::Graph& graph, const ir::Node& reduce);
/// Widens the slack of such terms.
void allow_for_no_rounding(Elements& products, ir::DType type);
/// The same, where both factors may be cut to TensorFloat-32.
void allow_for_tf32_factors(Elements& products);

/// The factors of a sum's terms that are multiplied in bfloat16 or TensorFloat-32.
std::vector<ir::Value> narrow_factors_of(const ir::Graph& graph, const ir::Node& reduce);
/// A product may count as zero where its factor is subnormal, and is unknown where TensorFloat-32
/// may round that to infinity.
void allow_for_extreme_factors(Elements& products, const Elements& factors, bool tf32);

/// Adds the terms of `a` times `b` to `totals`. All three are row-major matrices, and `depth` is
/// the length of a row of `a`.
void add_products(const Elements& a, const Elements& b, int64_t depth,
                  std::span<Accumulator> totals);

}  // namespace fusile::reference
