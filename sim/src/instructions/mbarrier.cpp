// The mbarrier instructions. Waits are by parity, so the state that an arrival returns is left
// unset.
#include "instructions/lanewise.h"
#include "instructions/memory.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"
#include "machine/cluster.h"

namespace fusile::sim {
namespace {

uint32_t word(const Warp& warp, const Operand& operand, int lane) {
  return static_cast<uint32_t>(warp.read(operand)[lane]);
}

Mbarrier& barrier_of(Warp& warp, const Instruction& instruction, int operand, int lane) {
  const uint32_t address = shared_address(warp, instruction, instruction[operand], lane);
  const SharedPlace place = warp.block().cluster.visit(warp, lane_bit(lane), instruction, address);
  return place.block.mbarriers.at(warp, lane_bit(lane), place.address);
}

void initialize(Warp& warp, const Instruction& instruction) {
  for (const int lane : Lanes{warp.active()}) {
    warp.block().mbarriers.initialize(warp, lane,
                                      shared_address(warp, instruction, instruction[0], lane),
                                      word(warp, instruction[1], lane), instruction.line);
  }
}

void invalidate(Warp& warp, const Instruction& instruction) {
  for (const int lane : Lanes{warp.active()}) {
    warp.block().mbarriers.invalidate(warp, lane,
                                      shared_address(warp, instruction, instruction[0], lane));
  }
}

void expect_bytes(Warp& warp, const Instruction& instruction) {
  for (const int lane : Lanes{warp.active()}) {
    barrier_of(warp, instruction, 0, lane).expect_bytes(word(warp, instruction[1], lane));
  }
}

// The third operand is a number of bytes with .expect_tx, and otherwise of arrivals.
template <bool kExpectsBytes>
void arrive(Warp& warp, const Instruction& instruction) {
  for (const int lane : Lanes{warp.active()}) {
    Mbarrier& barrier = barrier_of(warp, instruction, 1, lane);
    const uint32_t amount = instruction.operands.size() > 2 ? word(warp, instruction[2], lane) : 1;
    if (kExpectsBytes) barrier.expect_bytes(amount);
    Clock published;
    warp.block().ordering.release(warp.id(), lane_bit(lane), published);
    barrier.arrive(warp.thread(lane), kExpectsBytes ? 1 : static_cast<int>(amount), published);
  }
}

// Never times out, so a wait that cannot succeed is a deadlock rather than an endless loop.
void try_wait(Warp& warp, const Instruction& instruction) {
  Block& block = warp.block();
  Mbarrier& barrier = block.mbarriers.at(warp, warp.active(), warp.uniform(instruction[1]));
  const Clock* completed = barrier.try_wait(warp.uniform(instruction[2]));
  if (completed == nullptr) return warp.stall("an mbarrier");
  block.ordering.acquire(warp.id(), warp.active(), *completed);
  warp.set_predicate(instruction[0], kAllLanes);
}

// The default orders may be spelled out. With .relaxed, nothing would be ordered.
template <Handler kHandler>
Handler decode_mbarrier(Decoder& decoder) {
  take_address_space(decoder, Mbarriers::kBytes);
  decoder.take_one_of({"acquire", "release"});
  decoder.take_one_of({"cta", "cluster"});
  return kHandler;
}

Handler decode_arrive(Decoder& decoder) {
  if (decoder.operand_count() > 2) decoder.targets = kSinceSm90;
  return decode_mbarrier<arrive<false>>(decoder);
}

}  // namespace

void add_mbarrier_opcodes(OpcodeTable& table) {
  constexpr int kAny = OpcodeTable::kAnyCount;
  table.add("mbarrier.init.b64", 2, decode_mbarrier<initialize>);
  table.add("mbarrier.inval.b64", 1, decode_mbarrier<invalidate>);
  table.add("mbarrier.expect_tx.b64", 2, decode_mbarrier<expect_bytes>, kSinceSm90);
  table.add("mbarrier.expect_tx.relaxed.b64", 2, decode_mbarrier<expect_bytes>, kSinceSm90);
  table.add("mbarrier.arrive.b64", kAny, decode_arrive);
  table.add("mbarrier.arrive.expect_tx.b64", 3, decode_mbarrier<arrive<true>>, kSinceSm90);
  table.add("mbarrier.try_wait.parity.b64", kAny, decode_mbarrier<try_wait>, kSinceSm90);
}

}  // namespace fusile::sim
