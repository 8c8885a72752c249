#include "runtime/snapshot.h"

#include <cmath>
#include <cstring>

#include "ir/literal.h"

namespace fusile::runtime {

Snapshot::Snapshot(Tensor tensor, const Device& device, void* stream)
    : tensor_(std::move(tensor)),
      device_(&device),
      stream_(stream),
      bytes_(extent_of(tensor_).bytes) {
  if (!bytes_.empty()) device.copy(bytes_.data(), start(), bytes_.size(), stream);
}

void* Snapshot::start() const {
  return reinterpret_cast<void*>(extent_of(tensor_).start);  // NOLINT(performance-no-int-to-ptr)
}

void Snapshot::restore() const {
  if (!bytes_.empty()) device_->copy(start(), bytes_.data(), bytes_.size(), stream_);
}

template <class Visit>
void Snapshot::for_each_element(Visit visit) const {
  const auto walk = [&](const auto& self, size_t dim, int64_t at) -> void {
    if (dim == tensor_.shape.size()) return visit(at);
    for (int64_t i = 0; i < tensor_.shape[dim]; ++i)
      self(self, dim + 1, at + i * tensor_.strides[dim] * ir::bytes(tensor_.dtype));
  };
  walk(walk, 0, static_cast<char*>(tensor_.data) - static_cast<char*>(start()));
}

bool Snapshot::is_close_to(const Snapshot& expected, double tolerance) const {
  if (bytes_ == expected.bytes_) return true;
  const auto element = [&](const Snapshot& of, int64_t at) {
    ir::Literal literal{tensor_.dtype};
    std::memcpy(&literal.bits, &of.bytes_[at], ir::bytes(tensor_.dtype));
    return literal;
  };
  double count = 0, sizes = 0, differing = 0;
  for_each_element([&](int64_t at) {
    const ir::Literal wanted = element(expected, at);
    count += 1;
    differing += wanted == element(*this, at) ? 0 : 1;
    if (ir::is_float(wanted.dtype) && std::isfinite(wanted.real()))
      sizes += std::abs(wanted.real());
  });
  if (!ir::is_float(tensor_.dtype)) return differing <= tolerance * count;
  bool is_close = true;
  for_each_element([&](int64_t at) {
    const double a = element(*this, at).real(), b = element(expected, at).real();
    const double allowed = std::isfinite(b) ? tolerance * (std::abs(b) + sizes / count) : 0;
    is_close =
        is_close && (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= allowed);
  });
  return is_close;
}

}  // namespace fusile::runtime
