#include "runtime/replay.h"

#include <algorithm>

#include "runtime/stats.h"

namespace fusile::runtime {

void Replay::launch(LaunchList launches, void* stream, const MakeGraph& make_graph) {
  const std::lock_guard lock(mutex_);
  std::list<Kept>& kept = by_stream_[stream];
  if (const auto same = std::ranges::find(kept, launches, &Kept::launches); same != kept.end()) {
    kept.splice(kept.begin(), kept, same);
  } else if (kept.size() < kGraphsPerStream) {
    std::unique_ptr<LaunchGraph> graph = make_graph(launches);
    kept.push_front({std::move(graph), std::move(launches)});
  } else {
    // Remove it from the list first, so that a failure leaves no half-updated graph there.
    Kept oldest = std::move(kept.back());
    kept.pop_back();
    for (size_t i = 0; i < launches.size(); ++i) {
      if (!launches.agrees_at(i, oldest.launches)) oldest.graph->update(i, launches);
    }
    kept.push_front({std::move(oldest.graph), std::move(launches)});
  }
  kept.front().graph->launch(stream);
  count(Stat::Replays);
}

}  // namespace fusile::runtime
