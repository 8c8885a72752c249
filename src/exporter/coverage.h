// Makes plans until every size that a model takes has one.
#pragma once

#include "exporter/domain.h"
#include "runtime/plan.h"
#include "sym/oracle.h"

namespace fusile::exporter {

struct CoveringPlan {
  runtime::Plan plan;
  InSizes in_sizes;
  /// Over the model's sizes. Those that provably hold in the whole domain are left out.
  std::vector<sym::Cond> guards, preferences;
};

using Planner = std::function<runtime::Plan(const ir::Graph&, sym::Oracle&)>;

/// The first plan is for the example sizes. Up to `most_for_speed` others are for likely sizes at
/// which an existing plan is correct but has preferences that do not hold. `listener` is told how
/// many there are so far.
std::vector<CoveringPlan> cover(const Domain& domain, const Planner& planner, int most_for_speed,
                                const std::function<void(int)>& listener);

}  // namespace fusile::exporter
