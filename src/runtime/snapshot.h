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

  /// Of one with the same type, shape and strides. A float may be off by `tolerance` of its own
  /// size and the mean size together. Integers may follow from floats, so that share of them may
  /// differ.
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
