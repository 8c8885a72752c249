// Chooses which elements are computed, and in what order.
#include "reference/evaluate.h"

#include <numbers>
#include <numeric>

#include "reference/evaluator.h"
#include "reference/stack.h"

namespace fusile::reference {
namespace {

using ir::Kind;
using ir::Value;

/// A sample grows by this many elements at a time.
constexpr int64_t kPiece = 64;
/// This many consecutive pieces are taken together, since neighbours share most of what they need.
constexpr int64_t kPiecesInARow = 64;

/// For each node, the last that needs it; -1 if none does.
std::vector<Value> last_uses(const ir::Graph& graph, const std::vector<Value>& results) {
  std::vector<Value> last(graph.nodes.size(), -1);
  for (const Value value : results) last[value] = graph.size();
  for (Value value = graph.size(); value-- > 0;) {
    if (graph[value].kind == Kind::Call) last[value] = graph.size();
    if (last[value] < 0) continue;
    for (const Value operand : sources_of(graph, graph[value]))
      last[operand] = std::max(last[operand], value);
  }
  return last;
}

/// Caches each node whole, in order, until its last use.
std::vector<Array> evaluate_all(const ir::Graph& graph, Evaluator& evaluator,
                                const std::vector<Value>& results) {
  const std::vector<Value> last_use = last_uses(graph, results);
  for (Value value = 0; value < graph.size(); ++value) {
    if (last_use[value] < 0) continue;
    if (graph[value].kind == Kind::Call) {
      evaluator.call(value);
    } else {
      const int64_t count = count_of(evaluator.shape(value));
      evaluator.set_capacity(value, count);
      for_each_batch(count, [&](Offsets offsets) { evaluator.fetch(value, offsets); });
    }
    for (const Value operand : sources_of(graph, graph[value])) {
      if (last_use[operand] == value) evaluator.set_capacity(operand, 0);
    }
  }
  std::vector<Array> arrays;
  for (const Value value : results) {
    Array& array = arrays.emplace_back(Array{graph[value].dtype, evaluator.shape(value)});
    array.pieces.push_back({0, evaluator.fetch(value, consecutive(0, count_of(array.shape)))});
  }
  return arrays;
}

/// Steps of this size visit all of `count` places, and spread evenly however early they stop.
int64_t golden_step(int64_t count) {
  auto step = static_cast<int64_t>(static_cast<double>(count) / std::numbers::phi);
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

/// Shares a budget among the results. What one leaves goes to those after it.
class Sampler {
 public:
  Sampler(const ir::Graph& graph, Evaluator& evaluator, const Budget& budget, int64_t results)
      : graph_(graph), evaluator_(evaluator), left_(budget), results_left_(results) {
    Integers counts;
    for (Value value = 0; value < graph.size(); ++value)
      counts.push_back(count_of(evaluator.shape(value)));
    const Integers capacities = cache_capacities(graph, counts, budget.cached_elements);
    for (Value value = 0; value < graph.size(); ++value)
      evaluator.set_capacity(value, capacities[value]);
  }

  Array sample(Value value) {
    Array array{graph_[value].dtype, evaluator_.shape(value)};
    const int64_t pieces = (count_of(array.shape) + kPiece - 1) / kPiece;
    const int64_t work = left_.further_work / results_left_;
    const int64_t room = left_.result_elements / results_left_--;
    // A result still gets some work even if an earlier one has used up `first_work`.
    const bool has_ends = spend(left_.first_work, std::max(left_.first_work, work), [&] {
      if (pieces > 0) add(value, 0, array);
      if (pieces > 1) add(value, pieces - 1, array);
    });
    if (has_ends && pieces > 2)
      spend(left_.further_work, work, [&] { add_between_ends(value, pieces, room, array); });
    left_.result_elements -= std::min(array.evaluated_count(), room);
    return array;
  }

 private:
  /// Runs `task` for at most `most` work, which is taken from `account`. Says whether it finished.
  template <class Task>
  bool spend(int64_t& account, int64_t most, Task task) {
    const int64_t before = evaluator_.work();
    evaluator_.limit_work(before + most);
    bool has_finished = true;
    try {
      task();
    } catch (const Evaluator::OverLimit&) {
      has_finished = false;
    }
    account = std::max<int64_t>(account - (evaluator_.work() - before), 0);
    return has_finished;
  }

  void add(Value value, int64_t piece, Array& array) {
    const int64_t first = piece * kPiece, count = std::min(kPiece, count_of(array.shape) - first);
    array.pieces.push_back({first, evaluator_.fetch(value, consecutive(first, count))});
  }

  void add_between_ends(Value value, int64_t pieces, int64_t room, Array& array) {
    const int64_t rows = (pieces + kPiecesInARow - 1) / kPiecesInARow, step = golden_step(rows);
    for (int64_t visited = 0, row = 0; visited < rows; ++visited, row = (row + step) % rows) {
      const int64_t end = std::min((row + 1) * kPiecesInARow, pieces - 1);
      for (int64_t piece = std::max<int64_t>(row * kPiecesInARow, 1); piece < end; ++piece) {
        if (std::ssize(array.pieces) * kPiece >= room) return;
        add(value, piece, array);
      }
    }
  }

  const ir::Graph& graph_;
  Evaluator& evaluator_;
  Budget left_;
  int64_t results_left_;
};

/// The number of nodes in the graph's longest chain.
int depth_of(const ir::Graph& graph) {
  std::vector<int> depths(graph.nodes.size(), 1);
  int deepest = 0;
  for (Value value = 0; value < graph.size(); ++value) {
    for (const Value operand : graph[value].operands)
      depths[value] = std::max(depths[value], depths[operand] + 1);
    deepest = std::max(deepest, depths[value]);
  }
  return deepest;
}

}  // namespace

Results evaluate(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
                 std::span<const runtime::Callee> callees, const std::optional<Budget>& budget) {
  Evaluator evaluator(graph, arguments, callees);
  std::vector<Value> values;
  for (const ir::Output& output : graph.outputs) values.push_back(output.value);
  for (const ir::Update& update : graph.updates) values.push_back(update.value);

  std::vector<Array> arrays;
  if (budget) {
    Sampler sampler(graph, evaluator, *budget, std::ssize(values));
    with_stack_for(depth_of(graph), [&] {
      for (const Value value : values) arrays.push_back(sampler.sample(value));
    });
  } else {
    arrays = evaluate_all(graph, evaluator, values);
  }

  Results results{.sizes = evaluator.symbols().numbers(graph.size_outputs)};
  auto next = std::make_move_iterator(arrays.begin());
  for (size_t i = 0; i < graph.outputs.size(); ++i) results.outputs.push_back(*next++);
  for (const ir::Update& update : graph.updates)
    results.updates.emplace_back(update.argument, *next++);
  return results;
}

}  // namespace fusile::reference
