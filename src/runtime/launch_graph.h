// A run of launches that a device is given all at once: on a GPU, a CUDA graph.
#pragma once

#include "runtime/executable.h"

namespace fusile::runtime {

/// Launches in their order, with copies of their buffers' addresses, their sizes and their reals.
class LaunchList {
 public:
  void add(const Executable& executable, const LaunchArguments& arguments);

  size_t size() const { return entries_.size(); }
  const Executable& executable(size_t i) const { return *entries_[i].executable; }
  /// The result has no stream and no scratch, and is valid until the list changes.
  LaunchArguments arguments(size_t i) const;

  /// Whether launch `i` is the same in both, bit for bit.
  bool agrees_at(size_t i, const LaunchList& other) const;
  /// Whether all launches are the same.
  bool operator==(const LaunchList& other) const;

 private:
  struct Entry {
    const Executable* executable = nullptr;
    size_t buffers_end = 0, sizes_end = 0, reals_end = 0;

    bool operator==(const Entry&) const = default;
  };

  std::vector<Entry> entries_;
  std::vector<void*> buffers_;
  std::vector<int64_t> sizes_;
  std::vector<double> reals_;
};

/// Made by a device from a list. It owns none of the buffers, and serves one thread at a time.
/// Neither updating nor destroying it affects work that is queued already.
class LaunchGraph {
 public:
  virtual ~LaunchGraph() = default;

  /// Replaces launch `i` with that of `launches`.
  virtual void update(size_t i, const LaunchList& launches) = 0;
  /// Queues the launches in their order. They also wait for this graph's earlier launches, even
  /// those on another stream.
  virtual void launch(void* stream) = 0;
};

}  // namespace fusile::runtime
