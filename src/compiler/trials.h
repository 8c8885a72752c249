// Runs one call repeatedly with different plans, and restores its arguments afterwards.
#pragma once

#include "compiler/autotune.h"
#include "runtime/snapshot.h"
#include "runtime/weights.h"

namespace fusile::compiler {

struct Trial {
  std::unique_ptr<PlanTable::Entry> entry;
  /// For each step, a key that is equal for identical kernels. Empty for a library call.
  std::vector<std::string> kernels;
  bool agrees = true;           // with the first that was run
  std::vector<double> seconds;  // for each step
  double total_seconds = 0;     // of a whole call, with no waits between the steps

  const runtime::Plan& plan() const { return entry->prepared.plan(); }
};

class Trials {
 public:
  Trials(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
         runtime::Caller& caller, const TrialListener& listener);

  /// Loads the trials and checks their results. Those that agree are then run in turn, and each
  /// gets its median times. They must outlive this object, because `weights_` identifies plans by
  /// address.
  void race(const std::vector<Trial*>& field, bool by_steps);

 private:
  /// Returns the time of each step, or else of the whole. `results` gets the outputs and updates.
  std::vector<double> run(const Trial& trial, bool by_steps,
                          std::vector<runtime::Snapshot>* results = nullptr);
  void check(Trial& trial);

  const ir::Graph& graph_;
  std::span<const runtime::Argument> arguments_;
  runtime::Caller& caller_;
  const TrialListener& listener_;
  const runtime::Device& device_;
  /// Separate from the caller's weights, so that buffers prepared for losing plans are freed.
  std::unique_ptr<runtime::Weights> weights_;
  std::vector<runtime::Snapshot> updated_;  // the original contents of updated arguments
  std::optional<std::vector<runtime::Snapshot>> expected_;
  int done_ = 0, total_ = 0;
};

}  // namespace fusile::compiler
