#include "machine/global_memory.h"

#include <algorithm>
#include <cstring>

#include "error.h"
#include "lanes.h"

namespace fusile::sim {

void GlobalMemory::declare(uint64_t start, uint64_t bytes) {
  if (bytes == 0) return;
  declared_.emplace(start, start + bytes);
  is_merged_ = false;
}

void GlobalMemory::undeclare(uint64_t start, uint64_t bytes) {
  const auto found = declared_.find({start, start + bytes});
  if (found == declared_.end()) return;
  declared_.erase(found);
  is_merged_ = false;
}

void GlobalMemory::merge() {
  merged_.clear();
  for (const Range& range : declared_) {
    if (!merged_.empty() && range.first <= merged_.back().second) {
      merged_.back().second = std::max(merged_.back().second, range.second);
    } else {
      merged_.push_back(range);
    }
  }
  is_merged_ = true;
}

bool GlobalMemory::contains(uint64_t start, uint64_t bytes) {
  if (!is_merged_) merge();
  const auto range = std::ranges::upper_bound(merged_, start, {}, &Range::second);
  return range != merged_.end() && range->first <= start && bytes <= range->second - start;
}

void GlobalMemory::check(uint64_t start, uint64_t bytes, int thread) {
  if (contains(start, bytes)) return;
  const auto distance = [&](const Range& range) {
    return start < range.first ? range.first - start : start - std::min(start, range.second);
  };
  const auto nearest = std::ranges::min_element(merged_, {}, distance);
  std::string message = text("out-of-bounds access to ", bytes, " global bytes at ", Hex{start});
  if (nearest != merged_.end()) {
    message += text(", which is offset ", static_cast<int64_t>(start - nearest->first),
                    " in the nearest buffer, of ", nearest->second - nearest->first, " bytes");
  }
  fail_in(thread, Status::kIllegalAddress, message);
}

Allocation::Allocation(GlobalMemory& memory, uint64_t bytes) : memory_(memory), bytes_(bytes) {
  constexpr uint64_t kAlignment = 256;  // What cuMemAlloc promises.
  constexpr uint64_t kDeviceBytes = uint64_t{80} << 30;
  if (bytes > kDeviceBytes) fail(Status::kOutOfMemory, "cannot allocate ", bytes, " bytes");
  storage_ = std::make_unique_for_overwrite<std::byte[]>(bytes + kAlignment);
  address_ = round_up(device_address(storage_.get()), kAlignment);
  std::memset(host_pointer(address_), 0xff, bytes);
  memory_.declare(address_, bytes_);
}

Allocation::~Allocation() { memory_.undeclare(address_, bytes_); }

}  // namespace fusile::sim
