// The evaluator's side of a library call: tensors in real memory.
#pragma once

#include "reference/offsets.h"

namespace fusile::reference {

/// An operand or a result, with memory of its own.
class Stored {
 public:
  Stored(ir::DType dtype, const Integers& shape, const Integers& strides);
  Stored(const Stored&) = delete;
  Stored(Stored&&) = default;

  const runtime::Tensor& tensor() const { return tensor_; }
  /// Call this once the library has written the tensor. A library's floats may depend on layout, by
  /// about one rounding error of the largest element.
  void allow_for_library();
  Elements read(Offsets offsets) const;

 private:
  runtime::Tensor tensor_;
  std::vector<std::byte> memory_;
  double slack_ = 0;  // of each finite element
};

}  // namespace fusile::reference
