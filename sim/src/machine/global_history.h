// What the blocks of a launch have done to global memory, which exposes races between them.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "machine/launch.h"
#include "machine/ordering.h"

namespace fusile::sim {

class Warp;

// Lanes of one warp accessing global memory, or having the copy engine do so.
struct GlobalAccess {
  const Warp& warp;
  Mask lanes;
  const Instruction& instruction;
  Use use;
};

// Order is tracked per block, not per thread. Within a cluster, an access is ordered after another
// block's once that block has synchronised with this one. Between clusters, order takes a fence, a
// strong write, a strong read of the same address and another fence.
class GlobalHistory {
 public:
  GlobalHistory(const Launch& launch, Ordering& ordering);

  void start_cluster();
  void add_block(Dim3 position) { positions_.push_back(position); }

  // Each overload checks and records an access: of a range, or of `width` aligned bytes per lane.
  void access(const GlobalAccess& access, uint64_t address, uint64_t bytes);
  void access(const GlobalAccess& access, const Row& addresses, int width);
  void fence();

 private:
  // Bytes of one sector that one block has used in one way.
  struct Record {
    uint32_t next;  // The sector's next record, or 0.
    uint32_t bytes;
    uint32_t block;  // Blocks are numbered in the order in which they start.
    Time time;
    int line;
    Use use;
    bool is_strong;
  };

  static constexpr uint64_t kSectorsInPage = 1024;
  using Page = std::array<uint32_t, kSectorsInPage>;

  uint32_t& first_record(uint64_t sector);
  void access_sector(const GlobalAccess& access, uint64_t sector, uint32_t bytes);
  void check_after(const GlobalAccess& access, const Record& earlier, uint64_t address) const;
  void synchronize(const GlobalAccess& access, const Row& addresses);

  Ordering& ordering_;
  bool has_one_block_;
  uint32_t cluster_size_;
  uint32_t first_block_ = 0;  // Of the cluster that is running.
  std::vector<Dim3> positions_;

  std::vector<Record> records_{Record{}};  // Index 0 means no record.
  std::unordered_map<uint64_t, Page> pages_;
  Page* last_page_ = nullptr;
  uint64_t last_page_number_ = ~uint64_t{0};

  // In these clocks the agents are clusters.
  Clock seen_;       // What this cluster's strong reads have observed.
  Clock published_;  // `seen_` and the cluster's own accesses, as of its last fence.
  bool has_fenced_ = false;
  // The clocks that strong writes have left at each address.
  std::unordered_map<uint64_t, Clock> flags_;
};

}  // namespace fusile::sim
