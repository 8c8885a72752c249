// A graph that can be called: it keeps a plan for each device and class of sizes that it has met.
#pragma once

#include <optional>

#include "compiler/choices.h"
#include "runtime/caller.h"

namespace fusile::compiler {

class PlanTable;

struct StepReport {
  int callee = -1;  // of a library call; a kernel has -1 and the next four fields instead
  std::string name{}, schedule{}, source{}, boundary{};
  std::vector<int> origins{};
  int64_t bytes = 0;
  std::optional<double> seconds{};
  std::vector<Candidate> candidates{};  // that the autotuner timed
};

struct Report {
  std::vector<std::string> guards;  // over names such as `in0.shape[1]`
  std::vector<StepReport> steps;
};

struct Outputs {
  std::vector<runtime::Tensor> tensors;
  std::vector<std::shared_ptr<void>> owners;  // of each tensor's memory
  std::vector<int64_t> sizes;
};

/// All methods may be called from several threads at once.
class Program {
 public:
  explicit Program(ir::Graph graph, std::vector<runtime::Callee> callees = {});
  ~Program();

  const ir::Graph& graph() const { return graph_; }

  /// Runs where the arguments lie, or at `place` if they do not say. On a GPU the work is only
  /// queued, on `stream`. Compiles first if no plan fits; raises an Error on bad arguments.
  Outputs operator()(std::span<const runtime::Argument> arguments,
                     std::optional<runtime::Place> place = std::nullopt,
                     void* stream = nullptr) const;

  /// The plan for these arguments. Nothing is built or run.
  Report report(std::span<const runtime::Argument> arguments,
                std::optional<runtime::Place> place = std::nullopt) const;
  /// Whether a call on these arguments would find its plan made and loaded.
  bool is_ready(std::span<const runtime::Argument> arguments,
                std::optional<runtime::Place> place = std::nullopt) const;
  /// The plan that the latest call ran. Byte counts are for the call that the plan was compiled
  /// for.
  std::optional<Report> last_report() const;

  // For bindings, whose own library allocates the outputs and runs the callees.

  /// Checks the arguments, and says where a call on them runs.
  runtime::Place check(std::span<const runtime::Argument> arguments,
                       std::optional<runtime::Place> place) const;

  struct Finished {
    std::span<const int> buffers;  // the outputs, by the numbers that the caller holds them under
    std::vector<int64_t> sizes;
  };
  /// Runs on checked arguments at `caller.place`. With `timed`, reports each step and its time.
  Finished run(std::span<const runtime::Argument> arguments, runtime::Caller& caller,
               Report* timed = nullptr) const;

  /// Makes the plan for a call by timing candidates, unless it has one. See compiler/autotune.h.
  void tune(std::span<const runtime::Argument> arguments, runtime::Caller& caller,
            const std::function<void(int done, int total)>& listener) const;

  struct Result {
    int step, origin, buffer;
  };
  /// Runs a call that has a plan, and keeps every buffer that holds an op's result alive in
  /// `caller`.
  std::vector<Result> inspect(std::span<const runtime::Argument> arguments,
                              runtime::Caller& caller) const;

  /// Null where the callee is not a C++ one.
  const runtime::Callee* native(int callee) const;

 private:
  ir::Graph graph_;
  std::vector<runtime::Callee> callees_;
  std::unique_ptr<PlanTable> plans_;
};

}  // namespace fusile::compiler
