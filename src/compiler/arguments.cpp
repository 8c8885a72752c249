#include "compiler/arguments.h"

#include <algorithm>

#include "compiler/devices.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace fusile::compiler {
namespace {

using runtime::Argument;
using runtime::Place;
using runtime::Tensor;
using Kind = ir::Argument::Kind;

std::string describe(const ir::Argument& expected) {
  if (expected.kind == Kind::Integer) return "an integer";
  if (expected.kind == Kind::Real) return "a number";
  return format("a tensor of dtype {} and rank {}", expected.dtype, expected.rank);
}

std::string describe(const Argument& given) {
  if (const auto* integer = std::get_if<int64_t>(&given)) return format("the integer {}", *integer);
  const auto* tensor = std::get_if<Tensor>(&given);
  if (tensor == nullptr) return "a float";
  return format("a tensor of dtype {} and rank {} (shape {})", tensor->dtype, tensor->shape.size(),
                tensor->shape);
}

bool fits(const ir::Argument& expected, const Argument& given) {
  const auto* tensor = std::get_if<Tensor>(&given);
  if (expected.kind == Kind::Integer) return std::holds_alternative<int64_t>(given);
  if (expected.kind == Kind::Real) return tensor == nullptr;
  return tensor != nullptr && tensor->dtype == expected.dtype &&
         tensor->shape.size() == expected.rank;
}

void check_memory(size_t number, const Tensor& tensor) {
  if (tensor.strides.size() != tensor.shape.size() ||
      std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent < 0; })) {
    throw Error(
        "input {} has shape {} and strides {}. Give one stride for each extent, and no "
        "negative extent.",
        number, tensor.shape, tensor.strides);
  }
  if (is_empty(tensor)) return;
  if (tensor.data == nullptr) {
    throw Error("input {} has shape {} but no memory. Pass a tensor that holds data.", number,
                tensor.shape);
  }
  if (runtime::misalignment(tensor.data) % ir::bytes(tensor.dtype) != 0) {
    throw Error("input {} is {}, but its address is no multiple of {} bytes. Pass an aligned copy.",
                number, tensor.dtype, ir::bytes(tensor.dtype));
  }
}

void check_destination(int number, const Tensor& tensor, Place place) {
  if (!tensor.writable) {
    throw Error(
        "input {} is written to, but it is read-only or cannot be used in place. Pass a "
        "writable copy.",
        number);
  }
  if (may_overlap_itself(tensor)) {
    throw Error(
        "input {} is written to, but with shape {} and strides {} some of its elements "
        "share memory. Pass a contiguous copy.",
        number, tensor.shape, tensor.strides);
  }
  if (tensor.place != place) {
    throw Error(
        "input {} is written to, but it is on device {} and the call runs on {}. Move it "
        "there.",
        number, tensor.place, place);
  }
}

/// As in PyTorch, a 0-d tensor on the host counts as a scalar, and may be used with tensors on any
/// device.
bool goes_anywhere(const Tensor& tensor) { return tensor.shape.empty() && tensor.place.is_host(); }

Place common_place(std::span<const Argument> arguments, std::optional<Place> place) {
  std::optional<size_t> first;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    if (tensor == nullptr || goes_anywhere(*tensor) || tensor->place == place) continue;
    if (place) {
      throw Error("input {} is on device {}, but {} {}. Move all tensors to one device.", i,
                  tensor->place, first ? format("input {} is on", *first) : "the call asks for",
                  *place);
    }
    place = tensor->place;
    first = i;
  }
  return place.value_or(Place{});
}

bool updates_overlap(const ir::Graph& graph, std::span<const Argument> arguments) {
  if (graph.updates.empty()) return false;
  std::vector<bool> is_updated(arguments.size());
  for (const ir::Update& update : graph.updates) is_updated[update.argument] = true;

  struct Span {
    runtime::Extent extent;
    bool is_updated;
  };
  std::vector<Span> spans;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    if (tensor != nullptr && !is_empty(*tensor))
      spans.push_back({extent_of(*tensor), is_updated[i]});
  }
  // An optimiser step updates hundreds of tensors, so sweep rather than compare all pairs.
  std::ranges::sort(spans, {}, [](const Span& span) { return span.extent.start; });
  uintptr_t any_end = 0;
  uintptr_t updated_end = 0;
  for (const Span& span : spans) {
    if (span.extent.start < (span.is_updated ? any_end : updated_end)) return true;
    any_end = std::max(any_end, span.extent.end());
    if (span.is_updated) updated_end = std::max(updated_end, span.extent.end());
  }
  return false;
}

}  // namespace

void check_count(const ir::Graph& graph, size_t count) {
  if (count == graph.arguments.size()) return;
  throw Error("the program takes {} inputs, but got {}. Pass one for each, in the order defined.",
              graph.arguments.size(), count);
}

Place check_arguments(const ir::Graph& graph, std::span<const Argument> arguments,
                      std::optional<Place> requested) {
  check_count(graph, arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!fits(graph.arguments[i], arguments[i])) {
      throw Error("input {} must be {}, but is {}. Convert it, or define the program for it.", i,
                  describe(graph.arguments[i]), describe(arguments[i]));
    }
    if (const auto* tensor = std::get_if<Tensor>(&arguments[i])) check_memory(i, *tensor);
  }
  const Place place = common_place(arguments, requested);
  for (const ir::Update& update : graph.updates) {
    check_destination(update.argument, std::get<Tensor>(arguments[update.argument]), place);
  }
  return place;
}

void check_weights(const ir::Graph& graph, const runtime::Weights& weights, Place place,
                   const runtime::Device& device) {
  if (weights.size() != graph.weights.size())
    throw Error("the program has {} weights, but got {}.", graph.weights.size(), weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const auto& [dtype, shape, strides] = graph.weights[i];
    const Tensor& given = weights[i];
    bool fits = given.dtype == dtype && given.shape == shape && given.place == place;
    for (size_t dim = 0; fits && !is_empty(given) && dim < shape.size(); ++dim)
      fits = shape[dim] == 1 || given.strides[dim] == strides[dim];
    if (!fits) {
      throw Error(
          "weight {} must be {} with shape {} and strides {} on {}, but is {} with {} and {} on "
          "{}.",
          i, dtype, shape, strides, place, given.dtype, given.shape, given.strides, given.place);
    }
    const bool is_gpu = !place.is_host() || device.is_simulated();
    if (is_gpu && runtime::misalignment(given.data) != 0) {
      throw Error("weight {} does not start at a multiple of {} bytes. Pass an aligned copy.", i,
                  runtime::kAlignment);
    }
  }
}

std::vector<int64_t> symbol_values(const ir::Graph& graph, std::span<const Argument> arguments,
                                   Place place) {
  std::vector<int64_t> values(graph.symbol_count);
  values[ir::kOverlap.id] = updates_overlap(graph, arguments) ? 1 : 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ir::Argument& argument = graph.arguments[i];
    if (argument.kind == Kind::Integer) {
      values[argument.integer().id] = std::get<int64_t>(arguments[i]);
    } else if (argument.kind == Kind::Tensor) {
      const auto& tensor = std::get<Tensor>(arguments[i]);
      for (int dim = 0; dim < argument.rank; ++dim) {
        values[argument.extent(dim).id] = tensor.shape[dim];
        values[argument.stride(dim).id] = tensor.strides[dim];
      }
      const bool is_copied = tensor.place != place;
      values[argument.misalignment().id] = is_copied ? 0 : runtime::misalignment(tensor.data);
    }
  }
  return values;
}

std::vector<std::string> symbol_names(const ir::Graph& graph) {
  std::vector<std::string> names(graph.symbol_count);
  names[ir::kOverlap.id] = "inputs_overlap";
  for (size_t i = 0; i < graph.arguments.size(); ++i) {
    const ir::Argument& argument = graph.arguments[i];
    if (argument.kind == Kind::Integer) {
      names[argument.integer().id] = format("in{}", i);
    } else if (argument.kind == Kind::Tensor) {
      for (int dim = 0; dim < argument.rank; ++dim) {
        names[argument.extent(dim).id] = format("in{}.shape[{}]", i, dim);
        names[argument.stride(dim).id] = format("in{}.strides[{}]", i, dim);
      }
      names[argument.misalignment().id] = format("in{}.misalignment", i);
    }
  }
  return names;
}

std::span<void* const> frozen_addresses(const ir::Graph& graph, const runtime::Plan& plan,
                                        const runtime::Weights* weights, runtime::Caller& caller) {
  if (graph.weights.empty()) return {};
  if (weights == nullptr) throw Error("the program has weights, but the call gives none.");
  const std::vector<void*>* addresses = weights->find(plan);
  if (addresses != nullptr) return *addresses;
  const runtime::Device& device = device_at(caller.place);
  check_weights(graph, *weights, caller.place, device);
  caller.run_detached([&] {
    const Interruptible preparing([&] { caller.check_interrupt(); });
    addresses = &weights->prepare(plan, device, memory_at(caller.place), caller.stream);
  });
  return *addresses;
}

}  // namespace fusile::compiler
