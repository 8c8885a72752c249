#include "machine/tensor_copies.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "machine/cluster.h"

namespace fusile::sim {
namespace {

constexpr uint32_t kSharedAlignment = 128;

// Calls visit(offset in the box, global address, bytes) for the part of each row of the box that
// lies inside the tensor.
template <class Visit>
void for_each_row(const TensorCopy& copy, Visit visit) {
  const TensorMap& map = copy.map;
  const int64_t left = copy.corner[0];
  const int64_t first = std::max<int64_t>(left, 0);
  const int64_t last = std::min(left + map.box[0], static_cast<int64_t>(map.extents[0]));
  if (first >= last) return;
  const uint64_t element_bytes = map.strides[0];
  for (uint64_t row = 0; row < map.box_bytes() / map.row_bytes(); ++row) {
    uint64_t address = map.base + first * element_bytes;
    bool is_inside = true;
    uint64_t rest = row;
    for (int i = 1; i < map.rank; ++i) {
      const uint64_t coordinate = copy.corner[i] + rest % map.box[i];  // Huge if negative.
      rest /= map.box[i];
      is_inside = is_inside && coordinate < map.extents[i];
      address += coordinate * map.strides[i];
    }
    if (!is_inside) continue;
    visit(row * map.row_bytes() + (first - left) * element_bytes, address,
          (last - first) * element_bytes);
  }
}

uint32_t chunk_address(const TensorCopy& copy, uint32_t offset) {
  return swizzle(copy.shared_address + offset, copy.map.swizzle_span);
}

}  // namespace

int TensorCopy::thread() const { return warp->thread(lane); }

void TensorCopies::check(const TensorCopy& copy) {
  if (copy.shared_address % kSharedAlignment != 0) {
    fail_in(copy.thread(), Status::kMisalignedAddress, "misaligned TMA copy: shared address ",
            Hex{copy.shared_address}, " is not a multiple of 128");
  }
  if (copy.corner[0] * copy.map.strides[0] % kChunkBytes != 0) {
    fail_in(copy.thread(), Status::kMisalignedAddress, "misaligned TMA copy: inner coordinate ",
            copy.corner[0], " is not a multiple of 16 bytes");
  }
  ++block_.counters.tma_copies;
}

std::byte* TensorCopies::access_chunk(const TensorCopy& copy, const Stamp& stamp, uint32_t offset) {
  const SharedAccess access{copy.warp->id(), lane_bit(copy.lane), stamp, true};
  return block_.shared.access(access, chunk_address(copy, offset), kChunkBytes);
}

void TensorCopies::access_global(const TensorCopy& copy, Use use) {
  for_each_row(copy, [&](uint64_t /*offset*/, uint64_t address, uint64_t bytes) {
    block_.global.check(address, bytes, copy.thread());
    block_.cluster.history.access({*copy.warp, lane_bit(copy.lane), *copy.instruction, use},
                                  address, bytes);
    (use == Use::kRead ? block_.counters.bytes_loaded : block_.counters.bytes_stored) += bytes;
  });
}

void TensorCopies::start_load(const TensorCopy& copy, uint32_t mbarrier, uint32_t ranks) {
  check(copy);
  access_global(copy, Use::kRead);
  for (const int rank : Lanes{ranks}) {
    block_.cluster.visit(*copy.warp, lane_bit(copy.lane), rank)
        .tensor_copies.expect_load(copy, mbarrier);
  }
}

void TensorCopies::expect_load(const TensorCopy& copy, uint32_t mbarrier) {
  const Agent agent = block_.mbarriers.at(*copy.warp, lane_bit(copy.lane), mbarrier).agent();
  const Stamp stamp{
      .agent = agent, .time = kNever, .line = copy.instruction->line, .use = Use::kWrite};
  for (uint32_t offset = 0; offset < copy.map.box_bytes(); offset += kChunkBytes) {
    access_chunk(copy, stamp, offset);
  }
  loads_.push_back({copy, mbarrier});
}

bool TensorCopies::finish_an_awaited_load() {
  const auto load = std::ranges::find_if(loads_, [&](const Load& candidate) {
    const Mbarrier* barrier = block_.mbarriers.find(candidate.mbarrier);
    return barrier != nullptr && barrier->is_awaited();
  });
  if (load == loads_.end()) return false;
  try {
    finish_load(*load);
  } catch (const Error& error) {
    block_.cluster.report(error, load->copy.thread(), *load->copy.instruction);
  }
  loads_.erase(load);
  return true;
}

void TensorCopies::finish_load(const Load& load) {
  const TensorCopy& copy = load.copy;
  std::vector<std::byte> box(copy.map.box_bytes(),
                             copy.map.fills_with_nan ? std::byte{0xff} : std::byte{0});
  for_each_row(copy, [&](uint64_t offset, uint64_t address, uint64_t bytes) {
    std::memcpy(&box[offset], host_pointer(address), bytes);
  });
  Mbarrier& barrier = *block_.mbarriers.find(load.mbarrier);
  const Stamp stamp{.agent = barrier.agent(),
                    .time = block_.ordering.tick(),
                    .line = copy.instruction->line,
                    .use = Use::kWrite};
  for (uint32_t offset = 0; offset < box.size(); offset += kChunkBytes) {
    std::memcpy(block_.shared.overwrite(stamp, chunk_address(copy, offset), kChunkBytes),
                &box[offset], kChunkBytes);
  }
  barrier.deliver_bytes(std::ssize(box), stamp.time);
}

TensorCopies::StoreQueue& TensorCopies::queue_of(int thread) {
  const auto [entry, is_new] = store_queues_.try_emplace(thread);
  if (is_new) {
    entry->second.agent =
        block_.ordering.new_agent("a TMA store of " + block_.ordering.name_of(thread));
  }
  return entry->second;
}

void TensorCopies::start_store(const TensorCopy& copy) {
  check(copy);
  if (std::ranges::min(copy.corner) < 0) {
    fail_in(copy.thread(), Status::kIllegalAddress, "a TMA store starts at a negative coordinate");
  }
  access_global(copy, Use::kWrite);
  StoreQueue& queue = queue_of(copy.thread());
  Store store{copy, queue.committed + 1, {}};
  const Stamp stamp{.agent = queue.agent, .time = store.group, .line = copy.instruction->line};
  for (uint32_t offset = 0; offset < copy.map.box_bytes(); offset += kChunkBytes) {
    const std::byte* chunk = access_chunk(copy, stamp, offset);
    store.box.insert(store.box.end(), chunk, chunk + kChunkBytes);
  }
  queue.stores.push_back(std::move(store));
}

void TensorCopies::commit_stores(int thread) { ++queue_of(thread).committed; }

void TensorCopies::await_stores(int thread, uint32_t groups_left, bool reads_only) {
  const auto found = store_queues_.find(thread);
  if (found == store_queues_.end() || found->second.stores.empty()) return;
  StoreQueue& queue = found->second;
  const Time last_group = queue.committed - std::min(groups_left, queue.committed);
  queue.read = std::max(queue.read, last_group);
  Clock clock;
  clock.learn(queue.agent, last_group);
  block_.ordering.acquire(thread / kWarpSize, lane_bit(thread % kWarpSize), clock);
  if (!reads_only) write_stores(queue, last_group);
}

void TensorCopies::write_stores(StoreQueue& queue, Time last_group) {
  while (!queue.stores.empty() && queue.stores.front().group <= last_group) {
    const Store& store = queue.stores.front();
    for_each_row(store.copy, [&](uint64_t offset, uint64_t address, uint64_t bytes) {
      std::memcpy(host_pointer(address), &store.box[offset], bytes);
    });
    queue.stores.pop_front();
  }
}

void TensorCopies::finish_block() {
  const auto report = [&](const TensorCopy& copy, const char* message) {
    block_.cluster.report(Error(Status::kLaunchFailed, message), copy.thread(), *copy.instruction);
  };
  if (!loads_.empty()) {
    report(loads_.front().copy, "the block exited with a TMA load in flight; wait on its mbarrier");
  }
  for (auto& [thread, queue] : store_queues_) {
    write_stores(queue, queue.read);
    if (queue.stores.empty()) continue;
    report(queue.stores.front().copy,
           "the block exited while a TMA store was reading its shared memory; commit the store "
           "and run cp.async.bulk.wait_group");
  }
  store_queues_.clear();
}

}  // namespace fusile::sim
