#include "caller.h"

#include <algorithm>

#include "runtime/stats.h"
#include "support/error.h"

namespace fusile::python {
namespace {

using runtime::Place;
using runtime::Tensor;
using Kind = ir::Argument::Kind;

/// Ignores the strides of axes of extent 1.
bool has_strides(const Tensor& tensor, const Tensor& declared) {
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] != declared.strides[dim]) return false;
  }
  return true;
}

bool is_whole(const Tensor& part, const Tensor& base) {
  return part.data == base.data && part.shape == base.shape && part.strides == base.strides;
}

/// Copies host memory that belongs to another array library into a new array of `library`.
nb::object adopt(const Library& library, nb::handle owner, const Tensor& source) {
  Tensor layout = source;
  for (int64_t& stride : layout.strides) stride = std::abs(stride);
  const Array copy = library.allocate(layout);
  numpy_library().copy(numpy_view(copy.object, copy.tensor), numpy_view(owner, source));
  return copy.object;
}

}  // namespace

PythonCaller::PythonCaller(const compiler::Program& program, nb::handle callees,
                           nb::handle arguments, nb::handle device, bool wants_torch)
    : program_(program), callees_(callees) {
  const std::vector<ir::Argument>& expected = program.graph().arguments;
  read_inputs(arguments,
              [&](size_t i) { return i < expected.size() ? expected[i].kind : Kind::Tensor; });
  place = program.check(arguments_, requested_place(device));
  choose_library(wants_torch);
}

std::optional<Place> PythonCaller::requested_place(nb::handle device) const {
  if (device.is_none()) return std::nullopt;
  const std::string name = nb::str(device).c_str();
  if (name == "cuda") {
    for (const runtime::Argument& argument : arguments_) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      if (tensor != nullptr && !tensor->place.is_host()) return tensor->place;
    }
    return Place{Torch::get().current_gpu()};
  }
  if (const std::optional<Place> named = runtime::place_named(name)) return named;
  throw Error("the device is '{}'. Ask for 'cpu', 'cuda' or one such as 'cuda:0'.", name);
}

nb::list PythonCaller::run(compiler::Report* timed) {
  Torch::adopt_thread_count();
  std::vector<size_t> updated;
  for (const ir::Update& update : program_.graph().updates) updated.push_back(update.argument);
  mark_changed(updated);
  const compiler::Program::Finished finished = program_.run(arguments_, *this, timed);
  return outputs(finished.buffers, finished.sizes);
}

nb::list PythonCaller::inspect() {
  nb::list results;
  for (const auto& [step, origin, buffer] : program_.inspect(arguments_, *this))
    results.append(nb::make_tuple(step, origin, buffers_[buffer].object));
  return results;
}

const runtime::Callee* PythonCaller::native(int callee) const { return program_.native(callee); }

void PythonCaller::call(const runtime::Call& step, std::span<const Tensor> operands,
                        std::span<const int64_t> sizes, std::span<Tensor> results) {
  nb::list arguments;
  for (size_t i = 0; i < operands.size(); ++i) {
    arguments.append(to_operand(step.operands[i].buffer, operands[i]));
  }
  for (const int64_t size : sizes) arguments.append(size);

  count(runtime::Stat::Fallbacks);
  nb::object returned = callees_[step.callee](*arguments);
  if (!is_list_or_tuple(returned)) returned = nb::make_tuple(returned);

  std::vector<Tensor> others(operands.begin(), operands.end());
  for (size_t i = 0; i < results.size(); ++i) {
    if (step.results[i] < 0) continue;
    const nb::object object = i < nb::len(returned) ? nb::object(returned[i]) : nb::none();
    Array& result = held(step.results[i]);
    result = from_result(object, {"a library call's result", i}, results[i], others);
    results[i].data = result.tensor.data;
    others.push_back(result.tensor);
  }
}

nb::object PythonCaller::to_operand(int buffer, const Tensor& operand) {
  if (const Array& own = held(buffer); own.object.is_valid()) {
    return is_whole(operand, own.tensor) ? own.object : library_->view(own, operand);
  }
  const int number = plan->buffers[buffer].argument;
  const Array& input = inputs_[number];
  if (input.library != library_) return adopt(*library_, input.object, operand);
  const auto& whole = std::get<Tensor>(arguments_[number]);
  // A tensor that requires a gradient is passed as a view, which has no autograd history.
  if (is_whole(operand, whole) && (torch_ == nullptr || !torch_->requires_grad(input.object))) {
    return input.object;
  }
  return library_->view({input.object, {.data = whole.data}}, operand);
}

Array PythonCaller::from_result(nb::handle object, Role role, const Tensor& declared,
                                std::span<const Tensor> others) const {
  std::optional<Array> result;
  if (library_->owns(object)) result = library_->read(object, role);
  const auto describe = [](const Tensor& tensor) {
    return format("{} of shape {} on {}", tensor.dtype, tensor.shape, tensor.place);
  };
  if (!result || result->tensor.dtype != declared.dtype || result->tensor.shape != declared.shape ||
      result->tensor.place != declared.place) {
    throw Error("{} is {}, but was declared as {}. Correct the op or its fake implementation.",
                role,
                result ? describe(result->tensor) : format("a {}", nb::inst_name(object).c_str()),
                describe(declared));
  }

  // Later kernels count on the declared layout, and may write to the memory.
  const Tensor& tensor = result->tensor;
  const runtime::Extent extent = extent_of(tensor);
  const auto shares_memory = [&](const Tensor& other) { return extent.meets(extent_of(other)); };
  if (has_strides(tensor, declared) && runtime::misalignment(tensor.data) == 0 && tensor.writable &&
      std::ranges::none_of(others, shares_memory)) {
    return *std::move(result);
  }
  Array copy = library_->allocate(declared);
  library_->copy(copy.object, result->object);
  return copy;
}

}  // namespace fusile::python
