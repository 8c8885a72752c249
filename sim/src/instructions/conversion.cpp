// cvt. All but conversions between integers pass through float64, with a single rounding at the
// end.
#include <algorithm>

#include "instructions/lanewise.h"
#include "instructions/narrow_float.h"
#include "instructions/opcodes.h"
#include "instructions/tensor_core.h"

namespace fusile::sim {
namespace {

using Values = std::array<double, kWarpSize>;

// Bits of Instruction::variant.
enum Option : uint8_t { kToIntegral = 1, kStaysFinite = 2 };

uint64_t extended(uint64_t bits, Type type) {
  const uint64_t sign = type.kind == Kind::kSigned ? uint64_t{1} << (type.bits - 1) : 0;
  return ((bits & low_bits(type.bits)) ^ sign) - sign;
}

void convert_integer(Warp& warp, const Instruction& instruction) {
  map_lanes<uint64_t>(warp, instruction,
                      [from = instruction.source_type, to = instruction.type](uint64_t bits) {
                        return extended(extended(bits, from), to);
                      });
}

// Low bits that float64 cannot hold are collapsed into a sticky bit, so that a later rounding to a
// narrower type is correct.
double integer_value(uint64_t bits, Type from, Type to) {
  constexpr uint64_t kExactBelow = uint64_t{1} << 53;
  constexpr uint64_t kExcess = low_bits(11);
  const bool is_signed = from.kind == Kind::kSigned;
  const uint64_t magnitude = is_signed && bits >> 63 != 0 ? 0 - bits : bits;
  if (to != kF64 && magnitude >= kExactBelow && (bits & kExcess) != 0) {
    bits = (bits & ~kExcess) | (kExcess + 1);
  }
  return is_signed ? static_cast<double>(static_cast<int64_t>(bits)) : static_cast<double>(bits);
}

Values decode_values(const Row& row, int shift, const Instruction& instruction) {
  Values values;
  const auto fill = [&](auto decode) { std::ranges::transform(row, values.begin(), decode); };
  const Type from = instruction.source_type;
  if (from == kF32) {
    fill([](uint64_t bits) { return from_bits<float>(bits); });
  } else if (from == kF64) {
    fill([](uint64_t bits) { return from_bits<double>(bits); });
  } else if (from.is_integer()) {
    fill(
        [&](uint64_t bits) { return integer_value(extended(bits, from), from, instruction.type); });
  } else {
    const std::span<const float> table = narrow_values(from.kind);
    fill([&](uint64_t bits) { return table[bits >> shift & (table.size() - 1)]; });
  }
  return values;
}

void apply_modifiers(Values& values, const Instruction& instruction) {
  if (instruction.flush_subnormals && instruction.source_type == kF32) {
    for (double& value : values) value = flushed(static_cast<float>(value));
  }
  if ((instruction.variant & kToIntegral) != 0) {
    for (double& value : values) value = std::nearbyint(value);
  }
  if (instruction.saturate && !instruction.type.is_integer()) {
    for (double& value : values) value = saturated(value);
  }
}

// Saturates.
uint64_t integer_bits(double value, Type from, Type to) {
  const uint64_t top_bit = uint64_t{1} << (to.bits - 1);
  if (std::isnan(value)) return from == kF64 || to.bits == 64 ? extended(top_bit, to) : 0;
  const auto half_range = static_cast<double>(top_bit);
  if (to.kind == Kind::kUnsigned) {
    return value >= 2 * half_range ? low_bits(to.bits)
                                   : static_cast<uint64_t>(std::max(value, 0.0));
  }
  if (value >= half_range) return top_bit - 1;
  return to_bits(static_cast<int64_t>(std::max(value, -half_range)));
}

Row encode_values(const Values& values, const Instruction& instruction) {
  Row row;
  const auto fill = [&](auto encode) { std::ranges::transform(values, row.begin(), encode); };
  const Type to = instruction.type;
  if (to == kF32) {
    fill([flushes = instruction.flush_subnormals](double value) {
      const float result = canonical(static_cast<float>(value));
      return to_bits(flushes ? flushed(result) : result);
    });
  } else if (to == kF64) {
    fill([](double value) { return to_bits(value); });
  } else if (to.is_integer()) {
    fill([&](double value) { return integer_bits(value, instruction.source_type, to); });
  } else {
    const bool stays_finite = (instruction.variant & kStaysFinite) != 0;
    fill([&](double x) { return encode_narrow(x, to.kind, instruction.rounding, stays_finite); });
  }
  return row;
}

Row convert_element(const Row& source, int shift, const Instruction& instruction) {
  Values values = decode_values(source, shift, instruction);
  apply_modifiers(values, instruction);
  return encode_values(values, instruction);
}

void convert(Warp& warp, const Instruction& instruction) {
  warp.write(instruction[0], convert_element(warp.read(instruction[1]), 0, instruction));
}

// The source is a packed pair, or two operands of which the first becomes the upper half.
void convert_pair(Warp& warp, const Instruction& instruction) {
  const Type from = instruction.source_type;
  const Row upper =
      convert_element(warp.read(instruction[1]), from.count == 2 ? from.bits : 0, instruction);
  Row result = convert_element(warp.read(instruction.operands.back()), 0, instruction);
  for (int lane = 0; lane < kWarpSize; ++lane) result[lane] |= upper[lane] << instruction.type.bits;
  warp.write(instruction[0], result);
}

// Ties go away from zero. Infinities and NaNs only lose their low bits, as in the code that ptxas
// makes for sm_80.
void convert_to_tf32(Warp& warp, const Instruction& instruction) {
  map_lanes<uint32_t>(warp, instruction, [](uint32_t bits) {
    const uint32_t half = std::isfinite(from_bits<float>(bits)) ? ~kTf32Mask / 2 + 1 : 0;
    return (bits + half) & kTf32Mask;
  });
}

Targets targets_of_cvt(Type to, Type from) {
  if (to.is_float8() || from.is_float8()) return kSinceSm89;
  const bool has_bfloat = to.kind == Kind::kBfloat || from.kind == Kind::kBfloat;
  return has_bfloat && to != kF32 && from != kF32 ? kSinceSm90 : Targets{};
}

Handler decode_cvt(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const Type to = instruction.type = decoder.take_type();
  const Type from = instruction.source_type = decoder.take_type();
  if (!to || !from || (decoder.operand_count() - 1) * from.count != to.count) return nullptr;
  if (to.is_integer() && from.is_integer()) return convert_integer;
  decoder.targets = targets_of_cvt(to, from);

  const int rounding = decoder.take_one_of({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"});
  if (rounding >= 0) instruction.rounding = static_cast<Rounding>(rounding % 4);
  if (rounding >= 4) instruction.variant |= kToIntegral;
  if (decoder.take("satfinite")) instruction.variant |= kStaysFinite;
  instruction.flush_subnormals = decoder.take("ftz");
  instruction.saturate = decoder.take("sat");
  return in_rounding_mode(instruction, to.count == 2 ? convert_pair : convert);
}

}  // namespace

void add_conversion_opcodes(OpcodeTable& table) {
  table.add("cvt", OpcodeTable::kAnyCount, decode_cvt);
  table.add("cvt.rna.tf32.f32", 2, always<convert_to_tf32>);
}

}  // namespace fusile::sim
