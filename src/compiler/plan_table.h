// The plans of one graph, for all devices.
#pragma once

#include <atomic>
#include <set>

#include "compiler/choices.h"
#include "runtime/device.h"
#include "runtime/prepared_plan.h"

namespace fusile::compiler {

/// A list that only grows, so that calls search it without a lock. The oldest plan that fits is
/// used, so a call runs the same code every time.
class PlanTable {
 public:
  struct Entry {
    const runtime::Device* device;
    std::vector<int64_t> hints;  // the symbols' values in the call that it was made for
    std::set<int> changing;      // those that had been seen to vary by then
    runtime::PreparedPlan prepared;
    Choices choices;
    std::atomic<Entry*> next = nullptr;
  };

  PlanTable() = default;
  PlanTable(const PlanTable&) = delete;
  PlanTable& operator=(const PlanTable&) = delete;
  ~PlanTable();

  /// The entry that admits `values`, as PreparedPlan::admits does, or null.
  const Entry* find(const runtime::Device& device, std::vector<int64_t>& values) const;
  /// Compiles a plan for a call that none admits. It is neither loaded nor added.
  std::unique_ptr<Entry> make(const ir::Graph& graph, const runtime::Device& device,
                              std::vector<int64_t> hints, const Choices& choices = {}) const;
  /// Adds a loaded plan, unless another thread has meanwhile added one for its call.
  void add(std::unique_ptr<Entry> entry);

  /// The plan that the latest call ran.
  std::atomic<const Entry*> latest = nullptr;

 private:
  std::set<int> changing_symbols(const std::vector<int64_t>& values) const;

  std::atomic<Entry*> first_ = nullptr;
};

}  // namespace fusile::compiler
