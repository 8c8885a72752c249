#include "fusion/frozen.h"

#include <algorithm>

#include "fusion/task.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;

/// A value that would otherwise be gathered lane by lane is stored if it has up to this many bytes.
constexpr double kMostGatheredBytes = 1 << 20;

/// This keeps the pass linear in the graph.
constexpr size_t kMostSources = 16;

struct Frozen {
  bool is_frozen = false;
  std::set<Value> sources;  // the weights and the stored values that it is computed from
  double bytes_read = 0;    // of those
};

double bytes_of(const Node& node, const sym::Oracle& oracle) {
  return estimate(sym::product(node.shape), oracle) * ir::bytes(node.dtype);
}

std::vector<Frozen> find_frozen(const ir::Graph& graph, const sym::Oracle& oracle) {
  const std::vector<bool> is_frozen = frozen_values(graph);
  std::vector<Frozen> all;
  for (Value v = 0; v < graph.size(); ++v) {
    const Node& node = graph[v];
    Frozen own{is_frozen[v]};
    for (size_t i = 0; own.is_frozen && i < node.operands.size(); ++i) {
      const Frozen& part = all[node.operands[i]];
      own.sources.insert(part.sources.begin(), part.sources.end());
      own.bytes_read += part.bytes_read;
    }
    double in_sources = 0;
    for (const Value source : own.sources) in_sources += bytes_of(graph[source], oracle);
    own.bytes_read = std::min(own.bytes_read, in_sources);
    if (ir::is_plain_view(node)) own.bytes_read = std::min(own.bytes_read, bytes_of(node, oracle));
    const bool is_source = is_stored(node) || node.kind == Kind::Contract;
    if (node.kind == Kind::Weight || own.sources.size() > (is_source ? 0 : kMostSources))
      own = {true, {v}, bytes_of(node, oracle)};
    all.push_back(std::move(own));
  }
  return all;
}

/// How the code that runs in every call uses a value.
enum class Use : uint8_t { None, InsideExpression, Directly };

/// A value used inside an expression that every call computes anyway is stored only if that reduces
/// memory traffic.
bool is_worth_storing(const ir::Graph& graph, const Node& node, const Frozen& own, Use use,
                      double few_bytes, const sym::Oracle& oracle) {
  if (own.sources.empty() || is_stored(node) || ir::is_plain_view(node)) return false;
  const double bytes = bytes_of(node, oracle);
  // A gather with broadcast indices, such as a bias for each pair of positions. This excludes
  // weights from a codebook, which have one index per element.
  const bool gathers_rows = node.kind == Kind::View && bytes <= kMostGatheredBytes &&
                            ir::is_plain_view(graph[node.operands[1]]) &&
                            bytes_of(graph[node.operands[1]], oracle) >
                                bytes_of(graph[graph[node.operands[1]].operands[0]], oracle);
  return node.kind == Kind::Contract || gathers_rows ||
         (use == Use::Directly ? bytes <= std::max(own.bytes_read, few_bytes)
                               : bytes < own.bytes_read);
}

}  // namespace

bool keeps_frozen(const Node& node) {
  const auto is_fixed = [](const std::vector<Expr>& list) {
    return std::ranges::all_of(list, [](const Expr& e) {
      return std::ranges::none_of(e.symbols(),
                                  [](sym::Symbol s) { return s.kind == sym::Symbol::Kind::Size; });
    });
  };
  switch (node.kind) {
    case Kind::Input:
    case Kind::Scalar:
    case Kind::Scatter:
    case Kind::Call:
    case Kind::Result:
      return false;
    default:
      return !node.streamed && (node.kind != Kind::Copy || !node.operands.empty()) &&
             is_fixed(node.shape) && is_fixed(node.index) && is_fixed(node.strides);
  }
}

std::vector<bool> frozen_values(const ir::Graph& graph) {
  std::vector<bool> all;
  for (const Node& node : graph.nodes) {
    const auto is_frozen = [&](Value operand) -> bool { return all[operand]; };
    all.push_back(keeps_frozen(node) && std::ranges::all_of(node.operands, is_frozen));
  }
  return all;
}

ir::Graph precompute_weights(ir::Graph graph, const Limits& limits, const sym::Oracle& oracle) {
  if (graph.weights.empty()) return graph;
  const std::vector<Frozen> frozen = find_frozen(graph, oracle);
  std::vector<Use> uses(graph.nodes.size());
  std::vector<bool> is_precomputed(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) uses[output.value] = Use::Directly;
  for (const ir::Update& update : graph.updates) uses[update.value] = Use::Directly;
  for (Value v = graph.size(); v-- > 0;) {
    const Node& node = graph[v];
    Use use = Use::Directly;
    if (frozen[v].is_frozen) {
      if (uses[v] == Use::None || is_stored(node)) continue;
      is_precomputed[v] =
          is_worth_storing(graph, node, frozen[v], uses[v], limits.few_frozen_bytes, oracle);
      if (is_precomputed[v]) continue;
      use = ir::is_plain_view(node) ? uses[v] : Use::InsideExpression;
    }
    for (const Value operand : node.operands) uses[operand] = std::max(uses[operand], use);
  }
  ir::Rewriter to(oracle);
  return to.run(graph, [&](Value v, Node node) {
    const Value moved = to.add(std::move(node));
    return is_precomputed[v] ? to.store(moved) : moved;
  });
}

}  // namespace fusile::fusion
