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

/// What an array is to the user, such as input 2. It is only put into words for an error.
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
  /// Raises an Error if `object` is not strided memory of a known type. The rare array whose
  /// memory cannot be used as it lies is copied, and is then not writable.
  virtual Array read(nb::handle object, Role role) const = 0;
  /// New memory with the type, shape, strides and place of `layout`.
  virtual Array allocate(const runtime::Tensor& layout) const = 0;
  /// An array over `part` of the memory of `base`, which is this library's.
  virtual nb::object view(const Array& base, const runtime::Tensor& part) const = 0;
  virtual void copy(nb::handle destination, nb::handle source) const = 0;
};

const Library& numpy_library();
/// A NumPy array over any host memory, which `owner` keeps alive.
nb::object numpy_view(nb::handle owner, const runtime::Tensor& tensor);

/// Reads an array of any library. Others' become NumPy's on the host and PyTorch's on a GPU, over
/// the same memory. Gives nothing if `object` is no array.
std::optional<Array> read_array(nb::handle object, Role role);

/// Raises an Error for types and devices that Fusile does not have.
runtime::Tensor from_dlpack(const nb::dlpack::dltensor& tensor, Role role);

[[noreturn]] void refuse_dtype(Role role, const std::string& dtype);

nb::object to_tuple(std::span<const int64_t> values, int64_t scale = 1);

}  // namespace fusile::python
