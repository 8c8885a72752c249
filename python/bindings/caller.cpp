#include "caller.h"

#include <algorithm>
#include <charconv>

#include "compiler/arguments.h"
#include "runtime/stats.h"
#include "support/error.h"

namespace fusile::python {
namespace {

using runtime::Place;
using runtime::Tensor;
using Kind = ir::Argument::Kind;

bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

runtime::Argument read_integer(nb::handle object, Kind expected, Role role) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  if (expected == Kind::Real) return nb::cast<double>(nb::float_(object));
  throw Error("{} is {}, which does not fit 64 bits. Pass a smaller integer.", role,
              nb::str(object).c_str());
}

/// Where it matters: the stride of an extent of 1 does not.
bool has_strides(const Tensor& tensor, const Tensor& declared) {
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] != declared.strides[dim]) return false;
  }
  return true;
}

bool is_whole(const Tensor& part, const Tensor& base) {
  return part.data == base.data && part.shape == base.shape && part.strides == base.strides;
}

/// A copy, in `library`, of host memory that belongs to another.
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
  if (!is_list_or_tuple(arguments)) {
    throw Error("the inputs must be a list or a tuple, but are a {}. Put them in a list.",
                nb::inst_name(arguments).c_str());
  }
  // A tuple, so that nothing changes under us while the GIL is let go.
  const nb::tuple objects(arguments);
  compiler::check_count(program.graph(), objects.size());
  arguments_.reserve(objects.size());
  inputs_.resize(objects.size());
  for (size_t i = 0; i < objects.size(); ++i) read_argument(objects[i], i);
  place = program.check(arguments_, requested_place(device));

  const Torch* torch = Torch::if_used();
  const auto is_torch = [&](const Array& input) { return input.library == torch; };
  if (wants_torch || !place.is_host() ||
      (torch != nullptr && std::ranges::any_of(inputs_, is_torch))) {
    torch_ = &Torch::get();
  }
  library_ = torch_ != nullptr ? torch_ : &numpy_library();
  traces = torch != nullptr && torch->is_profiling();
  if (!place.is_host()) stream = torch_->current_stream(place.gpu);
}

void PythonCaller::read_argument(nb::handle object, size_t number) {
  const Role role{"input", number};
  const Kind expected = program_.graph().arguments[number].kind;
  if (PyLong_Check(object.ptr())) {
    arguments_.push_back(read_integer(object, expected, role));
    return;
  }
  if (PyFloat_CheckExact(object.ptr())) {
    arguments_.emplace_back(PyFloat_AS_DOUBLE(object.ptr()));
    return;
  }

  std::optional<Array> array = read_array(object, role);
  if (!array && PyFloat_Check(object.ptr())) return read_argument(nb::float_(object), number);
  if (!array) {
    throw Error("{} is a {}. Pass a PyTorch tensor, a NumPy or DLPack array, or a number.", role,
                nb::inst_name(object).c_str());
  }
  // NumPy's scalars, and other 0-d arrays on the host, also serve as numbers.
  if (expected != Kind::Tensor && array->tensor.shape.empty() && array->tensor.place.is_host()) {
    return read_argument(array->object.attr("item")(), number);
  }
  arguments_.emplace_back(std::move(array->tensor));
  inputs_[number] = {.object = std::move(array->object), .library = array->library};
}

std::optional<Place> PythonCaller::requested_place(nb::handle device) const {
  if (device.is_none()) return std::nullopt;
  const std::string name = nb::str(device).c_str();
  if (name == "cpu") return Place{};
  if (name == "cuda") {
    for (const runtime::Argument& argument : arguments_) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      if (tensor != nullptr && !tensor->place.is_host()) return tensor->place;
    }
    return Place{Torch::get().current_gpu()};
  }
  Place numbered;
  std::from_chars(name.data() + name.find(':') + 1, name.data() + name.size(), numbered.gpu);
  if (numbered.gpu >= 0 && name == to_string(numbered)) return numbered;
  throw Error("the device is '{}'. Ask for 'cpu', 'cuda' or one such as 'cuda:0'.", name);
}

nb::list PythonCaller::run(compiler::Report* timed) {
  Torch::adopt_thread_count();
  mark_updates();  // first, since a call that fails may have written some
  const compiler::Program::Finished finished = program_.run(arguments_, *this, timed);
  nb::list outputs;
  for (const int buffer : finished.buffers) outputs.append(buffers_[buffer].object);
  for (const int64_t size : finished.sizes) outputs.append(size);
  return outputs;
}

nb::list PythonCaller::inspect() {
  nb::list results;
  for (const auto& [step, origin, buffer] : program_.inspect(arguments_, *this))
    results.append(nb::make_tuple(step, origin, buffers_[buffer].object));
  return results;
}

void PythonCaller::mark_updates() const {
  if (torch_ == nullptr || program_.graph().updates.empty()) return;
  nb::list tensors;
  for (const ir::Update& update : program_.graph().updates) {
    const Array& input = inputs_[update.argument];
    if (input.library == torch_) tensors.append(input.object);
  }
  torch_->mark_changed(tensors);
}

Array& PythonCaller::held(int buffer) {
  if (buffer >= buffers_.size()) buffers_.resize(buffer + 1);
  return buffers_[buffer];
}

void* PythonCaller::allocate(int buffer, const Tensor& layout) {
  return (held(buffer) = library_->allocate(layout)).tensor.data;
}

void PythonCaller::release(int buffer) { buffers_[buffer] = {}; }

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
  // A view leaves autograd's history behind.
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

void PythonCaller::run_detached(const std::function<void()>& work) {
  const GilRelease released;
  detached_ = &released;
  work();
}

void PythonCaller::check_interrupt() { detached_->check_signals(); }

void PythonCaller::trace(const runtime::Launch& step, const std::function<void()>& launch) {
  Torch::get().record("fusile::" + step.executable->name, launch);
}

}  // namespace fusile::python
