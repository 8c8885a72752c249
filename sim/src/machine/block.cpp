#include "machine/block.h"

#include <algorithm>
#include <utility>

#include "machine/cluster.h"

namespace fusile::sim {
namespace {

// Some ten seconds of simulation, and far more than any block of a test executes.
constexpr uint64_t kMaxInstructionsPerBlock = uint64_t{1} << 28;

}  // namespace

Block::Block(Cluster& owner, uint32_t rank_in_cluster)
    : cluster(owner),
      launch(owner.launch),
      global(owner.global),
      counters(owner.counters),
      ordering(owner.ordering),
      rank(rank_in_cluster),
      shared(ordering, launch.kernel.static_shared_bytes + launch.dynamic_shared_bytes,
             launch.kernel.narrowest_shared_access),
      barriers(*this),
      mbarriers(*this),
      tensor_copies(*this),
      thread_copies(*this),
      warpgroups(*this) {
  const uint64_t lanes = round_up(launch.block.volume(), kWarpSize);
  for (uint32_t i = 0; i < lanes; ++i) thread_positions.push_back(launch.block.position_of(i));
  warps.reserve(lanes / kWarpSize);
  for (uint64_t i = 0; i < lanes / kWarpSize; ++i) warps.emplace_back(*this, static_cast<int>(i));
}

void Block::start(Dim3 block_position) {
  position = block_position;
  visits_.clear();
  instructions_at_start_ = counters.warp_instructions;
  barriers.reset();
  mbarriers.reset();
  thread_copies.reset();
  warpgroups.reset();
  const auto threads = static_cast<int>(launch.block.volume());
  for (Warp& warp : warps) warp.start(lanes_below(threads - warp.index() * kWarpSize));
}

bool Block::is_live() const { return std::ranges::any_of(warps, &Warp::live); }

bool Block::run() {
  bool progressed = false;
  for (size_t turn = 0; turn < warps.size(); ++turn) {
    progressed |= warps[whose_turn(turn, warps.size())].run();
  }
  return progressed;
}

void Block::note_visitors(const Warp& warp, Mask lanes, const Instruction& instruction) {
  for (const int lane : Lanes{lanes}) visits_[warp.thread(lane)] = {ordering.now(), &instruction};
}

void Block::finish() {
  tensor_copies.finish_block();
  thread_copies.finish_block();
  for (const auto& [thread, visit] : visits_) {
    if (barriers.known_at_exit().known(thread) >= visit.time) continue;
    cluster.report(
        Error(Status::kLaunchFailed,
              text("block ", position, " may exit before this use of its shared memory")),
        thread, *visit.instruction);
  }
}

void Block::check_for_endless_loop() const {
  if (counters.warp_instructions - instructions_at_start_ <= kMaxInstructionsPerBlock) return;
  fail(Status::kLaunchTimeout, "endless loop: the block has executed ", kMaxInstructionsPerBlock,
       " warp instructions");
}

WarpStorage Block::borrow_storage() {
  if (spare_storage_.empty()) {
    // All ones is NaN as a float and out of bounds as an address.
    Row unwritten;
    unwritten.fill(~uint64_t{0});
    return {std::vector<Row>(launch.kernel.register_count, unwritten),
            std::vector<std::byte>(launch.kernel.local_bytes * kWarpSize, std::byte{0xff})};
  }
  WarpStorage storage = std::move(spare_storage_.back());
  spare_storage_.pop_back();
  return storage;
}

void Block::return_storage(WarpStorage storage) { spare_storage_.push_back(std::move(storage)); }

}  // namespace fusile::sim
