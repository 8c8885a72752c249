#include "cuda/team.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/tuning.h"

namespace fusile::cuda {
namespace {

using Keeps = Team::Keeps;
using sym::at_most;
using sym::Expr;

// This many adjacent units fill a cache line.
constexpr int kLine = 8;
constexpr int kColumnBlock = 256;
// The shared memory that the driver takes for each block.
constexpr int kReservedBytes = 1024;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

int power_of_two(int64_t least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(least, most))));
}

/// A symbol for a size that the host computes. The prover is told only its lower bound.
Expr named(const Expr& size, int least, sym::Oracle& oracle) {
  if (size.is_constant()) return size;
  const Expr symbol = oracle.define(size);
  oracle.imply(at_most(least, symbol));
  return symbol;
}

Keeps place_for(const Job& job, const Team& team, int most_threads, sym::Oracle& oracle) {
  const sym::Cond fits = at_most(job.length, most_threads * team.unroll);
  if (job.reuses ? oracle.ask(fits) : oracle.facts().proves(fits)) return Keeps::Registers;
  const int64_t room = job.shared_bytes / tuning().stashing_blocks - job.scratch_bytes;
  const bool is_stashed =
      job.stash_bytes != 0 && oracle.ask(at_most(job.stash_bytes * team.columns, room));
  return is_stashed ? Keeps::Shared : Keeps::Nothing;
}

/// The fewest blocks, from `least` on, whose shared memory holds the team's rows. If possible, each
/// leaves room for a second block on its multiprocessor.
std::optional<int> blocks_to_hold(const Job& job, int columns, int least, sym::Oracle& oracle) {
  // Leave room for two scratch areas (block and cluster), and for a last iteration that is mostly
  // empty.
  const int64_t spare = 2 * job.scratch_bytes + int64_t{kLargestTeam} * job.unit_stash_bytes;
  for (int blocks = least; blocks <= job.most_blocks && job.stash_bytes != 0; blocks *= 2) {
    const int neighbours = std::max(tuning().stashing_blocks, blocks < job.most_blocks ? 2 : 1);
    const int64_t room = (job.shared_bytes + kReservedBytes) / neighbours - kReservedBytes - spare;
    if (oracle.ask(at_most(job.stash_bytes * columns, room * blocks))) return blocks;
  }
  return std::nullopt;
}

// A team that takes several interleaved rows together. A block that took just one would use only
// part of most sectors that it touches.
std::optional<Team> team_for_interleaved_rows(const Job& job, sym::Oracle& oracle) {
  const int columns = job.interleaved_rows, period = std::lcm(job.run * columns, kWarp);
  if (columns == 1 || period > kLargestTeam ||
      oracle.prefers(at_most(job.length, kWarp * job.most_unroll))) {
    return std::nullopt;
  }
  const int threads = kLargestTeam / period * period / columns;
  Team team{.keeps = Keeps::Registers,
            .columns = columns,
            .run = job.run,
            .threads = threads,
            .is_block = true,
            .unroll = job.most_unroll};
  if (oracle.ask(at_most(job.length, threads * team.unroll))) return team;
  // A cluster with one block per row keeps the number of blocks unchanged.
  if (job.most_blocks < columns) return std::nullopt;
  const std::optional<int> holders = blocks_to_hold(job, columns, columns, oracle);
  team.keeps = holders ? Keeps::Shared : Keeps::Nothing;
  team.blocks = holders.value_or(columns);
  return team;
}

Team team_for_columns(const Job& job, sym::Oracle& oracle) {
  Team team{.columns = kWarp, .unroll = job.most_unroll};
  if (job.scans || oracle.ask(at_most(job.length, tuning().own_column))) {
    if (oracle.facts().proves(at_most(job.length, team.unroll))) team.keeps = Keeps::Registers;
    return team;
  }
  team.columns = power_of_two(job.across->constant().value_or(kLine), kLine);
  const int threads = kColumnBlock / team.columns;
  team.threads = threads;
  team.is_block = true;
  team.keeps = place_for(job, team, threads, oracle);
  return team;
}

// All of the larger unrolls are about equally fast at any length. So choose, with no guard, the one
// that leaves the fewest threads idle at the first call's length.
int unroll_for(const Job& job, sym::Oracle& oracle) {
  const int64_t length = oracle.hint(job.length);
  const auto capacity = [&](int unroll) { return ceil_div(length, kWarp * unroll) * unroll; };
  int best = job.most_unroll;
  for (int unroll = best - 1; 2 * unroll > job.most_unroll; --unroll) {
    if (length <= kLargestTeam * unroll && capacity(unroll) < capacity(best)) best = unroll;
  }
  return best;
}

Team team_for_rows(const Job& job, sym::Oracle& oracle) {
  Team team{.keeps = Keeps::Registers};
  const std::optional<int64_t> known = job.length.constant();
  if (known && *known <= kWarp * job.most_unroll) {
    const int threads = std::max(power_of_two(ceil_div(*known, job.most_unroll), kWarp),
                                 power_of_two(*known, kLine));
    team.threads = threads;
    team.unroll = static_cast<int>(ceil_div(*known, threads));
    return team;
  }

  team.unroll = std::min(job.most_unroll, 4);
  if (oracle.ask(at_most(job.length, kWarp / 2 * team.unroll))) {
    Expr threads = 2;
    for (int half = 2; half < kWarp / 2; half *= 2) {
      threads = threads + half * min(max(job.length - half * team.unroll, 0), 1);
    }
    team.threads = named(threads, 2, oracle);
    return team;
  }

  // A single warp can fit the row only by its unroll, so guard on the exact unroll. Only the last
  // unit then needs a mask.
  if (oracle.ask(at_most(job.length, kWarp * job.most_unroll))) {
    team.threads = kWarp;
    team.unroll = 1;
    while (!oracle.ask(at_most(job.length, kWarp * team.unroll))) ++team.unroll;
    return team;
  }

  team.unroll = unroll_for(job, oracle);
  const Expr warps = min(sym::ceil_div(job.length, kWarp * team.unroll), kLargestTeam / kWarp);
  team.threads = kWarp * named(warps, 2, oracle);
  team.is_block = true;
  team.keeps = place_for(job, team, kLargestTeam, oracle);
  if (team.keeps != Keeps::Nothing) return team;
  if (const std::optional<int> holders = blocks_to_hold(job, 1, 2, oracle)) {
    team.keeps = Keeps::Shared;
    team.threads = kLargestTeam;
    team.blocks = *holders;
  }
  return team;
}

}  // namespace

Team choose_team(const Job& job, sym::Oracle& oracle) {
  if (job.across) return team_for_columns(job, oracle);
  if (const std::optional<Team> team = team_for_interleaved_rows(job, oracle)) return *team;
  return team_for_rows(job, oracle);
}

}  // namespace fusile::cuda
