// Launches as a CUDA graph: a chain of kernel nodes, built node by node with no stream captured.
#pragma once

#include "cuda/context.h"
#include "runtime/launch_graph.h"

namespace fusile::cuda {

/// The executables must be loaded, and be those of `gpu`.
std::unique_ptr<runtime::LaunchGraph> make_launch_graph(const runtime::LaunchList& launches,
                                                        const GpuContext& gpu);

/// Whether work that is queued on `stream` goes into a graph of the caller's.
bool is_capturing(Stream stream, const GpuContext& gpu);

}  // namespace fusile::cuda
