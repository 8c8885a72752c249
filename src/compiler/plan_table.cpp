#include "compiler/plan_table.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/plan_cache.h"
#include "runtime/stats.h"
#include "support/error.h"

namespace fusile::compiler {
namespace {

bool serves(const PlanTable::Entry& entry, const runtime::Device& device,
            std::vector<int64_t>& values) {
  return entry.device == &device && entry.prepared.admits(values);
}

// An extent is compiled in for up to `kMostValues` values, or until their plans total `kMostSteps`
// steps.
constexpr size_t kMostValues = 8, kMostSteps = 32;

/// Tells a model's own extents, such as head sizes, from a length that changes at every call. The
/// latter seldom goes from one multiple of 4 to another.
bool is_round(int64_t extent) { return extent % 4 == 0; }

}  // namespace

PlanTable::~PlanTable() {
  for (Entry* entry = first_; entry != nullptr;) delete std::exchange(entry, entry->next);
}

const PlanTable::Entry* PlanTable::find(const runtime::Device& device,
                                        std::vector<int64_t>& values) const {
  const Entry* entry = first_;
  while (entry != nullptr && !serves(*entry, device, values)) entry = entry->next;
  return entry;
}

std::set<int> PlanTable::changing_symbols(const std::vector<int64_t>& values) const {
  std::set<int> changing;
  std::map<int, std::set<int64_t>> other_values;  // by symbol
  for (const Entry* entry = first_; entry != nullptr; entry = entry->next) {
    changing.insert(entry->changing.begin(), entry->changing.end());
    const runtime::Plan& plan = entry->prepared.plan();
    std::vector<int> changed = plan.pinned;
    std::erase_if(changed, [&](int symbol) { return values[symbol] == entry->hints[symbol]; });
    const bool is_another_model = std::ranges::any_of(changed, [&](int symbol) {
      return is_round(values[symbol]) && is_round(entry->hints[symbol]);
    });
    for (const int symbol : changed) {
      other_values[symbol].insert(entry->hints[symbol]);
      const size_t count = other_values[symbol].size();
      if (!is_another_model || count >= kMostValues || count * plan.steps.size() >= kMostSteps)
        changing.insert(changed.begin(), changed.end());
    }
  }
  return changing;
}

std::unique_ptr<PlanTable::Entry> PlanTable::make(const ir::Graph& graph,
                                                  const runtime::Device& device,
                                                  std::vector<int64_t> hints,
                                                  const Choices& choices) const {
  hints.resize(graph.symbol_count);
  const std::set<int> changing = changing_symbols(hints);
  runtime::Plan plan = cached_plan(graph, device, hints, changing, choices);
  std::unique_ptr<Entry> entry(
      new Entry{&device, hints, changing, {std::move(plan), graph.symbol_count}, choices});
  ensure(entry->prepared.admits(hints), "a plan's guards hold for the call that it was made for");
  return entry;
}

void PlanTable::add(std::unique_ptr<Entry> entry) {
  std::vector<int64_t> values = entry->hints;
  std::atomic<Entry*>* link = &first_;
  for (Entry* found = nullptr; !link->compare_exchange_strong(found, entry.get());) {
    if (serves(*found, *entry->device, values)) return;
    link = &std::exchange(found, nullptr)->next;
  }
  static_cast<void>(entry.release());  // the list owns it now
  count(runtime::Stat::Plans);
}

}  // namespace fusile::compiler
