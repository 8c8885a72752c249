// Exits, barriers and fences. Branches and calls are handled by the kernel builder.
#include "instructions/lanewise.h"
#include "instructions/memory.h"
#include "instructions/opcodes.h"
#include "machine/cluster.h"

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

// The operands are the barrier and perhaps its thread count.
void barrier_sync(Warp& warp, const Instruction& instruction) {
  warp.meet("other warps to reach a barrier", [&] {
    std::optional<uint32_t> threads;
    if (instruction.operands.size() > 1) threads = warp.uniform(instruction[1]);
    warp.block().barriers.arrive(warp, warp.uniform(instruction[0]), threads);
  });
}

Handler decode_barrier(Decoder& decoder) {
  decoder.ignore({"cta", "aligned"});
  return barrier_sync;
}

void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/) {}

template <Reach kReach>
void fence_memory(Warp& warp, const Instruction& /*instruction*/) {
  Cluster& cluster = warp.block().cluster;
  cluster.barrier.fence(warp);
  if (kReach == Reach::kDevice) cluster.history.fence();
}

Handler decode_memory_fence(Decoder& decoder) {
  if (decoder.take("mbarrier_init")) decoder.targets = kSinceSm90;
  const Reach reach = take_memory_order(decoder);
  if (reach == Reach::kBlock) return do_nothing;
  return reach == Reach::kCluster ? fence_memory<Reach::kCluster> : fence_memory<Reach::kDevice>;
}

void fence_proxy(Warp& warp, const Instruction& /*instruction*/) {
  warp.block().ordering.fence_proxy(warp.id(), warp.active());
}

Handler decode_proxy_fence(Decoder& decoder) {
  return decoder.take_space() == Space::kGlobal ? do_nothing : fence_proxy;
}

}  // namespace

void add_control_opcodes(OpcodeTable& table) {
  table.add("ret", 0, decode_stop<exit_lanes>);
  table.add("exit", 0, decode_stop<exit_lanes>);
  table.add("trap", 0, decode_stop<trap>);
  table.add("bar.sync", OpcodeTable::kAnyCount, decode_barrier);
  table.add("barrier.sync", OpcodeTable::kAnyCount, decode_barrier);
  table.add("membar", 0, decode_memory_fence);
  table.add("fence", 0, decode_memory_fence);
  table.add("fence.proxy.async", 0, decode_proxy_fence, kSinceSm90);
  table.add("prefetch.tensormap", 1, [](Decoder& decoder) -> Handler {
    decoder.take_space();
    decoder.targets = kSinceSm90;
    return do_nothing;
  });
}

}  // namespace fusile::sim
