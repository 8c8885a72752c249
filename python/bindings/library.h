// The array libraries whose arrays a program reads in place, and makes for its outputs.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

#include "runtime/tensor.h"

namespace fusile::python {

namespace nb = nanobind;

class Library;

/// A Python array and its memory.
struct Array {
  nb::object object;
  runtime::Tensor tensor;
  const Library* library = nullptr;
};

/// Identifies an array in error messages, such as "input 2". It is formatted only if an error
/// occurs.
struct Role {
  const char* kind;
  size_t number;
};
std::string to_string(Role role);

/// Every method needs the GIL.
class Library {
 public:
  virtual ~Library() = default;

  virtual bool owns(nb::handle object) const = 0;
  /// Raises an Error if `object` is not strided memory of a known type. In the rare case that the
  /// memory cannot be used in place, returns a copy that is not writable.
  virtual Array read(nb::handle object, Role role) const = 0;
  /// New memory with the type, shape, strides and place of `layout`.
  virtual Array allocate(const runtime::Tensor& layout) const = 0;
  /// An array over `part` of the memory of `base`, which must belong to this library.
  virtual nb::object view(const Array& base, const runtime::Tensor& part) const = 0;
  virtual void copy(nb::handle destination, nb::handle source) const = 0;
};

const Library& numpy_library();
/// A NumPy array over any host memory, which `owner` keeps alive.
nb::object numpy_view(nb::handle owner, const runtime::Tensor& tensor);

/// Reads an array of any library. Arrays of other libraries are wrapped without copying, as NumPy
/// arrays on the host and PyTorch tensors on a GPU. Returns nothing if `object` is not an array.
std::optional<Array> read_array(nb::handle object, Role role);

/// Raises an Error for types and devices that Fusile does not have.
runtime::Tensor from_dlpack(const nb::dlpack::dltensor& tensor, Role role);

[[noreturn]] void refuse_dtype(Role role, const std::string& dtype);

nb::object to_tuple(std::span<const int64_t> values, int64_t scale = 1);

}  // namespace fusile::python
