// What a model takes and gives, worked out from its ports.
#pragma once

#include "ir/graph.h"
#include "model/format.h"
#include "runtime/tensor.h"

namespace fusile::model {

/// The named extents of these arguments, each once, in the order in which they first appear. Their
/// values fill the first slots of all of a file's arithmetic.
std::vector<Extent> sizes_of(std::span<const Port> arguments);

/// Such as "batch = 2, length = 16".
std::string describe(std::span<const Extent> sizes, std::span<const int64_t> values);

/// The strides of a tensor with no gaps, whose axes lie in `order`, slowest first.
template <class Size>
std::vector<Size> strides_in_order(const std::vector<Size>& shape, std::span<const int> order) {
  std::vector<Size> strides(shape.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    if (i > 0) stride = stride * shape[order[i]];
  }
  return strides;
}

/// What is wrong with these ports, if anything.
std::optional<std::string> fault_in(std::span<const Port> arguments, std::span<const Port> outputs);

/// A port that is an argument, with its texts decoded.
struct Parameter {
  enum class Role : uint8_t { Input, State, Seed };
  using Kind = ir::Argument::Kind;

  const Port* port;
  Role role;
  Kind kind;
  ir::DType dtype;
  std::vector<int> sizes;  // for each extent, its position in `sizes_of`, or -1 if it is fixed

  /// The layout of a state or a seed, which has a fixed shape.
  runtime::Tensor fixed_layout() const;
};

struct Interface {
  /// The ports must pass `fault_in`, and outlive this object.
  explicit Interface(std::span<const Port> arguments);
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;

  std::vector<Extent> sizes;
  std::vector<Parameter> parameters;
  std::vector<const Parameter*> inputs, state;
};

}  // namespace fusile::model
