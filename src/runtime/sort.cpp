#include "runtime/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/literal.h"

namespace fusile::runtime {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

/// An unsigned number that orders as the element does, so that one sort serves every type.
uint64_t order_key(const Tensor& keys, int64_t offset) {
  const int width = ir::bytes(keys.dtype);
  ir::Literal element{keys.dtype};
  std::memcpy(&element.bits, static_cast<const std::byte*>(keys.data) + offset * width, width);
  if (ir::info(keys.dtype).category == ir::Category::Signed)
    return static_cast<uint64_t>(element.integer()) ^ kSignBit;
  if (!ir::is_float(keys.dtype)) return element.bits;
  const double real = element.real();
  if (std::isnan(real)) return UINT64_MAX;
  const auto magnitude = std::bit_cast<uint64_t>(std::abs(real));
  return real < 0 ? kSignBit - magnitude : kSignBit + magnitude;
}

/// Where a line along `dim` starts, with lines numbered over the other axes.
int64_t start_of(const Tensor& tensor, int64_t dim, int64_t line) {
  int64_t offset = 0;
  for (int64_t other = std::ssize(tensor.shape); other-- > 0;) {
    if (other == dim) continue;
    offset += line % tensor.shape[other] * tensor.strides[other];
    line /= tensor.shape[other];
  }
  return offset;
}

}  // namespace

void rank(std::span<const Tensor> operands, std::span<const int64_t> sizes,
          std::span<const Tensor> results, void* /*stream*/) {
  if (results.empty() || results[0].data == nullptr) return;
  const Tensor &keys = operands[0], &positions = results[0];
  const int64_t dim = sizes[0], count = sizes[1];
  const uint64_t flip = sizes[2] != 0 ? UINT64_MAX : 0;
  int64_t lines = count > 0 ? 1 : 0;
  for (int64_t other = 0; other < std::ssize(keys.shape); ++other) {
    if (other != dim) lines *= keys.shape[other];
  }

  // Positions break ties, which makes these unstable algorithms stable.
  std::vector<std::pair<uint64_t, int64_t>> entries(keys.shape[dim]);
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t start = start_of(keys, dim, line);
    for (int64_t i = 0; i < std::ssize(entries); ++i)
      entries[i] = {order_key(keys, start + i * keys.strides[dim]) ^ flip, i};
    const auto last = entries.begin() + count;
    std::nth_element(entries.begin(), last, entries.end());
    std::sort(entries.begin(), last);
    int64_t* out = static_cast<int64_t*>(positions.data) + start_of(positions, dim, line);
    for (int64_t i = 0; i < count; ++i) out[i * positions.strides[dim]] = entries[i].second;
  }
}

}  // namespace fusile::runtime
