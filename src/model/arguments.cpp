#include "model/arguments.h"

#include <sys/random.h>

#include "cpu/device.h"
#include "model/errors.h"

namespace fusile::model {
namespace {

using runtime::Argument;
using runtime::Tensor;
using Kind = Parameter::Kind;
using Role = Parameter::Role;

std::string describe(const Parameter& parameter) {
  if (parameter.kind != Kind::Tensor)
    return parameter.kind == Kind::Integer ? "an integer" : "a number";
  const auto show = [](const Extent& e) { return e.name.empty() ? to_string(e.most) : e.name; };
  return format("a tensor of dtype {} and shape [{}]", parameter.dtype,
                join(parameter.port->extents, ", ", show));
}

std::string describe(const Argument& given) {
  if (const auto* tensor = std::get_if<Tensor>(&given))
    return format("a tensor of dtype {} and shape {}", tensor->dtype, tensor->shape);
  return std::holds_alternative<int64_t>(given) ? "an integer" : "a float";
}

bool fits(const Parameter& parameter, const Argument& given) {
  const auto* tensor = std::get_if<Tensor>(&given);
  if (parameter.kind == Kind::Integer) return std::holds_alternative<int64_t>(given);
  if (parameter.kind == Kind::Real) return tensor == nullptr;
  if (tensor == nullptr || tensor->dtype != parameter.dtype ||
      tensor->shape.size() != parameter.sizes.size()) {
    return false;
  }
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
    if (parameter.sizes[axis] < 0 && tensor->shape[axis] != parameter.port->extents[axis].most)
      return false;
  }
  return true;
}

bool is_dense(const Tensor& tensor, std::span<const int> order) {
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    if (tensor.shape[order[i]] > 1 && tensor.strides[order[i]] != stride) return false;
    stride *= tensor.shape[order[i]];
  }
  return true;
}

}  // namespace

Arguments::Arguments(const Interface& interface, std::span<const Argument> inputs,
                     std::span<const Tensor> state, const Processor& processor, void* stream)
    : sizes(interface.sizes.size()),
      processor_(processor),
      stream_(stream),
      givers_(interface.sizes.size()) {
  if (inputs.size() != interface.inputs.size()) {
    throw ArgumentError(
        "the model takes {} inputs ({}), but got {}.", interface.inputs.size(),
        join(interface.inputs, ", ", [](const Parameter* p) { return p->port->name; }),
        inputs.size());
  }
  all.reserve(interface.parameters.size());
  auto next_input = inputs.begin();
  auto next_state = state.begin();
  for (const Parameter& parameter : interface.parameters) {
    if (parameter.role == Role::Input) all.push_back(take_input(parameter, *next_input++));
    if (parameter.role == Role::State) all.emplace_back(*next_state++);
    if (parameter.role == Role::Seed) all.push_back(make_seed(parameter));
  }
  check_overlap(interface, inputs);
}

Argument Arguments::take_input(const Parameter& parameter, const Argument& given) {
  if (!fits(parameter, given)) {
    throw ArgumentError("input '{}' must be {}, but is {}.", parameter.port->name,
                        describe(parameter), describe(given));
  }
  if (parameter.kind == Kind::Integer) take_size(parameter, 0, std::get<int64_t>(given));
  if (parameter.kind != Kind::Tensor) return given;
  const auto& tensor = std::get<Tensor>(given);
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    take_size(parameter, axis, tensor.shape[axis]);
  return take_memory(parameter, tensor);
}

void Arguments::take_size(const Parameter& parameter, size_t axis, int64_t value) {
  const Extent& extent = parameter.port->extents[axis];
  const auto subject = [&] {
    return parameter.kind == Kind::Integer
               ? format("input '{}' is {}", parameter.port->name, value)
               : format("axis {} of input '{}' has size {}", axis, parameter.port->name, value);
  };
  if (value < extent.least || value > extent.most) {
    throw ArgumentError("{}, outside the range that the model was exported for: {} from {} to {}.",
                        subject(), extent.name.empty() ? "it goes" : extent.name, extent.least,
                        extent.most);
  }
  const int size = parameter.sizes[axis];
  if (size < 0) return;
  if (givers_[size] != nullptr && sizes[size] != value) {
    throw ArgumentError("{}, but must equal {}, which is {} in input '{}'.", subject(), extent.name,
                        sizes[size], givers_[size]->name);
  }
  givers_[size] = parameter.port;
  sizes[size] = value;
}

Tensor Arguments::take_memory(const Parameter& parameter, const Tensor& given) {
  const Port& port = *parameter.port;
  const runtime::Place place = processor_.place();
  if (!given.place.is_host() && given.place != place) {
    throw ArgumentError("input '{}' is on {}, but the model was loaded for {}. Load it for {}.",
                        port.name, given.place, place, given.place);
  }
  if (extent_of(given).bytes == 0) return {.dtype = given.dtype, .place = place};
  if (given.data == nullptr) throw ArgumentError("input '{}' has no memory.", port.name);
  if (port.is_updated && (!given.writable || may_overlap_itself(given))) {
    throw ArgumentError(
        "input '{}' is written to, but it is read-only or some of its elements share memory. Pass "
        "a writable copy.",
        port.name);
  }
  // A plan works out the layout for itself, and reads only the address.
  const bool is_laid_out = is_dense(given, port.order) && runtime::misalignment(given.data) == 0;
  if (is_laid_out && given.place == place) return {given.data, given.dtype, {}, {}, place};
  if (!given.place.is_host()) {
    throw ArgumentError(
        "input '{}' is on a GPU, where it must start at a multiple of 16 bytes and have strides "
        "{}. Pass such a copy.",
        port.name, strides_in_order(given.shape, port.order));
  }

  Tensor on_host{given.data, given.dtype, given.shape, strides_in_order(given.shape, port.order)};
  const size_t bytes = extent_of(on_host).bytes;
  if (!is_laid_out) {
    on_host.data = own(cpu::device(), bytes);
    copy_elements(on_host, given);
  }
  Tensor on_device{on_host.data, given.dtype, {}, {}, place};
  if (!place.is_host()) {
    on_device.data = own(processor_.device(), bytes);
    processor_.device().copy(on_device.data, on_host.data, bytes, stream_);
  }
  copies_.push_back({&given, std::move(on_host), on_device, port.is_updated});
  return on_device;
}

Argument Arguments::make_seed(const Parameter& parameter) {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof(bits)) != 0) throw Error("the system gives no random numbers.");
  if (parameter.kind == Kind::Real) return static_cast<double>(bits >> 11);
  if (parameter.kind == Kind::Integer) {
    const Extent& range = parameter.port->extents[0];
    const auto least = static_cast<uint64_t>(range.least);
    const uint64_t count = static_cast<uint64_t>(range.most) - least + 1;  // 0 for all 2^64
    const auto seed = static_cast<int64_t>(count == 0 ? bits : least + bits % count);
    take_size(parameter, 0, seed);
    return seed;
  }
  Tensor seed{own(processor_.device(), sizeof(bits)), parameter.dtype, {}, {}, processor_.place()};
  processor_.device().store(seed.data, std::as_bytes(std::span(&bits, 1)), stream_);
  return seed;
}

void* Arguments::own(const runtime::Device& device, size_t bytes) {
  return memory_.emplace_back(own_memory(device, bytes, stream_)).get();
}

void Arguments::check_overlap(const Interface& interface, std::span<const Argument> inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!interface.inputs[i]->port->is_updated) continue;
    const runtime::Extent written = extent_of(std::get<Tensor>(inputs[i]));
    for (size_t j = 0; j < inputs.size(); ++j) {
      const auto* other = std::get_if<Tensor>(&inputs[j]);
      if (j == i || other == nullptr || !written.meets(extent_of(*other))) continue;
      throw ArgumentError("input '{}' is written to, but shares memory with '{}'. Pass a copy.",
                          interface.inputs[i]->port->name, interface.inputs[j]->port->name);
    }
  }
}

void Arguments::write_back() const {
  for (const auto& [original, on_host, on_device, is_updated] : copies_) {
    if (!is_updated) continue;
    if (on_device.data != on_host.data)
      processor_.device().copy(on_host.data, on_device.data, extent_of(on_host).bytes, stream_);
    if (on_host.data != original->data) copy_elements(*original, on_host);
  }
}

}  // namespace fusile::model
