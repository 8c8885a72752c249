#include "machine/shared_memory.h"

#include "error.h"
#include "ptx/kernel.h"

namespace fusile::sim {
namespace {

int culprit(const SharedAccess& access, Mask lanes) {
  const Mask addressers = lanes & access.addressers;
  return access.warp * kWarpSize + first_lane(addressers != 0 ? addressers : lanes);
}

}  // namespace

SharedMemory::SharedMemory(const Ordering& ordering, uint64_t bytes, int cell_bytes)
    : ordering_(ordering),
      data_(bytes),
      cells_(bytes / cell_bytes),
      cell_shift_(std::countr_zero(static_cast<unsigned>(cell_bytes))) {}

std::byte* SharedMemory::access(const SharedAccess& access, uint32_t address, uint32_t bytes) {
  const uint64_t offset = address - kSharedBase;
  if (address < kSharedBase || offset + bytes > data_.size()) {
    fail_in(culprit(access, access.lanes), Status::kIllegalAddress, "out-of-bounds access to ",
            bytes, " shared bytes at offset ", static_cast<int32_t>(offset), "; the block has ",
            data_.size());
  }
  for (uint64_t i = offset >> cell_shift_; i < (offset + bytes) >> cell_shift_; ++i) {
    check(access, cells_[i], address);
    record(access.stamp, cells_[i]);
  }
  return &data_[offset];
}

std::byte* SharedMemory::overwrite(const Stamp& stamp, uint32_t address, uint32_t bytes) {
  const uint64_t offset = address - kSharedBase;
  for (uint64_t i = offset >> cell_shift_; i < (offset + bytes) >> cell_shift_; ++i) {
    record(stamp, cells_[i]);
  }
  return &data_[offset];
}

void SharedMemory::check(const SharedAccess& access, const Cell& cell, uint32_t address) const {
  const Use use = access.stamp.use;
  if (cell.write.time < ordering_.cluster_start()) {
    if (use == Use::kWrite) return;
    fail_in(culprit(access, access.lanes), Status::kLaunchFailed, name_of(use),
            " of unwritten shared memory at offset ", address - kSharedBase);
  }
  const auto may_race = [&](const Stamp& earlier) {
    return access.is_async || !ordering_.is_settled(earlier.agent, earlier.time);
  };
  if (may_race(cell.write)) check_after(access, cell.write, address);
  if (use == Use::kRead && !cell.has_atomics) return;
  for (const Stamp& earlier : cell.since) {
    if (earlier.use != use && may_race(earlier)) check_after(access, earlier, address);
  }
}

void SharedMemory::check_after(const SharedAccess& access, const Stamp& earlier,
                               uint32_t address) const {
  for (const int other : Lanes{earlier.others}) {
    const Agent agent = earlier.agent + other;
    if (const Mask racing = ordering_.unaware(access.warp, access.lanes, agent, earlier.time)) {
      fail_in(culprit(access, racing), Status::kLaunchFailed, "shared-memory race at offset ",
              address - kSharedBase, ": no barrier or wait orders this ", name_of(access.stamp.use),
              " after the ", name_of(earlier.use), " by ", ordering_.name_of(agent),
              " at PTX line ", earlier.line);
    }
    if (!access.is_async || earlier.use == Use::kRead || !ordering_.is_thread(agent)) continue;
    if (const Mask racing = ordering_.unfenced(access.warp, access.lanes, agent, earlier.time)) {
      fail_in(culprit(access, racing), Status::kLaunchFailed,
              "missing fence.proxy.async between the write to shared offset ",
              address - kSharedBase, " by ", ordering_.name_of(agent), " at PTX line ",
              earlier.line, " and this asynchronous ", name_of(access.stamp.use));
    }
  }
}

void SharedMemory::record(const Stamp& stamp, Cell& cell) {
  if (stamp.use == Use::kWrite) {
    cell.write = stamp;
    cell.since.clear();
    cell.has_atomics = false;
    return;
  }
  cell.has_atomics |= stamp.use == Use::kAtomic;
  Stamp* spare = nullptr;
  for (Stamp& earlier : cell.since) {
    if (earlier.agent != stamp.agent || earlier.use != stamp.use) continue;
    if (earlier.time == stamp.time) {
      earlier.others |= stamp.others;
      return;
    }
    earlier.others &= ~stamp.others;
    if (earlier.others == 0) spare = &earlier;
  }
  if (spare != nullptr) {
    *spare = stamp;
  } else {
    cell.since.push_back(stamp);
  }
}

}  // namespace fusile::sim
