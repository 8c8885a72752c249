// Runs one call again and again, by different plans, and leaves no trace of that.
#pragma once

#include "compiler/autotune.h"
#include "runtime/snapshot.h"
#include "runtime/weights.h"

namespace fusile::compiler {

struct Trial {
  std::unique_ptr<PlanTable::Entry> entry;
  /// For each step: equal for kernels that do the same work in the same way. A library call has
  /// none.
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

  /// Loads and checks them. Those that agree then take turns, and each gets its median times. They
  /// must outlive this object, whose weights know them by address.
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
  /// What the losers have prepared must not stay with the caller's.
  std::unique_ptr<runtime::Weights> weights_;
  std::vector<runtime::Snapshot> updated_;  // the arguments as they came
  std::optional<std::vector<runtime::Snapshot>> expected_;
  int done_ = 0, total_ = 0;
};

}  // namespace fusile::compiler
