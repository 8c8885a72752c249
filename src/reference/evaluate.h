// The meaning of a graph, worked out node by node and element by element. It shares nothing with
// the simplifier, specialisation, fusion or code generation, so that it can judge them.
#pragma once

#include "ir/graph.h"
#include "reference/array.h"

namespace fusile::reference {

struct Results {
  std::vector<Array> outputs;
  std::vector<std::pair<int, Array>> updates;  // by argument
  Integers sizes;
};

/// The arguments are in host memory, and are left as they are.
Results evaluate(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
                 std::span<const runtime::Callee> callees = {});

}  // namespace fusile::reference
