// Times other plans for a call on its own device and data, and keeps what is fastest.
//
// Candidates are whole plans, timed step by step, so that each kernel finds the caches in the same
// state as in real use. First the library is tried in place of each kind of product, and then each
// of the target's variations on its schedules. The winners are put together, and must beat the
// default as a whole.
#pragma once

#include "compiler/plan_table.h"
#include "runtime/caller.h"

namespace fusile::compiler {

/// Called before each run of a candidate, with the number of runs done and their total. It should
/// restore the random state of library calls, and may throw to stop the work.
using TrialListener = std::function<void(int done, int total)>;

/// A loaded plan for a call that none admits, and for sizes near it. The arguments are left as they
/// were. The choices are kept in the cache, and a later process times nothing.
std::unique_ptr<PlanTable::Entry> autotune(const ir::Graph& graph, const PlanTable& table,
                                           std::span<const runtime::Argument> arguments,
                                           const std::vector<int64_t>& values,
                                           runtime::Caller& caller, const TrialListener& listener);

}  // namespace fusile::compiler
