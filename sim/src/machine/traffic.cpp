#include "machine/traffic.h"

#include <algorithm>

namespace fusile::sim {

GlobalTraffic global_traffic(const Row& addresses, Mask lanes, int width) {
  Row sorted;
  auto* end = sorted.begin();
  for_each_lane(lanes, [&](int lane) { *end++ = addresses[lane]; });
  if (!std::is_sorted(sorted.begin(), end)) std::sort(sorted.begin(), end);
  uint64_t distinct = 1;
  uint64_t sectors = 1;
  for (const auto* address = sorted.begin() + 1; address < end; ++address) {
    const uint64_t changed = address[0] ^ address[-1];
    distinct += changed != 0 ? 1 : 0;
    sectors += changed >= kSectorBytes ? 1 : 0;
  }
  return {distinct * width, sectors, sorted[0], end[-1]};
}

// A pass delivers one word from each bank. Requests of 8 and 16 bytes a lane are served a half and
// a quarter of a warp at a time, and only lanes that are served together can conflict.
int bank_conflicts(const Row& addresses, Mask lanes, int width) {
  constexpr int kBanks = 32;
  constexpr int kBankBytes = 4;
  const int unit = std::max(width, kBankBytes);
  const int shift = std::countr_zero(static_cast<unsigned>(unit));
  const int group = kBanks * kBankBytes >> shift;
  int conflicts = 0;
  for (int first = 0; first < kWarpSize; first += group) {
    Mask waiting = lanes & (lanes_below(group) << first);
    while (waiting != 0) {
      const auto position = [&](int lane) { return addresses[lane] >> shift; };
      std::array<uint64_t, kBanks> delivered;
      for_each_lane(waiting,
                    [&](int lane) { delivered[position(lane) & (group - 1)] = position(lane); });
      for_each_lane(waiting, [&](int lane) {
        if (delivered[position(lane) & (group - 1)] == position(lane)) waiting &= ~lane_bit(lane);
      });
      if (waiting != 0) ++conflicts;
    }
  }
  return conflicts;
}

}  // namespace fusile::sim
