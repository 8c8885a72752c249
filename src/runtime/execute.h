#pragma once

#include "runtime/caller.h"
#include "runtime/device.h"
#include "runtime/prepared_plan.h"

namespace fusile::runtime {

/// Runs a loaded plan that has admitted `values`. The caller ends up holding the outputs.
/// If `seconds` is given, each step is waited for, and its time is appended there.
void execute(const PreparedPlan& plan, std::span<const int64_t> values,
             std::span<const Argument> arguments, const Device& device, Caller& caller,
             std::vector<double>* seconds = nullptr);

}  // namespace fusile::runtime
