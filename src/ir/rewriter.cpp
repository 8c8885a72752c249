#include "ir/rewriter.h"

#include <algorithm>

#include "ir/specialise.h"
#include "support/hash.h"

namespace fusile::ir {
namespace {

// Composing reshapes with transposes can double the size of an index expression at each step. Views
// are not composed beyond this weight.
constexpr int64_t kMaxComposedWeight = 48;

uint64_t hash(const Node& node) {
  uint64_t h = mix(mix(static_cast<uint64_t>(node.kind), node.slot), node.literal.bits);
  for (const Value operand : node.operands) h = mix(h, operand);
  for (const Expr& e : node.index) h = mix(h, e.hash());
  for (const Expr& e : node.shape) h = mix(h, e.hash());
  return h;
}

bool computes_the_same(const Node& a, const Node& b) {
  const auto fields = [](const Node& n) {
    return std::tie(n.kind, n.dtype, n.operands, n.op, n.dims, n.slot, n.literal, n.wraps,
                    n.boundary, n.tf32, n.streamed, n.shape, n.index, n.strides);
  };
  return a.kind != Kind::Call && fields(a) == fields(b);
}

/// The index into `from` of each position in `to`. Runs of axes that hold the same elements on both
/// sides are unravelled separately, so that an axis that the reshape leaves alone stays as it is.
std::vector<Expr> reshape_index(const Shape& from, const Shape& to) {
  const std::vector<Expr> position = identity_index(to);
  std::vector<Expr> index(from.size());
  size_t i = 0, j = 0;
  while (i < from.size()) {
    size_t i_end = i, j_end = to.size();
    for (Expr count = 1; j_end == to.size() && i_end < from.size();) {
      count = count * from[i_end++];
      Expr other = 1;
      for (j_end = j; j_end < to.size() && other != count;) other = other * to[j_end++];
    }
    if (i_end == from.size()) j_end = to.size();
    Expr flat, step = 1;
    for (; j < j_end; ++j) flat = flat * to[j] + position[j];
    for (size_t dim = i_end; dim-- > i;) {
      index[dim] = dim == i ? flat / step : flat / step % from[dim];
      step = step * from[dim];
    }
    i = i_end;
  }
  return index;
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const Output& output : graph.outputs) live[output.value] = true;
  for (const Update& update : graph.updates) live[update.value] = true;
  for (Value v = graph.size(); v-- > 0;) {
    if (graph[v].kind == Kind::Call || graph[v].kind == Kind::Input) live[v] = true;
    if (!live[v]) continue;
    for (const Value operand : graph[v].operands) live[operand] = true;
  }
  return live;
}

/// Passes each live node of `from` through `add`, which returns its place in `to`.
void rebuild(const Graph& from, Graph& to, std::vector<Value>& moved,
             const std::function<Value(Value, Node)>& add) {
  const std::vector<bool> live = live_nodes(from);
  moved.assign(from.nodes.size(), -1);
  for (Value v = 0; v < from.size(); ++v) {
    if (!live[v]) continue;
    Node node = from[v];
    for (Value& operand : node.operands) operand = moved[operand];
    moved[v] = add(v, std::move(node));
  }
  to.arguments = from.arguments;
  to.weights = from.weights;
  to.outputs = from.outputs;
  to.updates = from.updates;
  to.size_outputs = from.size_outputs;
  to.symbol_count = from.symbol_count;
  for (Argument& argument : to.arguments) {
    if (argument.value >= 0) argument.value = moved[argument.value];
  }
  for (Output& output : to.outputs) output.value = moved[output.value];
  for (Update& update : to.updates) update.value = moved[update.value];
}

}  // namespace

Graph Rewriter::run(const Graph& source, const std::function<Value(Value, Node)>& replace) {
  rebuild(source, graph_, moved_, [&](Value value, Node node) {
    origin_ = node.origin;
    return replace(value, std::move(node));
  });
  std::erase_if(graph_.updates, [&](const Update& update) {
    return is_empty(graph_[update.value]) ||
           update.value == graph_.arguments[update.argument].value;
  });
  Graph pruned;
  rebuild(graph_, pruned, moved_, [&](Value, Node node) { return pruned.add(std::move(node)); });
  return pruned;
}

Value Rewriter::add(Node node) {
  if (is_plain_view(node) && !is_empty(node)) return add_view(std::move(node));
  return node.kind == Kind::Reduce ? add_reduce(std::move(node)) : intern(std::move(node));
}

Value Rewriter::intern(Node node) {
  const uint64_t key = hash(node);
  for (auto [it, end] = known_.equal_range(key); it != end; ++it) {
    if (computes_the_same(graph_[it->second], node)) return it->second;
  }
  return known_.emplace(key, graph_.add(std::move(node)))->second;
}

Value Rewriter::add_view(Node node) {
  const sym::Facts facts = axis_facts(node.shape, oracle_.facts());
  const std::vector<Expr> identity = identity_index(node.shape);
  node.index = index_at(node, identity, facts);
  if (const Node& inner = graph_[node.operands[0]]; is_plain_view(inner)) {
    std::vector<Expr> composed = index_at(inner, node.index, facts);
    if (std::ranges::all_of(composed, [](auto& e) { return e.weight() <= kMaxComposedWeight; })) {
      node.index = std::move(composed);
      node.operands = inner.operands;
    }
  }
  const bool is_whole = node.shape == graph_[node.operands[0]].shape && node.index == identity;
  return is_whole ? node.operands[0] : intern(std::move(node));
}

Value Rewriter::add_reduce(Node node) {
  const Shape from = graph_[node.operands[0]].shape;
  if (std::ranges::any_of(node.dims, [&](int dim) { return from[dim] != 1; })) {
    return intern(std::move(node));
  }
  std::vector<Expr> index = identity_index(node.shape);
  for (const int dim : node.dims) index.insert(index.begin() + dim, 0);
  const Value only = view(node.operands[0], node.shape, std::move(index));
  if (node.op != Op::Add || !is_float(node.dtype)) return only;
  // The sum of one element starts from +0 too, which changes a -0.
  return map(Op::Add, {only, fill(node.shape, {node.dtype, 0})});
}

Value Rewriter::view(Value source, Shape shape, std::vector<Expr> index) {
  return add({.kind = Kind::View,
              .dtype = graph_[source].dtype,
              .shape = std::move(shape),
              .operands = {source},
              .index = std::move(index),
              .origin = origin_});
}

Value Rewriter::reshape(Value source, Shape shape) {
  std::vector<Expr> index = reshape_index(graph_[source].shape, shape);
  return view(source, std::move(shape), std::move(index));
}

Value Rewriter::fill(Shape shape, Literal value) {
  const Value constant = intern({.kind = Kind::Constant, .dtype = value.dtype, .literal = value});
  if (shape.empty()) return constant;
  return intern({Kind::View, value.dtype, std::move(shape), {constant}});
}

Value Rewriter::index(Shape shape, Expr value) {
  return intern({.kind = Kind::Index,
                 .dtype = DType::I64,
                 .shape = std::move(shape),
                 .index = {std::move(value)},
                 .origin = origin_});
}

Value Rewriter::map(Op op, std::vector<Value> operands) {
  const Node& last = graph_[operands.back()];
  return intern({.kind = Kind::Map,
                 .dtype = info(op).yields == Yields::Bool ? DType::Bool : last.dtype,
                 .shape = last.shape,
                 .operands = std::move(operands),
                 .op = op,
                 .origin = origin_});
}

Value Rewriter::store(Value value) {
  const Node& of = graph_[value];
  return add({.kind = Kind::Copy,
              .dtype = of.dtype,
              .shape = of.shape,
              .operands = {value},
              .origin = origin_});
}

Value Rewriter::cast(Value value, DType to) {
  if (graph_[value].dtype == to) return value;
  return intern({.kind = Kind::Map,
                 .dtype = to,
                 .shape = graph_[value].shape,
                 .operands = {value},
                 .op = Op::Cast,
                 .origin = origin_});
}

Value Rewriter::reduce(Op combiner, Value value, std::vector<int> dims) {
  return add({.kind = Kind::Reduce,
              .dtype = graph_[value].dtype,
              .shape = without(graph_[value].shape, dims),
              .operands = {value},
              .op = combiner,
              .dims = std::move(dims),
              .origin = origin_});
}

Shape without(const Shape& shape, const std::vector<int>& dims) {
  Shape rest;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (std::ranges::count(dims, dim) == 0) rest.push_back(shape[dim]);
  }
  return rest;
}

Users users_of(const Graph& graph) {
  Users users(graph.nodes.size());
  for (Value v = 0; v < graph.size(); ++v) {
    for (const Value operand : graph[v].operands) users[operand].insert(v);
  }
  for (const Output& output : graph.outputs) users[output.value].insert(kOutside);
  for (const Update& update : graph.updates) users[update.value].insert(kOutside);
  return users;
}

}  // namespace fusile::ir
