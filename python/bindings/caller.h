// One call of a program from Python.
#pragma once

#include "compiler/program.h"
#include "gil.h"
#include "torch_library.h"

namespace fusile::python {

class PythonCaller final : public runtime::Caller {
 public:
  /// Reads and checks the arguments. `device` is None or a name such as "cuda:0".
  PythonCaller(const compiler::Program& program, nb::handle callees, nb::handle arguments,
               nb::handle device, bool wants_torch);

  std::span<const runtime::Argument> arguments() const { return arguments_; }
  /// The outputs and then the size outputs.
  nb::list run(compiler::Report* timed = nullptr);
  /// See Program::inspect. Gives a step, an origin and an array for each result.
  nb::list inspect();

  void* allocate(int buffer, const runtime::Tensor& layout) override;
  void release(int buffer) override;
  const runtime::Tensor& output(int buffer) const override { return buffers_[buffer].tensor; }
  const runtime::Callee* native(int callee) const override;
  void call(const runtime::Call& step, std::span<const runtime::Tensor> operands,
            std::span<const int64_t> sizes, std::span<runtime::Tensor> results) override;
  void run_detached(const std::function<void()>& work) override;
  void check_interrupt() override;
  void trace(const runtime::Launch& step, const std::function<void()>& launch) override;

 private:
  void read_argument(nb::handle object, size_t number);
  std::optional<runtime::Place> requested_place(nb::handle device) const;
  void mark_updates() const;

  Array& held(int buffer);
  nb::object to_operand(int buffer, const runtime::Tensor& operand);
  Array from_result(nb::handle object, Role role, const runtime::Tensor& declared,
                    std::span<const runtime::Tensor> others) const;

  const compiler::Program& program_;
  nb::handle callees_;
  const Torch* torch_ = nullptr;          // if it is the call's library
  const Library* library_ = nullptr;      // of the outputs and operands
  const GilRelease* detached_ = nullptr;  // within `run_detached`

  std::vector<runtime::Argument> arguments_;
  std::vector<Array> inputs_;   // by argument; their tensors are in `arguments_`
  std::vector<Array> buffers_;  // by buffer
};

}  // namespace fusile::python
