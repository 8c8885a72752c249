#include "ptx/types.h"

#include <utility>

namespace fusile::sim {

Type type_named(std::string_view name) {
  using enum Kind;
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"f32", kF32},
      {"f64", kF64},
      {"s32", {kSigned, 32}},
      {"u32", {kUnsigned, 32}},
      {"b32", {kUnsigned, 32}},
      {"s64", {kSigned, 64}},
      {"u64", {kUnsigned, 64}},
      {"b64", {kUnsigned, 64}},
      {"s16", {kSigned, 16}},
      {"u16", {kUnsigned, 16}},
      {"b16", {kUnsigned, 16}},
      {"s8", {kSigned, 8}},
      {"u8", {kUnsigned, 8}},
      {"b8", {kUnsigned, 8}},
      {"pred", {kPredicate, 1}},
      {"f16", {kHalf, 16}},
      {"f16x2", {kHalf, 16, 2}},
      {"bf16", {kBfloat, 16}},
      {"bf16x2", {kBfloat, 16, 2}},
      {"e4m3x2", {kE4m3, 8, 2}},
      {"e5m2x2", {kE5m2, 8, 2}},
  };
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return {};
}

std::optional<Space> space_named(std::string_view name) {
  using enum Space;
  static constexpr std::pair<std::string_view, Space> kSpaces[] = {
      {"global", kGlobal},
      {"const", kConst},
      {"shared", kShared},
      {"shared::cta", kShared},
      {"shared::cluster", kShared},
      {"local", kLocal},
      {"param", kParam},
      {"param::entry", kParam},
      {"param::func", kParam},
      {"reg", kRegister},
  };
  for (const auto& [spelling, space] : kSpaces) {
    if (spelling == name) return space;
  }
  return std::nullopt;
}

}  // namespace fusile::sim
