#pragma once

#include "ir/graph.h"

namespace fusile::ir {

/// One line for each node, requirement and result.
std::string to_string(const Graph& graph);

}  // namespace fusile::ir
