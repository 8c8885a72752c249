// A copy of a tensor's memory on the host, to be compared or put back.
#pragma once

#include "runtime/device.h"
#include "runtime/tensor.h"

namespace fusile::runtime {

class Snapshot {
 public:
  /// Waits for the work on `stream`, as does `restore`.
  Snapshot(Tensor tensor, const Device& device, void* stream);

  const Tensor& tensor() const { return tensor_; }
  void restore() const;

  /// `expected` has the same type, shape and strides. A float may differ by `tolerance` times the
  /// sum of its own magnitude and the mean magnitude. Integers may be derived from floats, so a
  /// fraction `tolerance` of them may differ.
  bool is_close_to(const Snapshot& expected, double tolerance) const;

 private:
  void* start() const;
  /// Calls `visit` with the position in `bytes_` of each element.
  template <class Visit>
  void for_each_element(Visit visit) const;

  Tensor tensor_;
  const Device* device_;
  void* stream_;
  std::vector<std::byte> bytes_;
};

}  // namespace fusile::runtime
