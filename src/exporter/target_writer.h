#pragma once

#include "exporter/backend.h"
#include "exporter/coverage.h"
#include "runtime/tensor.h"

namespace fusile::exporter {

/// Receives the current activity and its progress. `total` is 0 if it is not known. It may throw to
/// stop the work.
using Listener = std::function<void(const std::string& stage, int done, int total)>;

/// Compiles the kernels of these plans, prepares their weights, and writes all three.
model::Target write_target(Backend& backend, const Domain& domain,
                           std::span<const CoveringPlan> plans,
                           std::span<const runtime::Tensor> weights, ContainerWriter& out,
                           const Listener& listener);

}  // namespace fusile::exporter
