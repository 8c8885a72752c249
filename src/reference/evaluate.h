// Evaluates a graph element by element. It shares no code with the simplifier, specialisation,
// fusion or code generation, so it can check them.
#pragma once

#include "ir/graph.h"
#include "reference/array.h"

namespace fusile::reference {

struct Results {
  std::vector<Array> outputs;
  std::vector<std::pair<int, Array>> updates;  // by argument
  Integers sizes;
};

/// Bounds on time and memory, for all results together. Work is counted in elements fetched.
struct Budget {
  /// For the first and last elements of each result, which may depend on whole tensors.
  int64_t first_work;
  /// For the rest, which often need little more.
  int64_t further_work;
  int64_t result_elements;
  int64_t cached_elements;
};

/// The arguments are in host memory, and are left as they are.
///
/// Without a budget, every element of every node that a result uses is computed, so any bad index
/// or divisor is found. With one, only what the results need is, and a result that does not fit the
/// budget is sampled. Either way, an element gets the same value and slack.
Results evaluate(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
                 std::span<const runtime::Callee> callees = {},
                 const std::optional<Budget>& budget = std::nullopt);

}  // namespace fusile::reference
