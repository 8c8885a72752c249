// TMA: copies of boxes between global and shared memory, each done as late as the rules allow.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "machine/ordering.h"
#include "machine/shared_memory.h"
#include "machine/tensor_map.h"

namespace fusile::sim {

class Block;
class Warp;
struct Instruction;

struct TensorCopy {
  TensorMap map;
  std::array<int32_t, kMaxTensorRank> corner{};
  uint32_t shared_address = 0;
  const Warp* warp = nullptr;
  int lane = 0;
  const Instruction* instruction = nullptr;

  int thread() const;
};

class TensorCopies {
 public:
  explicit TensorCopies(Block& block) : block_(block) {}

  // A load goes to the blocks whose ranks are the bits of `ranks`. It lands in each block only when
  // no thread can run and some thread is waiting on that block's mbarrier.
  void start_load(const TensorCopy& copy, uint32_t mbarrier, uint32_t ranks);
  bool finish_an_awaited_load();

  // A store holds its shared bytes until its thread waits for its group, and reaches global memory
  // only when the thread waits for the writes too, or the block ends.
  void start_store(const TensorCopy& copy);
  void commit_stores(int thread);
  void await_stores(int thread, uint32_t groups_left, bool reads_only);

  // Fails if a copy is still using shared memory.
  void finish_block();

 private:
  struct Load {
    TensorCopy copy;
    uint32_t mbarrier;
  };

  struct Store {
    TensorCopy copy;
    Time group;
    std::vector<std::byte> box;  // Not swizzled.
  };

  struct StoreQueue {
    Agent agent = 0;
    Time committed = 0;  // Groups are numbered from 1.
    Time read = 0;
    std::deque<Store> stores;
  };

  void check(const TensorCopy& copy);
  std::byte* access_chunk(const TensorCopy& copy, const Stamp& stamp, uint32_t offset);
  void access_global(const TensorCopy& copy, Use use);
  void expect_load(const TensorCopy& copy, uint32_t mbarrier);
  void finish_load(const Load& load);
  void write_stores(StoreQueue& queue, Time last_group);
  StoreQueue& queue_of(int thread);

  Block& block_;
  std::deque<Load> loads_;
  std::map<int, StoreQueue> store_queues_;
};

}  // namespace fusile::sim
