#pragma once

#include "runtime/caller.h"
#include "runtime/device.h"
#include "runtime/prepared_plan.h"

namespace fusile::runtime {

/// Runs a loaded plan that has admitted `values`. The outputs are left in `caller`. `frozen` has
/// the addresses that `Weights` gives, if the plan has any frozen buffers. If `seconds` is given,
/// each step is waited for, and its time is appended there.
void execute(const PreparedPlan& plan, std::span<const int64_t> values,
             std::span<const Argument> arguments, std::span<void* const> frozen,
             const Device& device, Caller& caller, std::vector<double>* seconds = nullptr);

}  // namespace fusile::runtime
