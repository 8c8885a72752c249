#include "machine/global_history.h"

#include <algorithm>

#include "machine/block.h"
#include "machine/traffic.h"

namespace fusile::sim {
namespace {

// A bit for each of these bytes, which lie in one sector.
uint32_t bytes_in_sector(uint64_t address, uint64_t bytes) {
  return static_cast<uint32_t>(((uint64_t{1} << bytes) - 1) << address % kSectorBytes);
}

}  // namespace

GlobalHistory::GlobalHistory(const Launch& launch, Ordering& ordering)
    : ordering_(ordering),
      has_one_block_(launch.grid.volume() == 1),
      cluster_size_(static_cast<uint32_t>(launch.cluster().volume())) {}

void GlobalHistory::start_cluster() {
  first_block_ = static_cast<uint32_t>(positions_.size());
  seen_ = published_ = {};
  has_fenced_ = false;
}

void GlobalHistory::access(const GlobalAccess& access, uint64_t address, uint64_t bytes) {
  if (has_one_block_) return;
  for (const uint64_t end = address + bytes; address < end;) {
    const uint64_t stop = std::min(end, round_up(address + 1, kSectorBytes));
    access_sector(access, address / kSectorBytes, bytes_in_sector(address, stop - address));
    address = stop;
  }
}

void GlobalHistory::access(const GlobalAccess& access, const Row& addresses, int width) {
  if (has_one_block_) return;
  for (Lanes rest{access.lanes}; rest != Lanes::end();) {
    const uint64_t sector = addresses[*rest] / kSectorBytes;
    Mask lanes = 0;
    uint32_t bytes = 0;
    for (; rest != Lanes::end() && addresses[*rest] / kSectorBytes == sector; ++rest) {
      lanes |= lane_bit(*rest);
      bytes |= bytes_in_sector(addresses[*rest], width);
    }
    access_sector({access.warp, lanes, access.instruction, access.use}, sector, bytes);
  }
  if (access.instruction.order.is_strong) synchronize(access, addresses);
}

void GlobalHistory::fence() {
  published_.join(seen_);
  published_.learn(first_block_ / cluster_size_, ordering_.tick());
  has_fenced_ = true;
}

void GlobalHistory::synchronize(const GlobalAccess& access, const Row& addresses) {
  const MemoryOrder& order = access.instruction.order;
  if (order.releases) fence();
  for (const int lane : Lanes{has_fenced_ || !flags_.empty() ? access.lanes : 0}) {
    const auto flag = flags_.find(addresses[lane]);
    if (access.use != Use::kWrite && flag != flags_.end()) seen_.join(flag->second);
    if (access.use != Use::kRead && has_fenced_) flags_[addresses[lane]].join(published_);
  }
  if (order.acquires) fence();
}

uint32_t& GlobalHistory::first_record(uint64_t sector) {
  if (sector / kSectorsInPage != last_page_number_) {
    last_page_number_ = sector / kSectorsInPage;
    last_page_ = &pages_[last_page_number_];
  }
  return (*last_page_)[sector % kSectorsInPage];
}

// Of all the clusters that read a byte or update it atomically, only the first is recorded, which
// keeps the lists short.
void GlobalHistory::access_sector(const GlobalAccess& access, uint64_t sector, uint32_t bytes) {
  uint32_t& first = first_record(sector);
  Record latest{.next = first,
                .bytes = bytes,
                .block = first_block_ + access.warp.block().rank,
                .time = ordering_.now(),
                .line = access.instruction.line,
                .use = access.use,
                .is_strong = access.instruction.order.is_strong};
  Record* spare = nullptr;
  for (uint32_t i = first; i != 0;) {
    Record& earlier = records_[i];
    i = earlier.next;
    const bool is_alike = earlier.use == latest.use && earlier.is_strong == latest.is_strong;
    const bool commutes = (earlier.use == Use::kRead && latest.use == Use::kRead) ||
                          (earlier.is_strong && latest.is_strong);
    if (earlier.block == latest.block) {
      if (!is_alike) continue;
      if (earlier.time == latest.time) latest.bytes |= earlier.bytes;
      earlier.bytes &= ~latest.bytes;
      if (earlier.bytes == 0) spare = &earlier;
    } else if (commutes) {
      if (is_alike && earlier.block < first_block_) latest.bytes &= ~earlier.bytes;
    } else if (const uint32_t both = earlier.bytes & bytes) {
      check_after(access, earlier, sector * kSectorBytes + std::countr_zero(both));
    }
  }
  if (spare != nullptr) {
    latest.next = spare->next;
    *spare = latest;
  } else if (latest.bytes != 0) {
    first = static_cast<uint32_t>(records_.size());
    records_.push_back(latest);
  }
}

void GlobalHistory::check_after(const GlobalAccess& access, const Record& earlier,
                                uint64_t address) const {
  Mask racing = access.lanes;
  if (earlier.block >= first_block_) {
    const Agent block = ordering_.block_agent(earlier.block - first_block_);
    racing = ordering_.unaware(access.warp.id(), racing, block, earlier.time);
  } else if (published_.known(earlier.block / cluster_size_) >= earlier.time) {
    racing = 0;
  }
  if (racing == 0) return;
  fail_in(access.warp.thread(first_lane(racing)), Status::kLaunchFailed, "global-memory race at ",
          Hex{address}, ": nothing orders this ", name_of(access.use), " after the ",
          name_of(earlier.use), " by block ", positions_[earlier.block], " at PTX line ",
          earlier.line);
}

}  // namespace fusile::sim
