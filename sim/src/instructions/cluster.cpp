// The cluster's barrier, and addresses in the shared memory of its other blocks.
#include "machine/cluster.h"

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"

namespace fusile::sim {
namespace {

template <bool kReleases>
void arrive(Warp& warp, const Instruction& /*instruction*/) {
  if (!warp.gather(warp.live())) return;
  ClusterBarrier& barrier = warp.block().cluster.barrier;
  if (kReleases) barrier.fence(warp);
  barrier.arrive(warp);
}

Handler decode_arrive(Decoder& decoder) {
  decoder.ignore({"aligned"});
  return decoder.take_one_of({"relaxed", "release"}) == 0 ? arrive<false> : arrive<true>;
}

void wait(Warp& warp, const Instruction& /*instruction*/) {
  if (warp.gather(warp.live()) && !warp.block().cluster.barrier.try_wait(warp)) {
    warp.stall("its cluster to reach a barrier");
  }
}

Handler decode_wait(Decoder& decoder) {
  decoder.ignore({"acquire", "aligned"});
  return wait;
}

// A generic address keeps its window, whose bits lie above the rank's.
void map_address(Warp& warp, const Instruction& instruction) {
  constexpr uint64_t kRankMask = ~kOffsetMask;
  map_lanes<uint64_t, uint8_t>(warp, instruction, [&](uint64_t address, uint8_t rank) {
    return ((address + instruction[1].offset) & ~kRankMask) | (rank + uint64_t{1}) << kRankShift;
  });
}

Handler decode_mapa(Decoder& decoder) {
  decoder.ignore({"shared::cluster"});
  return decoder.take_one_of({"u32", "u64"}) >= 0 ? map_address : nullptr;
}

}  // namespace

void add_cluster_opcodes(OpcodeTable& table) {
  table.add("barrier.cluster.arrive", 0, decode_arrive, kSinceSm90);
  table.add("barrier.cluster.wait", 0, decode_wait, kSinceSm90);
  table.add("mapa", 3, decode_mapa, kSinceSm90);
}

}  // namespace fusile::sim
