#pragma once

#include <set>

#include "compiler/choices.h"
#include "runtime/plan.h"
#include "runtime/target.h"

namespace fusile::compiler {

/// A plan that serves the call whose size symbols have the values `hints`, and every other call
/// that meets its guards. Its executables are not loaded yet. Symbols in `changing` have been seen
/// to vary, and are not pinned. Raises an Error if the call breaks a requirement of the graph.
runtime::Plan compile(const ir::Graph& graph, const runtime::Target& target,
                      std::vector<int64_t> hints, const std::set<int>& changing,
                      const Choices& choices = {});
/// The same, with an oracle that has the hints. Afterwards it holds the guards and preferences that
/// make up the plan's guards.
runtime::Plan compile(const ir::Graph& graph, const runtime::Target& target, sym::Oracle& oracle,
                      const std::set<int>& changing, const Choices& choices = {});

}  // namespace fusile::compiler
