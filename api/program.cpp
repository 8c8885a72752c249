#include "compiler/program.h"

#include "access.h"

namespace fusile {

struct detail::Compiled : compiler::Program {
  using compiler::Program::Program;
};

namespace {

static_assert(kCpu == runtime::Place::kHost);

runtime::Tensor tensor_of(const View& view, size_t position) {
  runtime::Tensor tensor{
      view.data, detail::inner(view.dtype), view.shape, view.strides, {view.device}};
  if (!view.strides.empty() && view.strides.size() != view.shape.size())
    throw Error(
        "input {} has the shape {} and the strides {}. Give a stride for each axis, or none.",
        position, view.shape, view.strides);
  tensor.strides.resize(view.shape.size());
  int64_t count = 1;
  for (size_t dim = view.shape.size(); dim-- > 0;) {
    if (view.strides.empty()) tensor.strides[dim] = count;
    if (view.shape[dim] < 0 || __builtin_mul_overflow(count, view.shape[dim], &count))
      throw Error("input {} has the shape {}, which no tensor can have.", position, view.shape);
  }
  if (view.data == nullptr && count > 0)
    throw Error("input {} has {} elements and no data. Set its pointer.", position, count);
  return tensor;
}

std::vector<runtime::Argument> arguments_of(const std::vector<Argument>& arguments) {
  std::vector<runtime::Argument> inner;
  for (const Argument& argument : arguments) {
    if (const auto* view = std::get_if<View>(&argument)) {
      inner.emplace_back(tensor_of(*view, inner.size()));
    } else if (const auto* integer = std::get_if<int64_t>(&argument)) {
      inner.emplace_back(*integer);
    } else {
      inner.emplace_back(std::get<double>(argument));
    }
  }
  return inner;
}

std::optional<runtime::Place> place_of(const RunOptions& options) {
  return options.device ? std::optional(runtime::Place{*options.device}) : std::nullopt;
}

}  // namespace

Program::Program(const Fusion& fusion)
    : compiled_(
          std::make_shared<detail::Compiled>(detail::Access::recording(fusion)->builder.graph())) {}

std::vector<Array> Program::operator()(const std::vector<Argument>& arguments,
                                       const RunOptions& options) const {
  compiler::Outputs outputs =
      (*compiled_)(arguments_of(arguments), place_of(options), options.stream);
  std::vector<Array> arrays;
  for (runtime::Tensor& tensor : outputs.tensors) {
    arrays.push_back({{tensor.data, detail::outer(tensor.dtype), std::move(tensor.shape),
                       std::move(tensor.strides), tensor.place.gpu},
                      outputs.owners[arrays.size()]});
  }
  return arrays;
}

std::vector<Kernel> Program::kernels(const std::vector<Argument>& arguments,
                                     const RunOptions& options) const {
  const compiler::Report report = compiled_->report(arguments_of(arguments), place_of(options));
  std::vector<Kernel> kernels;
  for (const compiler::StepReport& step : report.steps)
    kernels.push_back({step.name, step.schedule, step.source});
  return kernels;
}

}  // namespace fusile
