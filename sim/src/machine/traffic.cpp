#include "machine/traffic.h"

#include <algorithm>
#include <functional>
#include <span>

namespace fusile::sim {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// The distinct values of address >> shift, ascending.
std::span<uint64_t> distinct(const Row& addresses, Mask lanes, int shift, Row& storage) {
  auto* end = storage.begin();
  for (const int lane : Lanes{lanes}) *end++ = addresses[lane] >> shift;
  if (std::adjacent_find(storage.begin(), end, std::greater_equal<>()) != end) {
    std::sort(storage.begin(), end);
    end = std::unique(storage.begin(), end);
  }
  return {storage.begin(), end};
}

}  // namespace

GlobalTraffic global_traffic(const Row& addresses, Mask lanes, int width) {
  Row storage;
  const std::span<uint64_t> sorted = distinct(addresses, lanes, 0, storage);
  GlobalTraffic traffic{sorted.size() * width, 1, sorted.front(), sorted.back()};
  for (size_t i = 1; i < sorted.size(); ++i) {
    traffic.sectors += sorted[i] / kSectorBytes != sorted[i - 1] / kSectorBytes ? 1 : 0;
  }
  return traffic;
}

// A pass delivers one word from each bank. Requests of 8 and 16 bytes a lane are served a half and
// a quarter of a warp at a time, and only lanes that are served together can conflict.
int bank_conflicts(const Row& addresses, Mask lanes, int width) {
  const int unit = std::max(width, kBankBytes);
  const int group = kBanks * kBankBytes / unit;
  const int shift = std::countr_zero(static_cast<unsigned>(unit));
  int conflicts = 0;
  for (int first = 0; first < kWarpSize; first += group) {
    Row storage;
    std::array<uint8_t, kBanks> words{};
    uint8_t passes = 1;
    const Mask served = lanes & (lanes_below(group) << first);
    for (const uint64_t position : distinct(addresses, served, shift, storage)) {
      passes = std::max(passes, ++words[position & (group - 1)]);
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

}  // namespace fusile::sim
