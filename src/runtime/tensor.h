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
std::optional<Place> place_named(const std::string& name);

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
  uintptr_t start = 0;
  size_t bytes = 0;

  uintptr_t end() const { return start + bytes; }
  bool meets(Extent other) const {
    return bytes > 0 && other.bytes > 0 && start < other.end() && other.start < end();
  }
};
/// Raises an Error if no memory could hold the tensor.
Extent extent_of(const Tensor& tensor);

bool is_empty(const Tensor& tensor);
/// Whether two of its indices may name one element. False for any slice or permutation of a dense
/// tensor.
bool may_overlap_itself(const Tensor& tensor);

/// Between host tensors of one type and shape.
void copy_elements(const Tensor& destination, const Tensor& source);

/// The widest access for which a kernel relies on an address's alignment.
inline constexpr uintptr_t kAlignment = 16;
inline int64_t misalignment(const void* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % kAlignment);
}

}  // namespace fusile::runtime
