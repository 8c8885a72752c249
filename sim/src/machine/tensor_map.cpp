#include "machine/tensor_map.h"

#include "error.h"

namespace fusile::sim {
namespace {

struct ElementType {
  uint32_t bytes;
  bool is_float;
};

// In the order of CUtensorMapDataType.
constexpr std::array<ElementType, 13> kElementTypes{{
    {1, false},  // u8
    {2, false},  // u16
    {4, false},  // u32
    {4, false},  // s32
    {8, false},  // u64
    {8, false},  // s64
    {2, true},   // f16
    {4, true},   // f32
    {8, true},   // f64
    {2, true},   // bf16
    {4, true},   // f32, flushing subnormals
    {4, true},   // tf32
    {4, true},   // tf32, flushing subnormals
}};
constexpr int kLastPlainType = 9;

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(Status::kInvalidValue, "cuTensorMapEncodeTiled: ", parts...);
}

void require_simulated(bool holds, std::string_view feature) {
  if (!holds) fail(Status::kNotSupported, "cuTensorMapEncodeTiled: ", feature, " is not simulated");
}

template <class T>
void require_within(std::string_view what, T value, int64_t least, int64_t most) {
  require(static_cast<int64_t>(value) >= least && static_cast<int64_t>(value) <= most, what,
          " must be from ", least, " to ", most, ", not ", value);
}

void encode_dimension(const TiledEncoding& encoding, uint32_t i, TensorMap& map) {
  require_within(text("extent ", i), encoding.extents[i], 1, int64_t{1} << 32);
  require_within(text("box extent ", i), encoding.box[i], 1, 256);
  require_within(text("element stride ", i), encoding.element_strides[i], 1, 8);
  require_simulated(i == 0 || encoding.element_strides[i] == 1, "an element stride above 1");
  map.extents[i] = encoding.extents[i];
  map.box[i] = static_cast<uint16_t>(encoding.box[i]);
  if (i == 0) return;
  map.strides[i] = encoding.strides[i - 1];
  require(map.strides[i] % kChunkBytes == 0 && map.strides[i] < uint64_t{1} << 40,
          "the stride of dimension ", i, " must be a multiple of 16 below 2^40, not ",
          map.strides[i]);
}

}  // namespace

TensorMap encode_tiled(const TiledEncoding& encoding) {
  require_within("the data type", encoding.data_type, 0, kElementTypes.size() - 1);
  require_within("the rank", encoding.rank, 1, kMaxTensorRank);
  require_within("the swizzle mode", encoding.swizzle, 0, 3);
  require_within("the L2 promotion", encoding.l2_promotion, 0, 3);
  require_within("the fill mode", encoding.fill, 0, 1);
  require(encoding.extents != nullptr && encoding.box != nullptr &&
              encoding.element_strides != nullptr &&
              (encoding.strides != nullptr || encoding.rank == 1),
          "an array argument is null");
  require(encoding.base != 0 && encoding.base % kChunkBytes == 0, "the address ",
          Hex{encoding.base}, " must be a multiple of 16 and not null");
  require_simulated(encoding.interleave == 0, "interleaving");
  require_simulated(encoding.data_type <= kLastPlainType, "a converting data type");
  const ElementType element = kElementTypes[encoding.data_type];
  require(encoding.fill == 0 || element.is_float, "only floating-point types can fill with NaN");

  TensorMap map;
  map.base = encoding.base;
  map.rank = static_cast<uint8_t>(encoding.rank);
  map.strides[0] = element.bytes;
  map.swizzle_span = static_cast<uint8_t>(kChunkBytes << encoding.swizzle);
  map.fills_with_nan = encoding.fill == 1;
  for (uint32_t i = 0; i < encoding.rank; ++i) encode_dimension(encoding, i, map);
  require(map.row_bytes() % kChunkBytes == 0, "the box's inner ", map.row_bytes(),
          " bytes must be a multiple of 16");
  if (encoding.swizzle != 0) {
    require(map.row_bytes() <= map.swizzle_span, "the box's inner ", map.row_bytes(),
            " bytes exceed the swizzle span of ", map.swizzle_span);
    require_simulated(map.row_bytes() == map.swizzle_span, "a box narrower than its swizzle span");
  }
  return map;
}

}  // namespace fusile::sim
