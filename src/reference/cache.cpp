#include "reference/cache.h"

#include "reference/products.h"

namespace fusile::reference {
namespace {

using ir::Kind;
using ir::Value;

/// Room for a few batches, so that the second user of a batch finds it.
constexpr int64_t kLeastCapacity = 4 * kBatch;
/// An elementwise node needs only the rows that are in use. Recomputing a sum costs far more.
constexpr int64_t kMostForCheapNodes = 1 << 18;

bool combines_elements(const ir::Node& node) {
  return node.kind == Kind::Reduce || node.kind == Kind::Scan || node.kind == Kind::Matmul;
}

/// The nodes that are in memory, and views of them. They are as quick to read as a cache.
std::vector<bool> nodes_in_memory(const ir::Graph& graph) {
  std::vector<bool> in_memory;
  for (const ir::Node& node : graph.nodes) {
    const bool moves = node.kind == Kind::Reshape || node.kind == Kind::Copy ||
                       (node.kind == Kind::View && node.operands.size() == 1);
    in_memory.push_back(moves ? in_memory[node.operands[0]]
                              : node.operands.empty() || node.kind == Kind::Result);
  }
  return in_memory;
}

/// For each node, how often one of its elements may be read. 2 or more just means more than once.
Integers reads_of(const ir::Graph& graph, const Integers& counts) {
  Integers reads(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) ++reads[output.value];
  for (const ir::Update& update : graph.updates) ++reads[update.value];
  for (Value value = graph.size(); value-- > 0;) {
    if (reads[value] == 0) continue;
    const ir::Node& node = graph[value];
    for (const Value operand : sources_of(graph, node)) {
      const bool gathers = node.operands.size() > 1 && operand == node.operands[0];
      const bool repeats = node.kind == Kind::View && (gathers || counts[value] > counts[operand]);
      reads[operand] += repeats || node.kind == Kind::Matmul ? 2 : 1;
    }
  }
  return reads;
}

/// With a prime capacity, the elements of a column do not evict each other.
int64_t prime_from(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return prime_from(number + 1);
  }
  return number;
}

}  // namespace

std::vector<Value> sources_of(const ir::Graph& graph, const ir::Node& node) {
  std::vector<Value> sources;
  if (node.kind == Kind::Reduce) sources = narrow_factors_of(graph, node);
  sources.insert(sources.end(), node.operands.begin(), node.operands.end());
  return sources;
}

Integers cache_capacities(const ir::Graph& graph, const Integers& counts, int64_t total) {
  const std::vector<bool> in_memory = nodes_in_memory(graph);
  const Integers reads = reads_of(graph, counts);
  std::vector<std::pair<int64_t, Value>> wishes;
  for (Value value = 0; value < graph.size(); ++value) {
    if (reads[value] > 0 && combines_elements(graph[value])) {
      wishes.emplace_back(counts[value], value);
    } else if (reads[value] > 1 && !in_memory[value]) {
      wishes.emplace_back(std::min(counts[value], kMostForCheapNodes), value);
    }
  }
  // Serve the smallest first, so that what they do not need goes to the others.
  std::ranges::sort(wishes);
  Integers capacities(graph.nodes.size());
  int64_t left = std::ssize(wishes);
  for (const auto& [wish, value] : wishes) {
    const int64_t share = std::min(wish, std::max(total / left--, kLeastCapacity));
    capacities[value] = share < counts[value] ? prime_from(share) : share;
    total -= share;
  }
  return capacities;
}

}  // namespace fusile::reference
