// A warp's worth of values, and sets of its lanes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace fusile::sim {

inline constexpr int kWarpSize = 32;

using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

// One register in every lane. Bits above the register's width are arbitrary.
using Row = std::array<uint64_t, kWarpSize>;

constexpr Mask lane_bit(int lane) { return Mask{1} << lane; }
constexpr bool has_lane(Mask lanes, int lane) { return ((lanes >> lane) & 1) != 0; }
constexpr int first_lane(Mask lanes) { return std::countr_zero(lanes); }
constexpr Mask lanes_below(int count) {
  return count >= kWarpSize ? kAllLanes : lane_bit(count) - 1;
}

// for (int lane : Lanes{mask})
struct Lanes {
  Mask rest;

  Lanes begin() const { return *this; }
  static Lanes end() { return {0}; }
  int operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes&) const = default;
};

// The same iteration, for hot loops. If all lanes are set, the compiler can vectorise it.
template <class Visit>
void for_each_lane(Mask lanes, Visit visit) {
  if (lanes == kAllLanes) {
    for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
  } else {
    for (const int lane : Lanes{lanes}) visit(lane);
  }
}

constexpr uint64_t round_up(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

}  // namespace fusile::sim
