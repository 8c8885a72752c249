// The evaluator's tensors, and their way to and from ordinary memory.
#pragma once

#include <optional>

#include "reference/element.h"
#include "runtime/tensor.h"

namespace fusile::reference {

using Integers = std::vector<int64_t>;

int64_t count_of(const Integers& shape);
Integers row_major_strides(const Integers& shape);

/// Calls `visit` with each position in a shape, in row-major order.
template <class Visit>
void for_each_position(const Integers& shape, Visit visit) {
  Integers position(shape.size());
  for (int64_t left = count_of(shape); left > 0; --left) {
    visit(static_cast<const Integers&>(position));
    for (size_t dim = shape.size(); dim-- > 0 && ++position[dim] == shape[dim];) position[dim] = 0;
  }
}

struct Array {
  ir::DType dtype = ir::DType::Bool;
  Integers shape{};
  std::vector<Element> elements{};  // row-major

  /// Raises if there is no such position.
  size_t offset(const Integers& position) const;
  const Element& at(const Integers& position) const { return elements[offset(position)]; }

  // Tensors here are in host memory.
  static Array read(const runtime::Tensor& tensor);
  /// Into a tensor of this type and shape.
  void write(const runtime::Tensor& tensor) const;
  /// Says what is wrong with `answer`, if anything is.
  std::optional<std::string> fault_in(const runtime::Tensor& answer) const;
  /// How many elements would admit any answer.
  int64_t unknown_count() const;
};

}  // namespace fusile::reference
