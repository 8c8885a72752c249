// From a call's arguments to the values of a graph's size symbols.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "runtime/caller.h"
#include "runtime/weights.h"

namespace fusile::compiler {

/// Raises an Error unless the graph takes `count` arguments.
void check_count(const ir::Graph& graph, size_t count);

/// Checks everything but sizes, and returns where the call runs.
runtime::Place check_arguments(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
                               std::optional<runtime::Place> requested);

/// By symbol id, for checked arguments of a call that runs at `place`.
std::vector<int64_t> symbol_values(const ir::Graph& graph,
                                   std::span<const runtime::Argument> arguments,
                                   runtime::Place place);

/// By symbol id, for people: `in0.shape[1]`.
std::vector<std::string> symbol_names(const ir::Graph& graph);

/// Raises an Error unless the weights are as the graph declares them, and `device` can read them.
void check_weights(const ir::Graph& graph, const runtime::Weights& weights, runtime::Place place,
                   const runtime::Device& device);

/// As Weights::find, but it checks and prepares them first if it has to.
std::span<void* const> frozen_addresses(const ir::Graph& graph, const runtime::Plan& plan,
                                        const runtime::Weights* weights, runtime::Caller& caller);

}  // namespace fusile::compiler
