// Reads a tensor's storage and version straight from PyTorch's C++ objects. Asking for them takes
// over 100 ns, and a call asks for each of a model's weights.
#pragma once

#include <optional>

#include "library.h"

namespace fusile::python {

class TensorFields {
 public:
  /// Nothing for a release of PyTorch whose objects are laid out in an unknown way.
  static std::optional<TensorFields> find(nb::handle torch);

  /// Changes with the address of the first element, and with that of the version counter.
  uint64_t location(nb::handle tensor) const;
  /// An inference tensor has none, and gives -1.
  int64_t version(nb::handle tensor) const;

 private:
  // In words: the TensorImpl in the Python object, two of its members, and the StorageImpl's data.
  size_t impl_, storage_, offset_, data_;
};

}  // namespace fusile::python
