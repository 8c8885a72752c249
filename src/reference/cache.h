// Elements that have been computed, and may be needed again.
#pragma once

#include "ir/graph.h"
#include "reference/offsets.h"

namespace fusile::reference {

/// A direct-mapped cache of one node's elements. It takes its memory when first written.
class Cache {
 public:
  explicit Cache(int64_t capacity = 0) : capacity_(capacity) {}

  int64_t capacity() const { return capacity_; }

  const Element* find(int64_t offset) {
    if (entries_.empty()) return nullptr;
    const Entry& entry = entry_for(offset);
    return entry.offset == offset ? &entry.element : nullptr;
  }

  void keep(int64_t offset, const Element& element) {
    if (entries_.empty()) entries_.resize(capacity_);
    entry_for(offset) = {offset, element};
  }

 private:
  struct Entry {
    int64_t offset = -1;
    Element element;
  };

  Entry& entry_for(int64_t offset) {
    if (offset < base_ || offset - base_ >= capacity_) base_ = offset - offset % capacity_;
    return entries_[offset - base_];
  }

  int64_t capacity_;
  int64_t base_ = 0;  // the multiple of the capacity below the last offset, to save a division
  std::vector<Entry> entries_;
};

/// The nodes whose elements this one fetches, each as often as it does.
std::vector<ir::Value> sources_of(const ir::Graph& graph, const ir::Node& node);

/// Divides about `total` cache entries among the nodes whose elements may be asked for more than
/// once. `counts` holds each node's number of elements.
Integers cache_capacities(const ir::Graph& graph, const Integers& counts, int64_t total);

}  // namespace fusile::reference
