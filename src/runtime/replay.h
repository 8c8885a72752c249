// Replays a run of a plan's launches from a graph, which is brought up to date with each call.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "runtime/launch_graph.h"

namespace fusile::runtime {

/// The graphs of one run of consecutive launches. Calls on any number of threads share them.
class Replay {
 public:
  /// An allocator cycles through the same few addresses for a loop's buffers. So with a few graphs,
  /// most calls find one that needs no update.
  static constexpr size_t kGraphsPerStream = 4;

  using MakeGraph = std::function<std::unique_ptr<LaunchGraph>(const LaunchList&)>;

  /// Queues `launches`, whose number is the same in every call. If no graph matches them and there
  /// is no room for another, the least recently used graph is updated where it differs.
  void launch(LaunchList launches, void* stream, const MakeGraph& make_graph);

 private:
  struct Kept {
    std::unique_ptr<LaunchGraph> graph;
    LaunchList launches;
  };

  std::mutex mutex_;
  /// Most recently used first. Each stream has its own, since streams that shared a graph would
  /// wait for each other.
  std::map<void*, std::list<Kept>> by_stream_;
};

}  // namespace fusile::runtime
