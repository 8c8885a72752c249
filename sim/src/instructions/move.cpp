// mov in its four forms, and cvta.
#include <algorithm>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"
#include "machine/block.h"

namespace fusile::sim {
namespace {

struct SpecialRegister {
  std::string_view name;
  void (*read)(const Warp& warp, Row& values);
};

template <uint32_t Dim3::*kAxis>
void thread_position(const Warp& warp, Row& values) {
  const Dim3* positions = &warp.block().thread_positions[warp.thread(0)];
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = positions[lane].*kAxis;
}

template <uint32_t Dim3::*kAxis>
void block_position(const Warp& warp, Row& values) {
  values.fill(warp.block().position.*kAxis);
}

template <Dim3 Launch::*kShape, uint32_t Dim3::*kAxis>
void extent(const Warp& warp, Row& values) {
  values.fill(warp.block().launch.*kShape.*kAxis);
}

void lane_index(const Warp& /*warp*/, Row& values) {
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = lane;
}

constexpr SpecialRegister kSpecialRegisters[] = {
    {"%tid.x", thread_position<&Dim3::x>},
    {"%tid.y", thread_position<&Dim3::y>},
    {"%tid.z", thread_position<&Dim3::z>},
    {"%ctaid.x", block_position<&Dim3::x>},
    {"%ctaid.y", block_position<&Dim3::y>},
    {"%ctaid.z", block_position<&Dim3::z>},
    {"%ntid.x", extent<&Launch::block, &Dim3::x>},
    {"%ntid.y", extent<&Launch::block, &Dim3::y>},
    {"%ntid.z", extent<&Launch::block, &Dim3::z>},
    {"%nctaid.x", extent<&Launch::grid, &Dim3::x>},
    {"%nctaid.y", extent<&Launch::grid, &Dim3::y>},
    {"%nctaid.z", extent<&Launch::grid, &Dim3::z>},
    {"%laneid", lane_index},
    {"WARP_SZ", [](const Warp& /*warp*/, Row& values) { values.fill(kWarpSize); }},
};

void move_special(Warp& warp, const Instruction& instruction) {
  Row values;
  kSpecialRegisters[instruction.variant].read(warp, values);
  warp.write(instruction[0], values);
}

void copy(Warp& warp, const Instruction& instruction) {
  warp.write(instruction[0], warp.read(instruction[1]));
}

void add_to_address(Warp& warp, const Instruction& instruction) {
  map_lanes<uint64_t>(warp, instruction,
                      [offset = instruction[1].offset](uint64_t a) { return a + offset; });
}

// mov.b32 d, {low, high}
void pack(Warp& warp, const Instruction& instruction) {
  const int bits = instruction.type.bits / instruction.count;
  Row result{};
  for (int i = 0; i < instruction.count; ++i) {
    const Row& part = warp.read(instruction[1 + i]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      result[lane] |= (part[lane] & low_bits(bits)) << i * bits;
    }
  }
  warp.write(instruction[0], result);
}

// mov.b32 {low, high}, a
void unpack(Warp& warp, const Instruction& instruction) {
  const int bits = instruction.type.bits / instruction.count;
  Row rest = warp.read(instruction[instruction.count]);
  for (int i = 0; i < instruction.count; ++i) {
    warp.write(instruction[i], rest);
    for (uint64_t& value : rest) value >>= bits;
  }
}

Handler decode_mov(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.type = decoder.take_type();
  if (!instruction.type) return nullptr;
  instruction.count = std::max(decoder.width_of(0), decoder.width_of(1));
  if (instruction.count > 1) return decoder.width_of(0) > 1 ? unpack : pack;
  if (instruction.operands.size() == 1) {
    const auto* special =
        std::ranges::find(kSpecialRegisters, decoder.name_of(1), &SpecialRegister::name);
    instruction.variant = static_cast<int>(special - std::begin(kSpecialRegisters));
    return special == std::end(kSpecialRegisters) ? nullptr : move_special;
  }
  if (instruction[1].offset != 0) return add_to_address;
  instruction.role = RegisterRole::kCopy;
  return copy;
}

Handler decode_cvta(Decoder& decoder) {
  const uint64_t window = window_of(decoder.take_space());
  decoder.instruction.operands.at(1).offset += decoder.take("to") ? 0 - window : window;
  return add_to_address;
}

}  // namespace

void add_move_opcodes(OpcodeTable& table) {
  table.add("mov", 2, decode_mov);
  table.add("cvta.u64", 2, decode_cvta);
}

}  // namespace fusile::sim
