// A plan prepared for fast execution: its expressions are compiled to slots, and each step lists
// the buffers that die at it.
#pragma once

#include <mutex>

#include "runtime/arena.h"
#include "runtime/arithmetic.h"
#include "runtime/plan.h"
#include "runtime/replay.h"

namespace fusile::runtime {

/// Calls on any number of threads share one.
class PreparedPlan {
 public:
  struct Layout {
    std::vector<Slot> shape, strides;
    Slot offset = 0;  // of an operand
  };
  struct BufferUse {
    Layout layout;
    bool is_output = false;
    bool is_in_call = false;  // an operand or a result of a library call
    int first_step = -1, last_step = -1;
  };
  struct StepUse {
    std::vector<Slot> sizes;
    std::vector<Layout> operands;
    std::vector<int> last_uses;  // buffers that are dead after this step
    /// Set on the first of several consecutive launches: how many there are, and their graphs.
    size_t run_length = 1;
    std::unique_ptr<Replay> replay{};
  };

  /// The temporaries that share a block at some sizes, and where they lie in it.
  struct Arena {
    std::vector<int64_t> values;
    std::vector<int> members;
    ArenaLayout layout;
    int64_t member_bytes = 0;
  };

  PreparedPlan(Plan plan, int symbol_count);

  /// `values` starts with the call's size symbols. If they meet the guards, it is extended to
  /// hold every slot.
  bool admits(std::vector<int64_t>& values) const;
  /// Builds and loads the kernels, several at a time. See `run_in_parallel` for `poll`.
  void load(const std::function<void()>& poll) const;

  /// The layout for `values`, which `admits` has extended. Temporaries larger than `most_bytes` are
  /// left out. The latest layout is cached by `values` alone, so `most_bytes` must be the same in
  /// every call.
  std::shared_ptr<const Arena> arena(std::span<const int64_t> values, int64_t most_bytes) const;

  const Plan& plan() const { return plan_; }
  const std::vector<BufferUse>& buffers() const { return buffers_; }
  const std::vector<StepUse>& steps() const { return steps_; }
  const std::vector<Slot>& size_outputs() const { return size_outputs_; }

 private:
  struct Guard {
    Slot value;
    Slot ready;  // it can be checked once the slots before this are filled
  };

  StepUse prepare(const Launch& launch);
  StepUse prepare(const Call& call);
  void find_lifetimes();
  void find_runs();

  Plan plan_;
  Arithmetic arithmetic_;
  std::vector<Guard> guards_;
  std::vector<BufferUse> buffers_;
  /// The buffers that only this plan's kernels see, in the order of their first steps.
  std::vector<int> temporaries_;
  std::vector<StepUse> steps_;
  std::vector<Slot> size_outputs_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Arena> latest_arena_;
};

}  // namespace fusile::runtime
