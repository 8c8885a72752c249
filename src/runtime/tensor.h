// What crosses the boundary of a call: strided views of memory, and numbers.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "ir/dtype.h"

namespace fusile::runtime {

/// Where memory lies: on the host, or on the GPU of a CUDA ordinal.
struct Place {
  static constexpr int kHost = -1;
  int gpu = kHost;

  bool is_host() const { return gpu == kHost; }
  bool operator==(const Place&) const = default;
};

/// "cpu" or "cuda:0".
std::string to_string(Place place);

struct Tensor {
  void* data = nullptr;  // the element at index 0
  ir::DType dtype = ir::DType::F32;
  std::vector<int64_t> shape{};
  std::vector<int64_t> strides{};  // in elements
  Place place{};
  bool writable = true;
};

/// An integer also serves where the graph takes a real.
using Argument = std::variant<Tensor, int64_t, double>;

/// A library call written in C++. It fills `results`, which are allocated already; one that nothing
/// uses has no data and no shape, or is absent from the end.
using Callee = std::function<void(std::span<const Tensor> operands, std::span<const int64_t> sizes,
                                  std::span<const Tensor> results, void* stream)>;

/// The bytes that a tensor spans, from its lowest element to the end of its highest.
struct Extent {
  const std::byte* start = nullptr;
  size_t bytes = 0;
};
Extent extent_of(const Tensor& tensor);

/// False is certain; true may be given for interleaved layouts that never meet.
bool may_overlap(const Tensor& a, const Tensor& b);
/// Whether two of its indices name one element.
bool overlaps_itself(const Tensor& tensor);

}  // namespace fusile::runtime
