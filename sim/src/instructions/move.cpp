// mov in its four forms, and cvta.
#include <algorithm>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"
#include "machine/cluster.h"

namespace fusile::sim {
namespace {

struct SpecialRegister {
  std::string_view name;
  void (*read)(const Warp& warp, Row& values);
};

template <uint32_t Dim3::*kAxis>
void thread_position(const Warp& warp, Row& values) {
  const Dim3* positions = &warp.block().thread_positions[size_t{kWarpSize} * warp.index()];
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = positions[lane].*kAxis;
}

// What is the same for all of a block's threads.
Dim3 block_shape(const Block& block) { return block.launch.block; }
Dim3 block_in_grid(const Block& block) { return block.position; }
Dim3 blocks_in_grid(const Block& block) { return block.launch.grid; }
Dim3 block_in_cluster(const Block& block) { return block.launch.cluster().position_of(block.rank); }
Dim3 blocks_in_cluster(const Block& block) { return block.launch.cluster(); }
Dim3 cluster_in_grid(const Block& block) { return block.cluster.position; }
Dim3 clusters_in_grid(const Block& block) { return block.launch.clusters(); }

template <Dim3 (*kOf)(const Block&), uint32_t Dim3::*kAxis>
void of_block(const Warp& warp, Row& values) {
  values.fill(kOf(warp.block()).*kAxis);
}

void lane_index(const Warp& /*warp*/, Row& values) {
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = lane;
}

constexpr SpecialRegister kSpecialRegisters[] = {
    {"%tid.x", thread_position<&Dim3::x>},
    {"%tid.y", thread_position<&Dim3::y>},
    {"%tid.z", thread_position<&Dim3::z>},
    {"%ntid.x", of_block<block_shape, &Dim3::x>},
    {"%ntid.y", of_block<block_shape, &Dim3::y>},
    {"%ntid.z", of_block<block_shape, &Dim3::z>},
    {"%ctaid.x", of_block<block_in_grid, &Dim3::x>},
    {"%ctaid.y", of_block<block_in_grid, &Dim3::y>},
    {"%ctaid.z", of_block<block_in_grid, &Dim3::z>},
    {"%nctaid.x", of_block<blocks_in_grid, &Dim3::x>},
    {"%nctaid.y", of_block<blocks_in_grid, &Dim3::y>},
    {"%nctaid.z", of_block<blocks_in_grid, &Dim3::z>},
    {"%cluster_ctaid.x", of_block<block_in_cluster, &Dim3::x>},
    {"%cluster_ctaid.y", of_block<block_in_cluster, &Dim3::y>},
    {"%cluster_ctaid.z", of_block<block_in_cluster, &Dim3::z>},
    {"%cluster_nctaid.x", of_block<blocks_in_cluster, &Dim3::x>},
    {"%cluster_nctaid.y", of_block<blocks_in_cluster, &Dim3::y>},
    {"%cluster_nctaid.z", of_block<blocks_in_cluster, &Dim3::z>},
    {"%clusterid.x", of_block<cluster_in_grid, &Dim3::x>},
    {"%clusterid.y", of_block<cluster_in_grid, &Dim3::y>},
    {"%clusterid.z", of_block<cluster_in_grid, &Dim3::z>},
    {"%nclusterid.x", of_block<clusters_in_grid, &Dim3::x>},
    {"%nclusterid.y", of_block<clusters_in_grid, &Dim3::y>},
    {"%nclusterid.z", of_block<clusters_in_grid, &Dim3::z>},
    {"%cluster_ctarank", [](const Warp& warp, Row& values) { values.fill(warp.block().rank); }},
    {"%cluster_nctarank",
     [](const Warp& warp, Row& values) { values.fill(warp.block().cluster.blocks.size()); }},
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
