// Graphs and size expressions as bytes, for caches. Only the build that wrote them reads them.
#pragma once

#include "ir/graph.h"
#include "runtime/archive.h"

namespace fusile::runtime {

void transfer(Archive& archive, sym::Expr& e);
void transfer(Archive& archive, ir::Text& text);
FUSILE_FIELDS(sym::Symbol, kind, id)
FUSILE_FIELDS(sym::Cond, expr, relation)
FUSILE_FIELDS(sym::Definition, symbol, value)
FUSILE_FIELDS(ir::Literal, dtype, bits)

std::string to_bytes(const ir::Graph& graph);
ir::Graph graph_from(std::string_view bytes);

}  // namespace fusile::runtime
