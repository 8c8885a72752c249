// What the simulator keeps in the 128 opaque bytes of a CUtensorMap.
#pragma once

#include <array>
#include <cstdint>

namespace fusile::sim {

inline constexpr int kMaxTensorRank = 5;
inline constexpr uint32_t kChunkBytes = 16;  // The unit that swizzling moves.

// Where the byte at a shared address goes, in a layout with rows of `span` bytes: 32, 64 or 128,
// or 16 for no swizzling.
constexpr uint32_t swizzle(uint32_t address, uint32_t span) {
  return address ^ (((address >> 7) & (span / kChunkBytes - 1)) << 4);
}

// Dimension 0 is the contiguous one. Those beyond the rank have extent 1.
struct TensorMap {
  static constexpr uint64_t kMagic = 0x70616d726f736e74;
  static constexpr uint64_t kBytes = 128;
  static constexpr uint64_t kAlignment = 64;

  uint64_t magic = kMagic;
  uint64_t base = 0;
  std::array<uint64_t, kMaxTensorRank> extents{1, 1, 1, 1, 1};
  std::array<uint64_t, kMaxTensorRank> strides{};  // In bytes.
  std::array<uint16_t, kMaxTensorRank> box{1, 1, 1, 1, 1};
  uint8_t rank = 0;
  uint8_t swizzle_span = kChunkBytes;
  bool fills_with_nan = false;

  uint32_t row_bytes() const { return static_cast<uint32_t>(box[0] * strides[0]); }
  uint64_t box_bytes() const { return uint64_t{row_bytes()} * box[1] * box[2] * box[3] * box[4]; }
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

// The arguments of cuTensorMapEncodeTiled.
struct TiledEncoding {
  int data_type;
  uint32_t rank;
  uint64_t base;
  const uint64_t* extents;
  const uint64_t* strides;
  const uint32_t* box;
  const uint32_t* element_strides;
  int interleave;
  int swizzle;
  int l2_promotion;
  int fill;
};

// Fails if the arguments break a constraint that the driver documents.
TensorMap encode_tiled(const TiledEncoding& encoding);

}  // namespace fusile::sim
