// Computes any elements of any node on demand, by asking its operands for those that it needs.
#pragma once

#include "reference/cache.h"
#include "reference/stored.h"
#include "reference/symbols.h"

namespace fusile::reference {

class Evaluator {
 public:
  /// Thrown when the work passes its limit. The evaluator can still be used afterwards.
  struct OverLimit {};

  Evaluator(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
            std::span<const runtime::Callee> callees);

  const Symbols& symbols() const { return symbols_; }
  const Integers& shape(ir::Value value) const { return nodes_[value].shape; }

  /// It recurses until it meets cached elements or the graph's inputs.
  Elements fetch(ir::Value value, Offsets offsets);
  /// Makes a library call, unless it has been made.
  void call(ir::Value value);
  /// Also empties the node's cache. No node has a cache at first, and Reduce, Scan and Matmul nodes
  /// need one.
  void set_capacity(ir::Value value, int64_t capacity) { nodes_[value].cache = Cache(capacity); }

  /// The work so far. One unit is one element fetched.
  int64_t work() const { return work_; }
  void limit_work(int64_t limit) { limit_ = limit; }

 private:
  /// A place in a Scatter's result, and the offset of an update that goes there.
  using Arrival = std::pair<int64_t, int64_t>;
  /// The place of an index whose value depends on rounding.
  static constexpr int64_t kAnywhere = -1;

  struct State {
    Integers shape;
    Cache cache;
    std::vector<std::optional<IndexFormula>> index;  // none for an entry that is an index tensor
    std::optional<std::vector<Arrival>> arrivals;    // Scatter: sorted, once they are known
    std::optional<std::vector<Stored>> results;      // Call: empty if its results are unknown
  };

  void spend(int64_t work);
  Elements fetch_batch(ir::Value value, Offsets offsets);
  /// The offsets of a node that has a cache come sorted and without repeats.
  Elements compute(ir::Value value, Offsets offsets);
  Stored memory_for(ir::Value value) const;
  Elements result(ir::Value value, Offsets offsets);
  Elements map(ir::Value value, Offsets offsets);
  Elements check(ir::Value value, Offsets offsets);

  // In indexing.cpp.
  Elements index(ir::Value value, Offsets offsets) const;
  Integers locate(ir::Value value, Offsets offsets);
  Elements view(ir::Value value, Offsets offsets);
  Elements concat(ir::Value value, Offsets offsets);
  const std::vector<Arrival>& arrivals(ir::Value value);
  Elements scatter(ir::Value value, Offsets offsets);

  // In reductions.cpp.
  Elements reduce(ir::Value value, Offsets offsets);
  Elements scan(ir::Value value, Offsets offsets);
  Elements matmul(ir::Value value, Offsets offsets);

  const ir::Graph& graph_;
  std::span<const runtime::Argument> arguments_;
  std::span<const runtime::Callee> callees_;
  Symbols symbols_;
  std::vector<State> nodes_;
  std::vector<bool> feeds_weights_;
  int64_t work_ = 0, limit_ = std::numeric_limits<int64_t>::max();
};

}  // namespace fusile::reference
