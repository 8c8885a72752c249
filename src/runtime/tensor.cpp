#include "runtime/tensor.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/error.h"

namespace fusile::runtime {
namespace {

/// From `axis` inwards.
void copy_from(size_t axis, char* to, const Tensor& destination, const char* from,
               const Tensor& source) {
  const int64_t width = ir::bytes(source.dtype);
  const size_t rank = source.shape.size();
  if (axis == rank ||
      (axis + 1 == rank && source.strides[axis] == 1 && destination.strides[axis] == 1)) {
    std::memcpy(to, from, (axis == rank ? 1 : source.shape[axis]) * width);
    return;
  }
  for (int64_t i = 0; i < source.shape[axis]; ++i) {
    copy_from(axis + 1, to + i * destination.strides[axis] * width, destination,
              from + i * source.strides[axis] * width, source);
  }
}

}  // namespace

std::string to_string(Place place) {
  return place.is_host() ? "cpu" : format("cuda:{}", place.gpu);
}

std::optional<Place> place_named(const std::string& name) {
  Place place;
  std::from_chars(name.data() + (name.find(':') + 1), name.data() + name.size(), place.gpu);
  return place.gpu >= Place::kHost && name == to_string(place) ? std::optional(place)
                                                               : std::nullopt;
}

bool is_empty(const Tensor& tensor) {
  return std::ranges::find(tensor.shape, 0) != tensor.shape.end();
}

Extent extent_of(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  if (is_empty(tensor)) return {address, 0};

  const int64_t width = ir::bytes(tensor.dtype);
  int64_t elements = 1;
  int64_t bytes = width;
  int64_t below = 0;
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    int64_t reach = 0;
    if (tensor.shape[dim] < 0 || __builtin_mul_overflow(elements, tensor.shape[dim], &elements) ||
        __builtin_mul_overflow(tensor.shape[dim] - 1, tensor.strides[dim], &reach) ||
        __builtin_mul_overflow(reach, reach < 0 ? -width : width, &reach) ||
        __builtin_add_overflow(bytes, reach, &bytes)) {
      throw Error("no memory can hold a {} tensor of shape {}. Check the sizes that were passed.",
                  tensor.dtype, tensor.shape);
    }
    if (tensor.strides[dim] < 0) below += reach;
  }
  return {address - below, static_cast<size_t>(bytes)};
}

bool may_overlap_itself(const Tensor& tensor) {
  if (is_empty(tensor)) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    if (tensor.shape[dim] > 1) axes.emplace_back(std::abs(tensor.strides[dim]), tensor.shape[dim]);
  }
  std::ranges::sort(axes);

  // Each axis's stride must exceed the largest offset of all faster axes.
  int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

void copy_elements(const Tensor& destination, const Tensor& source) {
  if (is_empty(source)) return;
  copy_from(0, static_cast<char*>(destination.data), destination,
            static_cast<const char*>(source.data), source);
}

}  // namespace fusile::runtime
