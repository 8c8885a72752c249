// The interface to the library that makes a call: PyTorch, NumPy or plain C++.
#pragma once

#include "runtime/plan.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace fusile::runtime {

class Weights;

/// Lives for one call, and holds the buffers that it makes, by their number in the plan.
class Caller {
 public:
  virtual ~Caller() = default;

  /// Makes a buffer of this type, shape, strides and place. Its address is a multiple of 16. The
  /// arena is numbered one past the plan's last buffer.
  virtual void* allocate(int buffer, const Tensor& layout) = 0;
  /// No later step needs the buffer. A plan never releases its outputs.
  virtual void release(int buffer) = 0;
  /// An output buffer, once the plan has run.
  virtual const Tensor& output(int buffer) const = 0;

  /// The C++ function behind a callee, or null if it must go through `call`.
  virtual const Callee* native(int /*callee*/) const { return nullptr; }
  /// Runs a callee that allocates its own results. On entry, `results` holds the required layout of
  /// each of `step.results`. On return it also holds their addresses.
  virtual void call(const Call& step, std::span<const Tensor> /*operands*/,
                    std::span<const int64_t> /*sizes*/, std::span<Tensor> /*results*/) {
    throw Error("the graph calls callee {}, which the program was not given.", step.callee);
  }

  /// Runs `work`, which takes a while and calls none of the methods above.
  virtual void run_detached(const std::function<void()>& work) { work(); }
  /// Called now and then from within `run_detached`, on its thread. Throws to stop the work.
  virtual void check_interrupt() {}

  /// If `traces` is set, each launch goes through `trace`, which must run it.
  virtual void trace(const Launch& /*step*/, const std::function<void()>& launch) { launch(); }
  bool traces = false;
  /// Whether consecutive launches should go to the device as one graph, where it has graphs.
  bool replays = false;

  const Weights* weights = nullptr;  // if the program has any
  const Plan* plan = nullptr;        // set when it starts to run
  Place place;
  void* stream = nullptr;
};

}  // namespace fusile::runtime
