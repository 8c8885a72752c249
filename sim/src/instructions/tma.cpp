// The instructions that start TMA copies and wait for stores.
#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"
#include "machine/cluster.h"

namespace fusile::sim {
namespace {

TensorMap read_map(Warp& warp, const Operand& operand, int lane) {
  const uint64_t address = warp.read(operand)[lane] + operand.offset;
  if (address % TensorMap::kAlignment != 0) {
    fail_in(warp.thread(lane), Status::kMisalignedAddress, "misaligned tensor map at ",
            Hex{address});
  }
  TensorMap map;
  std::memcpy(&map, locate_descriptor(warp, lane, address, TensorMap::kBytes), sizeof(map));
  if (map.magic != TensorMap::kMagic) {
    fail_in(warp.thread(lane), Status::kIllegalInstruction,
            "the tensor map was not made by cuTensorMapEncodeTiled");
  }
  return map;
}

// The coordinates follow the map among the operands.
TensorCopy describe_copy(Warp& warp, const Instruction& instruction, int lane, int map, int tile) {
  TensorCopy copy;
  copy.map = read_map(warp, instruction[map], lane);
  if (copy.map.rank != instruction.count) {
    fail_in(warp.thread(lane), Status::kIllegalInstruction, "a ", instruction.count,
            "d copy with a tensor map of rank ", copy.map.rank);
  }
  for (int i = 0; i < instruction.count; ++i) {
    copy.corner[i] = from_bits<int32_t>(warp.read(instruction[map + 1 + i])[lane]);
  }
  copy.shared_address = shared_address(warp, instruction, instruction[tile], lane);
  copy.warp = &warp;
  copy.lane = lane;
  copy.instruction = &instruction;
  return copy;
}

// [tile], [map, {coordinates}], [mbarrier], and for a multicast a mask of ranks
template <bool kMulticasts>
void load_box(Warp& warp, const Instruction& instruction) {
  Block& block = warp.block();
  for (const int lane : Lanes{warp.active()}) {
    const auto place_of = [&](uint32_t address) {
      return block.cluster.visit(warp, lane_bit(lane), instruction, address);
    };
    TensorCopy copy = describe_copy(warp, instruction, lane, 1, 0);
    const SharedPlace tile = place_of(copy.shared_address);
    const SharedPlace mbarrier =
        place_of(shared_address(warp, instruction, instruction[2 + instruction.count], lane));
    if (&tile.block != &mbarrier.block) {
      fail_in(warp.thread(lane), Status::kIllegalAddress,
              "a TMA load's tile and mbarrier are in different blocks");
    }
    copy.shared_address = tile.address;
    const uint32_t ranks =
        kMulticasts ? from_bits<uint16_t>(warp.read(instruction[3 + instruction.count])[lane])
                    : uint32_t{1} << tile.block.rank;
    block.tensor_copies.start_load(copy, mbarrier.address, ranks);
  }
}

// [map, {coordinates}], [tile]
void store_box(Warp& warp, const Instruction& instruction) {
  for (const int lane : Lanes{warp.active()}) {
    warp.block().tensor_copies.start_store(
        describe_copy(warp, instruction, lane, 0, 1 + instruction.count));
  }
}

Handler decode_copy(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.count = decoder.take_one_of({"1d", "2d", "3d", "4d", "5d"}) + 1;
  instruction.space = Space::kShared;
  decoder.ignore({"tile", "L2::cache_hint"});
  const Space to = decoder.take_space();
  const Space from = decoder.take_space();
  if (to == Space::kShared && from == Space::kGlobal) {
    const bool is_whole = decoder.width_of(1) == 1 + instruction.count;
    if (!is_whole || !decoder.take("mbarrier::complete_tx::bytes")) return nullptr;
    return instruction.spans_cluster && decoder.take("multicast::cluster") ? load_box<true>
                                                                           : load_box<false>;
  }
  const bool is_store = to == Space::kGlobal && from == Space::kShared;
  const bool is_whole = decoder.width_of(0) == 1 + instruction.count;
  return is_store && is_whole && decoder.take("bulk_group") ? store_box : nullptr;
}

void commit_stores(Warp& warp, const Instruction& /*instruction*/) {
  for (const int lane : Lanes{warp.active()}) {
    warp.block().tensor_copies.commit_stores(warp.thread(lane));
  }
}

template <bool kReadsOnly>
void await_stores(Warp& warp, const Instruction& instruction) {
  const uint32_t groups_left = warp.uniform(instruction[0]);
  for (const int lane : Lanes{warp.active()}) {
    warp.block().tensor_copies.await_stores(warp.thread(lane), groups_left, kReadsOnly);
  }
}

}  // namespace

void add_tma_opcodes(OpcodeTable& table) {
  table.add("cp.async.bulk.tensor", OpcodeTable::kAnyCount, decode_copy, kSinceSm90);
  table.add("cp.async.bulk.commit_group", 0, always<commit_stores>, kSinceSm90);
  table.add("cp.async.bulk.wait_group", 1, always<await_stores<false>>, kSinceSm90);
  table.add("cp.async.bulk.wait_group.read", 1, always<await_stores<true>>, kSinceSm90);
}

}  // namespace fusile::sim
