// Exits, barriers and fences. Branches and calls are the kernel builder's business.
#include "instructions/lanewise.h"
#include "instructions/memory.h"
#include "instructions/opcodes.h"
#include "machine/block.h"

namespace fusile::sim {
namespace {

void exit_lanes(Warp& warp, const Instruction& /*instruction*/) { warp.exit_active_lanes(); }

void trap(Warp& /*warp*/, const Instruction& /*instruction*/) {
  fail(Status::kLaunchFailed, "the kernel executed trap");
}

template <Handler kHandler>
Handler decode_stop(Decoder& decoder) {
  decoder.instruction.stops = true;
  return kHandler;
}

// The operands from `first` to `last` are the barrier and perhaps its thread count.
Barriers::Arrival arrival_at(const Warp& warp, const Instruction& instruction, size_t first,
                             size_t last) {
  Barriers::Arrival arrival;
  arrival.id = warp.uniform(instruction[first]);
  if (last > first) arrival.threads = warp.uniform(instruction[last]);
  return arrival;
}

void barrier_sync(Warp& warp, const Instruction& instruction) {
  warp.meet("other warps to reach a barrier", [&] {
    warp.block().barriers.arrive(warp,
                                 arrival_at(warp, instruction, 0, instruction.operands.size() - 1));
  });
}

void barrier_arrive(Warp& warp, const Instruction& instruction) {
  if (!warp.gather(warp.live())) return;
  Barriers::Arrival arrival = arrival_at(warp, instruction, 0, 1);
  arrival.waits = false;
  warp.block().barriers.arrive(warp, arrival);
}

enum Reduction : uint8_t { kCount, kAll, kAny };

void barrier_reduce(Warp& warp, const Instruction& instruction) {
  Barriers& barriers = warp.block().barriers;
  const bool has_met = warp.meet("other warps to reach a barrier", [&] {
    Barriers::Arrival arrival = arrival_at(warp, instruction, 1, instruction.operands.size() - 2);
    arrival.votes = warp.predicate(instruction.operands.back());
    barriers.arrive(warp, arrival);
  });
  if (!has_met) return;
  const auto [votes, voters] = barriers.tally(warp);
  if (instruction.variant == kCount) {
    Row counts;
    counts.fill(votes);
    return warp.write(instruction[0], counts);
  }
  const bool holds = instruction.variant == kAll ? votes == voters : votes > 0;
  warp.set_predicate(instruction[0], holds ? kAllLanes : 0);
}

Handler decode_barrier(Decoder& decoder) {
  decoder.ignore({"cta", "aligned"});
  if (decoder.take("sync")) return barrier_sync;
  if (decoder.take("arrive")) return barrier_arrive;
  decoder.instruction.variant = decoder.take_one_of({"popc", "and", "or"});
  const bool is_reduction = decoder.take("red") && decoder.take_type();
  return is_reduction && decoder.instruction.variant >= 0 ? barrier_reduce : nullptr;
}

void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/) {}

Handler decode_memory_fence(Decoder& decoder) {
  decoder.take("mbarrier_init");
  ignore_memory_order(decoder);
  return do_nothing;
}

void fence_proxy(Warp& warp, const Instruction& /*instruction*/) {
  warp.block().ordering.fence_proxy(warp.index(), warp.active());
}

Handler decode_proxy_fence(Decoder& decoder) {
  return decoder.take_space() == Space::kGlobal ? do_nothing : fence_proxy;
}

}  // namespace

void add_control_opcodes(OpcodeTable& table) {
  table.add("ret", 0, decode_stop<exit_lanes>);
  table.add("exit", 0, decode_stop<exit_lanes>);
  table.add("trap", 0, decode_stop<trap>);
  table.add("bar", OpcodeTable::kAnyCount, decode_barrier);
  table.add("barrier", OpcodeTable::kAnyCount, decode_barrier);
  table.add("membar", 0, decode_memory_fence);
  table.add("fence", 0, decode_memory_fence);
  table.add("fence.proxy.async", 0, decode_proxy_fence);
  table.add("prefetch.tensormap", 1, [](Decoder& decoder) -> Handler {
    decoder.take_space();
    return do_nothing;
  });
}

}  // namespace fusile::sim
