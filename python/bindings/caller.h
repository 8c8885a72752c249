// One call of a program from Python.
#pragma once

#include "array_caller.h"
#include "compiler/program.h"

namespace fusile::python {

class PythonCaller final : public ArrayCaller {
 public:
  /// Reads and checks the arguments. `device` is None or a name such as "cuda:0".
  PythonCaller(const compiler::Program& program, nb::handle callees, nb::handle arguments,
               nb::handle device, bool wants_torch);

  /// Returns the outputs and then the size outputs.
  nb::list run(compiler::Report* timed = nullptr);
  /// See Program::inspect. Gives a step, an origin and an array for each result.
  nb::list inspect();

  const runtime::Callee* native(int callee) const override;
  void call(const runtime::Call& step, std::span<const runtime::Tensor> operands,
            std::span<const int64_t> sizes, std::span<runtime::Tensor> results) override;

 private:
  std::optional<runtime::Place> requested_place(nb::handle device) const;
  nb::object to_operand(int buffer, const runtime::Tensor& operand);
  Array from_result(nb::handle object, Role role, const runtime::Tensor& declared,
                    std::span<const runtime::Tensor> others) const;

  const compiler::Program& program_;
  nb::handle callees_;
};

}  // namespace fusile::python
