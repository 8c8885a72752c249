// Instructions in which a warp's lanes cooperate. The last operand of each is its member mask.
#include "instructions/lanewise.h"
#include "instructions/opcodes.h"
#include "machine/block.h"

namespace fusile::sim {
namespace {

Mask members_of(const Warp& warp, const Instruction& instruction, int lane) {
  return static_cast<Mask>(warp.read(instruction[instruction.operands.size() - 1])[lane]);
}

// Whether every member lane in `awaited` has arrived. Stalls if not.
bool gather_members(Warp& warp, const Instruction& instruction, Mask awaited) {
  const Row& masks = warp.read(instruction[instruction.operands.size() - 1]);
  Mask members = 0;
  for (const int lane : Lanes{warp.active()}) {
    const auto mask = static_cast<Mask>(masks[lane]);
    if (!has_lane(mask, lane)) {
      fail_in(warp.thread(lane), Status::kIllegalInstruction, "lane ", lane,
              " is not in the member mask ", Hex{mask});
    }
    members |= mask;
  }
  return warp.gather(members & awaited);
}

// Calls visit(lanes) for each set of active lanes that share a member mask.
template <class Visit>
void for_each_team(const Warp& warp, const Instruction& instruction, Visit visit) {
  for (Mask rest = warp.active(); rest != 0;) {
    const Mask team = members_of(warp, instruction, first_lane(rest)) & rest;
    visit(team);
    rest &= ~team;
  }
}

enum ShuffleMode : uint8_t { kUp, kDown, kButterfly, kIndex };

// The lane to read, or -1 if it would lie outside the segment.
int shuffle_source(int mode, int lane, int b, int c) {
  const int segment_mask = c >> 8 & 31;
  const int first = lane & segment_mask;
  const int bound = first | (c & 31 & ~segment_mask);
  if (mode == kUp) return lane - b >= bound ? lane - b : -1;
  const int source = mode == kDown        ? lane + b
                     : mode == kButterfly ? lane ^ b
                                          : first | (b & ~segment_mask);
  return source <= bound ? source : -1;
}

// `count` is 2 if the result is d|p. Reading a lane that takes no part gives all ones.
void shuffle(Warp& warp, const Instruction& instruction) {
  if (!gather_members(warp, instruction, warp.live())) return;
  const Row& values = warp.read(instruction[instruction.count]);
  const Row& b = warp.read(instruction[instruction.count + 1]);
  const Row& c = warp.read(instruction[instruction.count + 2]);
  Row result;
  Mask in_range = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    int source = shuffle_source(instruction.variant, lane, static_cast<int>(b[lane] & 31),
                                static_cast<int>(c[lane]));
    if (source >= 0) {
      in_range |= lane_bit(lane);
    } else {
      source = lane;
    }
    result[lane] = has_lane(warp.active(), source) ? values[source] : ~uint64_t{0};
  }
  warp.write(instruction[0], result);
  if (instruction.count == 2) warp.set_predicate(instruction[1], in_range);
}

Handler decode_shuffle(Decoder& decoder) {
  decoder.instruction.count = decoder.width_of(0);
  decoder.instruction.variant = decoder.take_one_of({"up", "down", "bfly", "idx"});
  return decoder.instruction.variant >= 0 ? shuffle : nullptr;
}

// Whether the predicate holds in any member lane or, with `kAll`, in all of them.
template <bool kAll>
void vote(Warp& warp, const Instruction& instruction) {
  if (!gather_members(warp, instruction, warp.live())) return;
  const Mask ayes = warp.predicate(instruction[1]);
  Mask result = 0;
  for_each_team(warp, instruction, [&](Mask team) {
    if (kAll ? (ayes & team) == team : (ayes & team) != 0) result |= team;
  });
  warp.set_predicate(instruction[0], result);
}

void synchronize(Warp& warp, const Instruction& instruction) {
  if (!gather_members(warp, instruction, warp.live()) || warp.block().shared.empty()) return;
  Ordering& ordering = warp.block().ordering;
  for_each_team(warp, instruction, [&](Mask team) {
    Clock clock;
    ordering.release(warp.id(), team, clock);
    ordering.adopt(warp.id(), team, ordering.share(std::move(clock)));
  });
}

// Unlike the others, this waits even for members that have exited. Which lane wins is unspecified;
// taking the last exposes code that counts on lane 0.
void elect(Warp& warp, const Instruction& instruction) {
  if (!gather_members(warp, instruction, kAllLanes)) return;
  Row leaders{};
  Mask elected = 0;
  for_each_team(warp, instruction, [&](Mask team) {
    elected |= std::bit_floor(team);
    for (const int lane : Lanes{team}) leaders[lane] = first_lane(std::bit_floor(team));
  });
  warp.write(instruction[0], leaders);
  warp.set_predicate(instruction[1], elected);
}

}  // namespace

void add_warp_opcodes(OpcodeTable& table) {
  table.add("shfl.sync.b32", 5, decode_shuffle);
  table.add("vote.sync.any.pred", 3, always<vote<false>>);
  table.add("vote.sync.all.pred", 3, always<vote<true>>);
  table.add("bar.warp.sync", 1, always<synchronize>);
  table.add("elect.sync", 2, always<elect>, kSinceSm90);
}

}  // namespace fusile::sim
