#include "machine/addressing.h"

#include <algorithm>

#include "machine/cluster.h"
#include "machine/traffic.h"

namespace fusile::sim {
namespace {

constexpr uint64_t kWindowMask = ~uint64_t{0} << 32;

// Only the top bits select a window, so an address just outside one is reported as out of bounds in
// that space.
Space space_at(uint64_t generic) {
  for (const Space space : {Space::kShared, Space::kLocal, Space::kParam}) {
    if (((generic - window_of(space) + (uint64_t{1} << 31)) & kWindowMask) == 0) return space;
  }
  return Space::kGlobal;
}

void check_within(int thread, const char* space, uint64_t offset, uint64_t bytes, uint64_t size) {
  if (offset <= size && bytes <= size - offset) return;
  fail_in(thread, Status::kIllegalAddress, "out-of-bounds access to ", bytes, " ", space,
          " bytes at offset ", static_cast<int64_t>(offset), " of ", size);
}

// Assumes that any two lanes' ranges either start at the same address or do not overlap.
uint64_t distinct_bytes(const Row& addresses, Mask lanes, const Sizes& sizes) {
  uint64_t bytes = 0;
  while (lanes != 0) {
    const uint64_t address = addresses[first_lane(lanes)];
    uint32_t longest = 0;
    for (const int lane : Lanes{lanes}) {
      if (addresses[lane] != address) continue;
      longest = std::max(longest, sizes[lane]);
      lanes &= ~lane_bit(lane);
    }
    bytes += longest;
  }
  return bytes;
}

Row addresses_of(const Warp& warp, const Operand& address) {
  Row addresses = warp.read(address);
  for (uint64_t& value : addresses) value += address.offset;
  return addresses;
}

class Locator {
 public:
  Locator(Warp& warp, const Instruction& instruction, const Request& request, Pointers& pointers)
      : warp_(warp),
        block_(warp.block()),
        instruction_(instruction),
        use_(request.use),
        width_(request.width),
        is_collective_(request.is_collective),
        echoes_(request.echoes),
        pointers_(pointers) {}

  void locate(Space space, Row& addresses, Mask lanes) {
    if (space == Space::kGeneric) return in_any_space(addresses, lanes);
    check_alignment(addresses, lanes);
    if (use_ != Use::kRead && (space == Space::kConst || space == Space::kParam)) {
      fail_in(warp_.thread(first_lane(lanes)), Status::kIllegalAddress,
              "write to read-only memory");
    }
    if (space == Space::kShared) return in_shared(addresses, lanes);
    if (space == Space::kLocal) return in_local(addresses, lanes);
    if (space == Space::kParam) return in_parameters(addresses, lanes);
    const GlobalTraffic traffic = in_global(addresses, lanes);
    if (space != Space::kGlobal) return;
    block_.cluster.history.access({warp_, lanes, instruction_, use_}, addresses, width_);
    count(traffic);
  }

  void locate_partly(const Row& addresses, Mask lanes, const Sizes& sizes) {
    check_alignment(addresses, lanes);
    for (const int lane : Lanes{lanes}) {
      block_.global.check(addresses[lane], sizes[lane], warp_.thread(lane));
      block_.cluster.history.access({warp_, lane_bit(lane), instruction_, use_}, addresses[lane],
                                    sizes[lane]);
      pointers_[lane] = host_pointer(addresses[lane]);
    }
    GlobalTraffic traffic = global_traffic(addresses, lanes, width_);
    traffic.bytes = distinct_bytes(addresses, lanes, sizes);
    count(traffic);
  }

 private:
  void in_any_space(Row& addresses, Mask lanes) {
    while (lanes != 0) {
      const Space space = space_at(addresses[first_lane(lanes)]);
      Mask alike = 0;
      for (const int lane : Lanes{lanes}) {
        if (space_at(addresses[lane]) != space) continue;
        alike |= lane_bit(lane);
        addresses[lane] -= window_of(space);
      }
      locate(space, addresses, alike);
      lanes &= ~alike;
    }
  }

  void check_alignment(const Row& addresses, Mask lanes) const {
    uint64_t all_bits = 0;
    for (const uint64_t address : addresses) all_bits |= address;
    if ((all_bits & (width_ - 1)) == 0) return;
    for (const int lane : Lanes{lanes}) {
      if ((addresses[lane] & (width_ - 1)) == 0) continue;
      fail_in(warp_.thread(lane), Status::kMisalignedAddress, "misaligned access to ", width_,
              " bytes at ", Hex{addresses[lane]});
    }
  }

  GlobalTraffic in_global(const Row& addresses, Mask lanes) {
    const GlobalTraffic traffic = global_traffic(addresses, lanes, width_);
    const uint64_t reach = traffic.highest - traffic.lowest + width_;  // 0 if it wraps.
    if (reach == 0 || !block_.global.contains(traffic.lowest, reach)) {
      for (const int lane : Lanes{lanes}) {
        block_.global.check(addresses[lane], width_, warp_.thread(lane));
      }
    }
    for_each_lane(lanes, [&](int lane) { pointers_[lane] = host_pointer(addresses[lane]); });
    return traffic;
  }

  void count(const GlobalTraffic& traffic) const {
    FusileSimCounters& counters = block_.counters;
    const uint64_t least = round_up(traffic.bytes, kSectorBytes) / kSectorBytes;
    const int width_class = std::countr_zero(static_cast<unsigned>(std::min(width_, 16)));
    if (use_ == Use::kRead) {
      ++counters.load_requests;
      ++counters.loads_by_width[width_class];
      counters.load_sectors += traffic.sectors;
      counters.least_load_sectors += least;
      counters.bytes_loaded += traffic.bytes;
      if (block_.global.is_watched(traffic.lowest)) counters.watched_bytes_loaded += traffic.bytes;
    } else if (use_ == Use::kWrite) {
      ++counters.store_requests;
      ++counters.stores_by_width[width_class];
      counters.store_sectors += traffic.sectors;
      counters.least_store_sectors += least;
      counters.bytes_stored += traffic.bytes;
    } else {
      ++counters.atomic_requests;
    }
  }

  void in_shared(Row& addresses, Mask lanes) {
    for (const int lane : Lanes{lanes}) addresses[lane] = static_cast<uint32_t>(addresses[lane]);
    ++block_.counters.shared_requests;
    block_.counters.bank_conflicts += bank_conflicts(addresses, lanes, width_);
    while (lanes != 0) {
      const uint64_t address = addresses[first_lane(lanes)];
      const Mask together = leading_run(addresses, lanes);
      const Mask users = is_collective_ ? kAllLanes : together;
      const Stamp stamp{static_cast<Agent>(warp_.thread(0)), users, block_.ordering.now(),
                        instruction_.line, use_};
      const SharedPlace place =
          block_.cluster.visit(warp_, users, instruction_, static_cast<uint32_t>(address));
      std::byte* pointer = place.block.shared.access({warp_.id(), users, stamp, false, together},
                                                     place.address, width_);
      for (const int lane : Lanes{together}) pointers_[lane] = pointer;
      lanes &= ~together;
    }
  }

  // The first lane and the consecutive lanes that have the same address, as in a broadcast. For a
  // write, they must have the same value too.
  Mask leading_run(const Row& addresses, Mask lanes) const {
    Mask run = 0;
    for (const int lane : Lanes{lanes}) {
      if (addresses[lane] != addresses[first_lane(lanes)]) break;
      if (run != 0 && use_ != Use::kRead && !has_lane(echoes_, lane)) break;
      run |= lane_bit(lane);
    }
    return run;
  }

  void in_local(const Row& addresses, Mask lanes) {
    ++block_.counters.local_requests;
    for (const int lane : Lanes{lanes}) {
      check_within(warp_.thread(lane), "local", addresses[lane], width_,
                   block_.launch.kernel.local_bytes);
      pointers_[lane] = warp_.local_memory(lane) + addresses[lane];
    }
  }

  void in_parameters(const Row& addresses, Mask lanes) {
    std::vector<std::byte>& parameters = block_.launch.parameters;
    for (const int lane : Lanes{lanes}) {
      check_within(warp_.thread(lane), "parameter", addresses[lane], width_, parameters.size());
      pointers_[lane] = &parameters[addresses[lane]];
    }
  }

  Warp& warp_;
  Block& block_;
  const Instruction& instruction_;
  Use use_;
  int width_;
  bool is_collective_;
  Mask echoes_;
  Pointers& pointers_;
};

}  // namespace

Pointers locate(Warp& warp, const Instruction& instruction, const Operand& address,
                const Request& request) {
  Row addresses = addresses_of(warp, address);
  Pointers pointers;
  Locator(warp, instruction, request, pointers).locate(instruction.space, addresses, request.lanes);
  return pointers;
}

Pointers locate_sources(Warp& warp, const Instruction& instruction, const Operand& address,
                        int width, const Sizes& sizes) {
  Mask lanes = 0;
  bool is_whole = true;
  for (const int lane : Lanes{warp.active()}) {
    if (sizes[lane] == 0) continue;
    lanes |= lane_bit(lane);
    is_whole = is_whole && sizes[lane] == static_cast<uint32_t>(width);
  }
  Pointers pointers{};
  if (lanes == 0) return pointers;
  Row addresses = addresses_of(warp, address);
  Locator locator(warp, instruction, {Use::kRead, width, lanes}, pointers);
  if (is_whole) {
    locator.locate(Space::kGlobal, addresses, lanes);
  } else {
    locator.locate_partly(addresses, lanes, sizes);
  }
  return pointers;
}

uint32_t shared_address(const Warp& warp, const Instruction& instruction, const Operand& address,
                        int lane) {
  const uint64_t value = warp.read(address)[lane] + address.offset;
  if (instruction.space == Space::kGeneric && space_at(value) != Space::kShared) {
    fail_in(warp.thread(lane), Status::kIllegalAddress, Hex{value}, " is not in shared memory");
  }
  return static_cast<uint32_t>(value);
}

const std::byte* locate_descriptor(Warp& warp, int lane, uint64_t address, uint64_t bytes) {
  Block& block = warp.block();
  const Space space = space_at(address);
  if (space == Space::kGlobal) {
    block.global.check(address, bytes, warp.thread(lane));
    return host_pointer(address);
  }
  if (space != Space::kParam) {
    fail_in(warp.thread(lane), Status::kIllegalAddress,
            "a tensor map must be in global memory or be a __grid_constant__ parameter");
  }
  const uint64_t offset = address - window_of(space);
  check_within(warp.thread(lane), "parameter", offset, bytes, block.launch.parameters.size());
  return &block.launch.parameters[offset];
}

}  // namespace fusile::sim
