// DLPack's numbers for devices and types.
#pragma once

#include "runtime/tensor.h"

namespace fusile::runtime::dlpack {

inline constexpr int kCpu = 1, kCuda = 2, kCudaHost = 3;

constexpr std::optional<Place> place_of(int device_type, int device_id) {
  if (device_type == kCpu || device_type == kCudaHost) return Place{};
  return device_type == kCuda && device_id >= 0 ? std::optional(Place{device_id}) : std::nullopt;
}

constexpr int code_of(ir::DType dtype) {
  if (dtype == ir::DType::BF16) return 4;
  if (dtype == ir::DType::F8E4M3) return 10;
  if (dtype == ir::DType::F8E5M2) return 12;
  switch (info(dtype).category) {
    case ir::Category::Signed:
      return 0;
    case ir::Category::Unsigned:
      return 1;
    case ir::Category::Float:
      return 2;
    default:
      return 6;
  }
}

constexpr std::optional<ir::DType> dtype_of(int code, int bits, int lanes) {
  for (size_t i = ir::kDTypes.size(); i-- > 0;) {
    const auto dtype = static_cast<ir::DType>(i);
    if (bits == 8 * bytes(dtype) && code == code_of(dtype) && lanes == 1) return dtype;
  }
  return std::nullopt;
}

}  // namespace fusile::runtime::dlpack
