// The part of a call that reads Python arrays and allocates new ones.
#pragma once

#include "gil.h"
#include "ir/graph.h"
#include "runtime/caller.h"
#include "torch_library.h"

namespace fusile::python {

inline bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

class ArrayCaller : public runtime::Caller {
 public:
  /// `kind_of` gives each input's expected kind, so that a 0-d array can be passed as a number.
  void read_inputs(nb::handle inputs, const std::function<ir::Argument::Kind(size_t)>& kind_of);
  /// Call after `place` is set. Outputs are PyTorch tensors if any input is one, or if they are on
  /// a GPU.
  void choose_library(bool wants_torch);
  /// Tells autograd that these inputs are written to. Call it before running the program, since a
  /// run that fails may already have written some.
  void mark_changed(std::span<const size_t> inputs) const;

  std::span<const runtime::Argument> arguments() const { return arguments_; }
  nb::list outputs(std::span<const int> buffers, std::span<const int64_t> sizes) const;

  void* allocate(int buffer, const runtime::Tensor& layout) override;
  void release(int buffer) override;
  const runtime::Tensor& output(int buffer) const override { return buffers_[buffer].tensor; }
  void run_detached(const std::function<void()>& work) override;
  void check_interrupt() override;
  void trace(const runtime::Launch& step, const std::function<void()>& launch) override;

 protected:
  Array& held(int buffer);

  const Torch* torch_ = nullptr;      // set if the call's arrays are PyTorch's
  const Library* library_ = nullptr;  // of the outputs and operands
  std::vector<runtime::Argument> arguments_;
  std::vector<Array> inputs_;   // by argument; their tensors are in `arguments_`
  std::vector<Array> buffers_;  // by buffer

 private:
  void read_argument(nb::handle object, size_t number, ir::Argument::Kind expected);

  const GilRelease* detached_ = nullptr;  // within `run_detached`
};

}  // namespace fusile::python
