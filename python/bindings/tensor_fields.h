// Reads a tensor's storage and version straight from PyTorch's C++ objects. Getting them through
// Python takes over 100 ns, and every call needs them for each of a model's weights.
#pragma once

#include <optional>

#include "library.h"

namespace fusile::python {

class TensorFields {
 public:
  /// Returns nothing if this release of PyTorch has an unknown object layout.
  static std::optional<TensorFields> find(nb::handle torch);

  /// A key that changes if the address of the first element or of the version counter does.
  uint64_t location(nb::handle tensor) const;
  /// Returns -1 for an inference tensor, which has no version.
  int64_t version(nb::handle tensor) const;

 private:
  // Offsets in words: of the TensorImpl in the Python object, of two of the TensorImpl's members,
  // and of the data pointer in the StorageImpl.
  size_t impl_, storage_, offset_, data_;
};

}  // namespace fusile::python
