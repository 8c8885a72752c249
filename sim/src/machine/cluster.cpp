#include "machine/cluster.h"

#include <algorithm>
#include <cfenv>

namespace fusile::sim {
namespace {

// The caller may have chosen to flush subnormals or to round otherwise.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

// On one line, and without the middle of a long list of registers.
std::string quote(std::string_view source) {
  constexpr size_t kKept = 80;
  std::string line;
  for (const char c : source) {
    if (c > ' ' || !line.ends_with(' ')) line += std::max(c, ' ');
  }
  if (line.size() > 2 * kKept) line.replace(kKept, line.size() - 2 * kKept, " ... ");
  return line;
}

}  // namespace

Cluster::Cluster(Launch& to_run, GlobalMemory& memory, FusileSimCounters& totals)
    : launch(to_run),
      global(memory),
      counters(totals),
      ordering(static_cast<int>(launch.cluster().volume()),
               static_cast<int>(round_up(launch.block.volume(), kWarpSize) / kWarpSize)),
      barrier(ordering),
      history(launch, ordering) {
  for (uint32_t rank = 0; rank < launch.cluster().volume(); ++rank)
    blocks.emplace_back(*this, rank);
}

void Cluster::run(Dim3 cluster_position) {
  position = cluster_position;
  ordering.start_cluster();
  barrier.reset();
  history.start_cluster();
  const Dim3 shape = launch.cluster();
  for (Block& block : blocks) {
    const Dim3 inside = shape.position_of(block.rank);
    block.start({position.x * shape.x + inside.x, position.y * shape.y + inside.y,
                 position.z * shape.z + inside.z});
    history.add_block(block.position);
  }
  const auto finishes_a_load = [](Block& block) {
    return block.tensor_copies.finish_an_awaited_load();
  };
  while (std::ranges::any_of(blocks, &Block::is_live)) {
    bool progressed = false;
    for (size_t turn = 0; turn < blocks.size(); ++turn) {
      progressed |= blocks[whose_turn(turn, blocks.size())].run();
    }
    if (!progressed && !std::ranges::any_of(blocks, finishes_a_load)) report_deadlock();
  }
  for (Block& block : blocks) block.finish();
}

Block& Cluster::visit(const Warp& warp, Mask lanes, uint32_t rank) {
  const int thread = warp.thread(first_lane(lanes));
  if (rank >= blocks.size()) {
    fail_in(thread, Status::kIllegalAddress, "there is no block of rank ", rank,
            " in a cluster of ", blocks.size());
  }
  Block& host = blocks[rank];
  if (&host == &warp.block()) return host;
  if (ordering.unaware(warp.id(), lanes, ordering.block_agent(rank), ordering.cluster_start()) !=
      0) {
    fail_in(thread, Status::kLaunchFailed, "use of the shared memory of block ", host.position,
            ", which may not have started; wait at barrier.cluster first");
  }
  return host;
}

SharedPlace Cluster::visit(const Warp& warp, Mask lanes, const Instruction& instruction,
                           uint32_t address) {
  const bool may_be_mapped = instruction.spans_cluster || instruction.space == Space::kGeneric;
  if (!may_be_mapped || address <= kOffsetMask) return {warp.block(), address};
  Block& host = visit(warp, lanes, (address >> kRankShift) - 1);
  if (&host != &warp.block()) host.note_visitors(warp, lanes, instruction);
  return {host, address & kOffsetMask};
}

void Cluster::report(const Error& error, int default_thread, const Instruction& instruction) const {
  const size_t thread = error.thread >= 0 ? error.thread : default_thread;
  const size_t lanes = blocks[0].thread_positions.size();
  const Block& block = blocks[thread / lanes];
  fail(error.status, "kernel ", launch.kernel.name, ", block ", block.position, ", thread ",
       block.thread_positions[thread % lanes], ": ", error.what(), "\n  PTX line ",
       instruction.line, ": ", quote(instruction.source));
}

void Cluster::report_deadlock() const {
  std::string waits;
  for (const Block& block : blocks) {
    if (blocks.size() > 1) waits += text("\n block ", block.position, ":");
    for (const Warp& warp : block.warps) waits += warp.describe_wait();
    waits += block.mbarriers.describe_awaited();
  }
  const Block& stuck = *std::ranges::find_if(blocks, &Block::is_live);
  std::ranges::find_if(stuck.warps, &Warp::live)->report_deadlock(waits);
}

void run_grid(Launch& launch, GlobalMemory& memory, FusileSimCounters& counters) {
  const DefaultFloatEnvironment environment;
  Cluster cluster(launch, memory, counters);
  ++counters.launches;
  const Dim3 grid = launch.clusters();
  for (uint64_t turn = 0; turn < grid.volume(); ++turn) {
    cluster.run(grid.position_of(whose_turn(turn, grid.volume())));
  }
}

}  // namespace fusile::sim
