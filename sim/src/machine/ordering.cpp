#include "machine/ordering.h"

#include <algorithm>
#include <utility>

#include "error.h"

namespace fusile::sim {
namespace {

void raise(std::vector<Time>& times, Agent agent, Time time) {
  if (times.size() <= agent) times.resize(agent + 1);
  times[agent] = std::max(times[agent], time);
}

void raise_all(std::vector<Time>& times, const std::vector<Time>& others) {
  if (times.size() < others.size()) times.resize(others.size());
  for (size_t i = 0; i < others.size(); ++i) times[i] = std::max(times[i], others[i]);
}

void raise_lanes(std::vector<Time>& times, int warp, Mask lanes, Time time) {
  const size_t first = static_cast<size_t>(warp) * kWarpSize;
  if (times.size() < first + kWarpSize) times.resize(first + kWarpSize);
  for (const int lane : Lanes{lanes}) times[first + lane] = time;
}

}  // namespace

void Clock::learn(Agent agent, Time time) { raise(known_, agent, time); }

void Clock::join(const Clock& other) {
  raise_all(known_, other.known_);
  raise_all(fenced_, other.fenced_);
}

Ordering::Ordering(int blocks, int warps_in_block)
    : blocks_(blocks),
      warps_in_block_(warps_in_block),
      views_(static_cast<size_t>(blocks) * warps_in_block) {}

void Ordering::start_cluster() {
  for (std::vector<View>& views : views_) views.assign(1, {kAllLanes, blank_});
  agent_names_.assign(blocks_, "a block");
  cluster_start_ = ++now_;
}

Agent Ordering::new_agent(std::string name) {
  agent_names_.push_back(std::move(name));
  return static_cast<Agent>(views_.size() * kWarpSize + agent_names_.size() - 1);
}

std::string Ordering::name_of(Agent agent) const {
  if (!is_thread(agent)) return agent_names_[agent - views_.size() * kWarpSize];
  const Agent threads = warps_in_block_ * kWarpSize;
  return text("thread ", agent % threads, blocks_ > 1 ? text(" of rank ", agent / threads) : "");
}

SharedClock Ordering::share(Clock clock) {
  clock.serial_ = ++serials_;
  return std::make_shared<const Clock>(std::move(clock));
}

void Ordering::release(int warp, Mask lanes, Clock& clock) {
  for (const View& view : views_[warp]) {
    if ((view.lanes & lanes) == 0 || clock.last_joined_ == view.clock->serial_) continue;
    clock.join(*view.clock);
    clock.last_joined_ = view.clock->serial_;
  }
  if (blocks_ > 1) clock.learn(block_agent(warp / warps_in_block_), now_);
  raise_lanes(clock.known_, warp, lanes, tick());
}

void Ordering::adopt(int warp, Mask lanes, SharedClock clock) {
  std::vector<View>& views = views_[warp];
  for (View& view : views) view.lanes &= ~lanes;
  std::erase_if(views, [](const View& view) { return view.lanes == 0; });
  views.push_back({lanes, std::move(clock)});
}

template <class Change>
void Ordering::update(int warp, Mask lanes, Change change) {
  const std::vector<View> before = views_[warp];
  for (const View& view : before) {
    if ((view.lanes & lanes) == 0) continue;
    Clock clock = *view.clock;
    change(clock);
    adopt(warp, view.lanes & lanes, share(std::move(clock)));
  }
}

void Ordering::acquire(int warp, Mask lanes, const Clock& clock) {
  update(warp, lanes, [&](Clock& own) { own.join(clock); });
}

void Ordering::fence_proxy(int warp, Mask lanes) {
  const Time time = tick();
  update(warp, lanes, [&](Clock& own) {
    raise_all(own.fenced_, own.known_);
    raise_lanes(own.fenced_, warp, lanes, time);
  });
}

Mask Ordering::unfenced(int warp, Mask lanes, Agent agent, Time time) const {
  Mask behind = 0;
  for (const View& view : views_[warp]) {
    if (view.clock->fenced(agent) < time) behind |= view.lanes;
  }
  return behind & lanes;
}

}  // namespace fusile::sim
