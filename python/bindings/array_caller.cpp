#include "array_caller.h"

#include <algorithm>

namespace fusile::python {
namespace {

using runtime::Tensor;
using Kind = ir::Argument::Kind;

runtime::Argument read_integer(nb::handle object, Kind expected, Role role) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  if (expected == Kind::Real) return nb::cast<double>(nb::float_(object));
  throw Error("{} is {}, which does not fit 64 bits. Pass a smaller integer.", role,
              nb::str(object).c_str());
}

}  // namespace

void ArrayCaller::read_inputs(nb::handle inputs, const std::function<Kind(size_t)>& kind_of) {
  if (!is_list_or_tuple(inputs)) {
    throw Error("the inputs must be a list or a tuple, but are a {}. Put them in a list.",
                nb::inst_name(inputs).c_str());
  }
  // Copied to a tuple, so that other threads cannot change it while the GIL is released.
  const nb::tuple objects(inputs);
  arguments_.reserve(objects.size());
  inputs_.resize(objects.size());
  for (size_t i = 0; i < objects.size(); ++i) read_argument(objects[i], i, kind_of(i));
}

void ArrayCaller::read_argument(nb::handle object, size_t number, Kind expected) {
  const Role role{"input", number};
  if (PyLong_Check(object.ptr())) {
    arguments_.push_back(read_integer(object, expected, role));
    return;
  }
  if (PyFloat_CheckExact(object.ptr())) {
    arguments_.emplace_back(PyFloat_AS_DOUBLE(object.ptr()));
    return;
  }

  std::optional<Array> array = read_array(object, role);
  if (!array && PyFloat_Check(object.ptr()))
    return read_argument(nb::float_(object), number, expected);
  if (!array) {
    throw Error("{} is a {}. Pass a PyTorch tensor, a NumPy or DLPack array, or a number.", role,
                nb::inst_name(object).c_str());
  }
  // NumPy's scalars, and other 0-d arrays on the host, also serve as numbers.
  if (expected != Kind::Tensor && array->tensor.shape.empty() && array->tensor.place.is_host()) {
    return read_argument(array->object.attr("item")(), number, expected);
  }
  arguments_.emplace_back(std::move(array->tensor));
  inputs_[number] = {.object = std::move(array->object), .library = array->library};
}

void ArrayCaller::choose_library(bool wants_torch) {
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

void ArrayCaller::mark_changed(std::span<const size_t> inputs) const {
  if (torch_ == nullptr || inputs.empty()) return;
  nb::list tensors;
  for (const size_t i : inputs) {
    if (inputs_[i].library == torch_) tensors.append(inputs_[i].object);
  }
  torch_->mark_changed(tensors);
}

nb::list ArrayCaller::outputs(std::span<const int> buffers, std::span<const int64_t> sizes) const {
  nb::list all;
  for (const int buffer : buffers) all.append(buffers_[buffer].object);
  for (const int64_t size : sizes) all.append(size);
  return all;
}

Array& ArrayCaller::held(int buffer) {
  if (buffer >= buffers_.size()) buffers_.resize(buffer + 1);
  return buffers_[buffer];
}

void* ArrayCaller::allocate(int buffer, const Tensor& layout) {
  return (held(buffer) = library_->allocate(layout)).tensor.data;
}

void ArrayCaller::release(int buffer) { buffers_[buffer] = {}; }

void ArrayCaller::run_detached(const std::function<void()>& work) {
  const GilRelease released;
  detached_ = &released;
  work();
}

void ArrayCaller::check_interrupt() { detached_->check_signals(); }

void ArrayCaller::trace(const runtime::Launch& step, const std::function<void()>& launch) {
  Torch::get().record("fusile::" + step.executable->name, launch);
}

}  // namespace fusile::python
