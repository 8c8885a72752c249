#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fusile::ir {

// clang-format off
enum class DType : uint8_t {
  Bool, I8, U8, I16, U16, I32, U32, I64, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64
};
// clang-format on

enum class Category : uint8_t { Bool, Signed, Unsigned, Float };

struct DTypeInfo {
  std::string_view name;  // as in NumPy and PyTorch
  std::string_view code;  // as in generated code
  int bytes;
  Category category;
};

inline constexpr std::array<DTypeInfo, 15> kDTypes{{
    {"bool", "bool", 1, Category::Bool},
    {"int8", "i8", 1, Category::Signed},
    {"uint8", "u8", 1, Category::Unsigned},
    {"int16", "i16", 2, Category::Signed},
    {"uint16", "u16", 2, Category::Unsigned},
    {"int32", "i32", 4, Category::Signed},
    {"uint32", "u32", 4, Category::Unsigned},
    {"int64", "i64", 8, Category::Signed},
    {"uint64", "u64", 8, Category::Unsigned},
    {"float8_e4m3fn", "f8e4m3", 1, Category::Float},
    {"float8_e5m2", "f8e5m2", 1, Category::Float},
    {"float16", "f16", 2, Category::Float},
    {"bfloat16", "bf16", 2, Category::Float},
    {"float32", "f32", 4, Category::Float},
    {"float64", "f64", 8, Category::Float},
}};

constexpr const DTypeInfo& info(DType type) { return kDTypes[static_cast<size_t>(type)]; }
constexpr int bytes(DType type) { return info(type).bytes; }
constexpr bool is_float(DType type) { return info(type).category == Category::Float; }
constexpr bool is_integer(DType type) { return type != DType::Bool && !is_float(type); }
/// Narrow floats are only stored, moved and converted: their arithmetic is done in float32 and then
/// rounded.
constexpr bool is_narrow_float(DType type) { return is_float(type) && bytes(type) < 4; }
constexpr DType arithmetic_type(DType type) { return is_narrow_float(type) ? DType::F32 : type; }
/// Whether a matrix product takes these operands.
constexpr bool can_multiply(DType a, DType b) {
  if (is_integer(a) && is_integer(b)) return bytes(a) == 1 && bytes(b) == 1;
  return is_float(a) && is_float(b) && (a == b || (bytes(a) == 1 && bytes(b) == 1));
}
/// What products of this type are summed in.
constexpr DType sum_type(DType type) { return is_float(type) ? arithmetic_type(type) : DType::I32; }

inline std::string to_string(DType type) { return std::string(info(type).name); }
constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace fusile::ir
