#include "reference/array.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "support/error.h"

namespace fusile::reference {
namespace {

std::byte* address_of(const runtime::Tensor& tensor, const Integers& position) {
  const int64_t offset =
      std::inner_product(position.begin(), position.end(), tensor.strides.begin(), int64_t{0});
  return static_cast<std::byte*>(tensor.data) + offset * bytes(tensor.dtype);
}

ir::Literal load(const runtime::Tensor& tensor, const Integers& position) {
  ir::Literal value{tensor.dtype};
  std::memcpy(&value.bits, address_of(tensor, position), bytes(tensor.dtype));
  return value;
}

}  // namespace

int64_t count_of(const Integers& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Integers row_major_strides(const Integers& shape) {
  Integers strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

size_t Array::offset(const Integers& position) const {
  int64_t offset = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (position[dim] < 0 || position[dim] >= shape[dim])
      throw IndexError("position {} is outside the shape {}", position, shape);
    offset = offset * shape[dim] + position[dim];
  }
  return offset;
}

Array Array::read(const runtime::Tensor& tensor) {
  Array array{tensor.dtype, tensor.shape};
  for_each_position(tensor.shape,
                    [&](const Integers& at) { array.elements.push_back({load(tensor, at)}); });
  return array;
}

void Array::write(const runtime::Tensor& tensor) const {
  ensure(tensor.shape == shape && tensor.dtype == dtype, "an array is written to its like");
  for_each_position(shape, [&](const Integers& position) {
    std::memcpy(address_of(tensor, position), &at(position).value.bits, bytes(dtype));
  });
}

std::optional<std::string> Array::fault_in(const runtime::Tensor& answer) const {
  if (answer.dtype != dtype || answer.shape != shape)
    return format("it is {}{}, and should be {}{}", answer.dtype, answer.shape, dtype, shape);
  int64_t wrong = 0;
  std::string first;
  for_each_position(shape, [&](const Integers& position) {
    const Element& expected = at(position);
    const ir::Literal found = load(answer, position);
    if (expected.admits(found) || wrong++ > 0) return;
    first = format("at {} it is {}, and should be {} to within {}", position, found, expected.value,
                   ir::Literal::of(ir::DType::F32, expected.slack));
  });
  if (wrong == 0) return std::nullopt;
  return format("{} of its {} elements are wrong: {}", wrong, elements.size(), first);
}

int64_t Array::unknown_count() const {
  return std::ranges::count_if(elements, &Element::is_unknown);
}

}  // namespace fusile::reference
