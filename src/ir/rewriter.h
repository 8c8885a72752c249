// What the passes over a graph share: each builds a new graph from the live nodes of an old one.
#pragma once

#include <set>
#include <unordered_map>

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::ir {

/// Shares equal nodes and composes views of views. Nothing is checked: front ends use a Builder.
class Rewriter {
 public:
  explicit Rewriter(const sym::Oracle& oracle) : oracle_(oracle) {}

  /// Passes each live node to `replace`, with its position in `source` and with its operands
  /// already moved. `replace` returns the node's value in the new graph. Unused nodes are then
  /// dropped from that graph.
  Graph run(const Graph& source, const std::function<Value(Value, Node)>& replace);

  /// Adding may move nodes: do not hold the reference across it.
  const Node& operator[](Value value) const { return graph_[value]; }
  const Graph& graph() const { return graph_; }
  /// The new value of a source node, or -1 if it has not been visited yet.
  Value moved(Value value) const { return moved_[value]; }

  /// Remaps a source node that has already been moved, so that its later users and the outputs get
  /// `to`.
  void remap(Value value, Value to) { moved_[value] = to; }

  Value add(Node node);
  // These carry the origin of the node that is being replaced.
  Value view(Value source, Shape shape, std::vector<Expr> index);
  Value reshape(Value source, Shape shape);
  Value fill(Shape shape, Literal value);
  Value index(Shape shape, Expr value);
  /// The operands have one shape.
  Value map(Op op, std::vector<Value> operands);
  Value cast(Value value, DType to);
  /// A Copy, in the layout that the compiler chooses.
  Value store(Value value);
  Value reduce(Op combiner, Value value, std::vector<int> dims);

 private:
  Value intern(Node node);
  Value add_view(Node node);
  Value add_reduce(Node node);

  const sym::Oracle& oracle_;
  Graph graph_;
  std::vector<Value> moved_;
  std::unordered_multimap<uint64_t, Value> known_;
  int origin_ = -1;
};

Shape without(const Shape& shape, const std::vector<int>& dims);

/// For each value, the nodes that take it. An output or an update counts as kOutside.
using Users = std::vector<std::set<Value>>;
inline constexpr Value kOutside = -1;
Users users_of(const Graph& graph);

}  // namespace fusile::ir
