#include "runtime/weights.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/arena.h"
#include "runtime/digest.h"
#include "runtime/exposure.h"
#include "runtime/per_process.h"
#include "runtime/pool.h"
#include "runtime/shared_table.h"
#include "runtime/stats.h"
#include "support/text.h"

namespace fusile::runtime {

struct Weights::Stored {
  std::vector<std::shared_ptr<void>> memory;  // as Launch::written
};

namespace {

using Source = Buffer::Source;

constexpr size_t kSlabBytes = 32 << 20;

/// Runs a plan's preparations as they are asked for.
class Preparer {
 public:
  Preparer(const Plan& plan, std::span<const Weight> weights, const Device& device,
           const Device& memory, void* stream)
      : plan_(plan), weights_(weights), device_(device), memory_(memory), stream_(stream) {
    for (const Launch& step : plan.preparations) {
      std::string recipe = format("{} {} {}", reinterpret_cast<uintptr_t>(&device),
                                  constants(step.executable->sizes), step.executable->source);
      for (const int buffer : step.buffers) recipe += ", " + name_of(buffer);
      const std::string key = digest(recipe);
      for (size_t i = 0; i < step.written.size(); ++i) origins_[step.written[i]] = {&step, i, key};
    }
    for (const auto& step : plan.steps) {
      if (const auto* launch = std::get_if<Launch>(&step))
        wanted_.insert(launch->buffers.begin(), launch->buffers.end());
    }
    std::erase_if(wanted_, [&](int buffer) { return !plan.buffers[buffer].is_frozen(); });
    for (const int buffer : wanted_) {
      if (origins_.contains(buffer)) bytes_left_ += bytes_of(buffer) + kBufferAlignment;
    }
  }

  bool clears_memory = false;

  /// The frozen buffers that the plan's steps take.
  const std::set<int>& wanted() const { return wanted_; }
  const std::string& key_of(int buffer) const { return origins_.at(buffer).key; }

  /// Prepares the buffer if need be. `held` keeps it alive, and `needed` keeps the intermediate
  /// buffers alive.
  void* address_of(int buffer, Weights::Held& held, Weights::Held& needed) {
    if (plan_.buffers[buffer].source == Source::Weight) return weight_of(buffer).tensor.data;
    const Origin& origin = origins_.at(buffer);
    auto stored = per_process<SharedTable<Weights::Stored>>().get(
        origin.key, [&] { return run(*origin.step, needed); });
    return (held[origin.key] = std::move(stored))->memory[origin.position].get();
  }

 private:
  struct Origin {
    const Launch* step;
    size_t position;  // among those that it writes
    std::string key;  // equal only for equal results
  };

  const Weight& weight_of(int buffer) const { return weights_[plan_.buffers[buffer].argument]; }

  std::string name_of(int buffer) const {
    if (const auto found = origins_.find(buffer); found != origins_.end())
      return format("{} {}", found->second.key, found->second.position);
    if (plan_.buffers[buffer].source != Source::Weight) return format("{}", bytes_of(buffer));
    const Weight& weight = weight_of(buffer);
    return format("{} {}", reinterpret_cast<uintptr_t>(weight.tensor.data), weight.stamp);
  }

  size_t bytes_of(int buffer) const { return constant_bytes(plan_.buffers[buffer]); }

  std::shared_ptr<void> allocate(size_t bytes) const {
    const auto release = [&device = memory_, bytes](void* memory) {
      device.release(memory, bytes, nullptr);
    };
    std::shared_ptr<void> memory(memory_.allocate(bytes, stream_), release);
    if (clears_memory) memory_.clear(memory.get(), bytes, stream_);
    return memory;
  }

  /// Long-lived buffers are packed into slabs, which get huge pages where small blocks would not.
  std::shared_ptr<void> allocate_to_keep(size_t bytes) {
    const size_t whole = (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
    if (whole > room_) {
      room_ = std::max(whole, std::min(kSlabBytes, bytes_left_));
      slab_ = allocate(room_);
      next_ = static_cast<char*>(slab_.get());
    }
    room_ -= whole;
    bytes_left_ -= std::min(whole, bytes_left_);
    count(Stat::FrozenBytes, static_cast<int64_t>(bytes));
    return {std::exchange(next_, next_ + whole), [slab = slab_, bytes](void*) mutable {
              slab.reset();
              count(Stat::FrozenBytes, -static_cast<int64_t>(bytes));
            }};
  }

  Weights::Stored run(const Launch& step, Weights::Held& needed) {
    check_interrupt();
    Weights::Stored stored;
    for (const int buffer : step.written) {
      const size_t bytes = bytes_of(buffer);
      stored.memory.push_back(wanted_.contains(buffer) ? allocate_to_keep(bytes) : allocate(bytes));
    }
    std::vector<void*> addresses;
    Exposure exposure(device_);
    for (const int buffer : step.buffers) {
      const size_t own = std::ranges::find(step.written, buffer) - step.written.begin();
      addresses.push_back(own < step.written.size() ? stored.memory[own].get()
                                                    : address_of(buffer, needed, needed));
      exposure.add({reinterpret_cast<uintptr_t>(addresses.back()), bytes_of(buffer)});
    }
    count(Stat::Launches);
    const std::vector<int64_t> sizes = constants(step.executable->sizes);
    const size_t bytes = step.executable->scratch_bytes(sizes);
    const PooledMemory scratch = pooled_memory(bytes);
    step.executable->launch(
        {addresses, sizes, {}, stream_, {static_cast<std::byte*>(scratch.get()), bytes}});
    device_.synchronise(stream_);
    return stored;
  }

  const Plan& plan_;
  std::span<const Weight> weights_;
  const Device &device_, &memory_;
  void* stream_;
  std::map<int, Origin> origins_;  // by buffer
  std::set<int> wanted_;
  std::shared_ptr<void> slab_;
  char* next_ = nullptr;
  size_t room_ = 0, bytes_left_ = 0;
};

}  // namespace

Weights::Weights(std::vector<Weight> all, const Weights* previous) : all_(std::move(all)) {
  if (previous == nullptr) return;
  const std::lock_guard lock(previous->mutex_);
  inherited_ = previous->held_;
}

const std::vector<void*>* Weights::find(const Plan& plan) const {
  const std::lock_guard lock(mutex_);
  const auto found = addresses_.find(&plan);
  return found != addresses_.end() ? &found->second : nullptr;
}

const std::vector<void*>& Weights::prepare(const Plan& plan, const Device& device,
                                           const Device& memory, void* stream) const {
  Preparer preparer(plan, all_, device, memory, stream);
  preparer.clears_memory = clears_memory;
  const std::set<int>& wanted = preparer.wanted();

  // Free stale buffers before allocating their replacements.
  Held held;
  {
    const std::lock_guard lock(mutex_);
    for (const int buffer : wanted) {
      if (plan.buffers[buffer].source == Source::Prepared)
        held.insert(inherited_.extract(preparer.key_of(buffer)));
    }
    inherited_.clear();
  }
  std::vector<void*> addresses(plan.buffers.size());
  for (const int buffer : wanted) {
    Held on_the_way;
    addresses[buffer] = preparer.address_of(buffer, held, on_the_way);
  }
  const std::lock_guard lock(mutex_);
  held_.merge(held);
  return addresses_.try_emplace(&plan, std::move(addresses)).first->second;
}

}  // namespace fusile::runtime
