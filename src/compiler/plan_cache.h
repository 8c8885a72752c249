// Keeps the plans of large graphs in the cache, so that a later process need not make them again.
#pragma once

#include "compiler/compile.h"
#include "runtime/device.h"

namespace fusile::compiler {

/// Enables the plan cache for this process. `build` must differ between any two builds of Fusile.
void cache_plans(std::string build);

/// As `compile`. A plan is found again only for the same graph, first call, device and settings.
runtime::Plan cached_plan(const ir::Graph& graph, const runtime::Device& device,
                          const std::vector<int64_t>& hints, const std::set<int>& changing,
                          const Choices& choices);

}  // namespace fusile::compiler
