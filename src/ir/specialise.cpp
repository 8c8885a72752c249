#include "ir/specialise.h"

#include <algorithm>
#include <cmath>

#include "ir/rewriter.h"
#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::ir {
namespace {

class Specialiser {
 public:
  Specialiser(const Graph& source, SizeSolver& solve, sym::Oracle& oracle)
      : source_(source), solve_(solve), oracle_(oracle), to_(oracle) {
    for (const Argument& argument : source.arguments) {
      if (argument.kind == Argument::Kind::Integer) integers_.insert(argument.integer());
    }
  }

  Graph run() {
    Graph graph = to_.run(source_, [&](Value, Node node) { return add(std::move(node)); });
    for (Output& output : graph.outputs) output.strides = solve_(output.strides);
    graph.size_outputs = solve_(graph.size_outputs);
    return graph;
  }

 private:
  const Node& operand(const Node& node, int i) const { return to_[node.operands[i]]; }

  Value add(Node node) {
    node.shape = extents(node.shape);
    if (node.kind == Kind::Input) node.strides = solve_.strides(source_.arguments[node.slot]);
    const bool is_given = node.kind == Kind::Input || node.kind == Kind::Result;
    if (is_empty(node) && !is_given) return to_.fill(node.shape, {node.dtype, 0});
    node.index = solve_(node.index);
    node.strides = solve_(node.strides);
    switch (node.kind) {
      case Kind::Reshape:
        return to_.reshape(node.operands[0], node.shape);
      case Kind::View:
        if (is_empty(operand(node, 0)))
          throw IndexError("cannot index into a tensor with no elements");
        inline_positions(node);
        return within_piece(to_.add(std::move(node)));
      case Kind::Index:
        return index(std::move(node));
      case Kind::Map:
        if (const std::optional<Literal> number = known(node)) return to_.fill({}, *number);
        return before_broadcast(std::move(node));
      case Kind::Concat:
        std::erase_if(node.operands, [&](Value piece) { return is_empty(to_[piece]); });
        if (node.operands.size() == 1) return node.operands[0];
        splice(node);
        break;
      case Kind::Reduce:
      case Kind::Matmul:
        if (!is_empty(operand(node, 0))) break;
        return to_.fill(node.shape, identity(node.op.value_or(Op::Add), node.dtype));
      case Kind::Scan:
        if (node.shape[node.dims[0]] == 1) return node.operands[0];
        break;
      case Kind::Scatter:
        if (is_empty(operand(node, 1))) return node.operands[0];
        break;
      default:
        break;
    }
    return to_.add(std::move(node));
  }

  /// Along an axis on which all of a map's operands are broadcast, it is computed only once.
  Value before_broadcast(Node map) {
    const Shape whole = map.shape;
    for (int dim = 0; dim < map.rank(); ++dim) {
      const auto is_broadcast = [&](Value value) {
        const auto moves = [&](const Expr& e) { return e.uses(axis(dim)); };
        return is_plain_view(to_[value]) && std::ranges::none_of(to_[value].index, moves);
      };
      if (std::ranges::all_of(map.operands, is_broadcast)) map.shape[dim] = 1;
    }
    if (map.shape == whole) return to_.add(std::move(map));
    const std::vector<Expr> index = identity_index(map.shape);
    for (Value& value : map.operands) value = to_.view(value, map.shape, index);
    return to_.view(to_.add(std::move(map)), whole, index);
  }

  /// The concat under a plain view, if there is one.
  std::optional<Node> concat_under(const Node& view) const {
    if (!is_plain_view(view) || operand(view, 0).kind != Kind::Concat) return std::nullopt;
    return operand(view, 0);
  }

  /// A view that stays within one piece of a concat needs nothing of the others.
  Value within_piece(Value value) {
    Node view = to_[value];
    const std::optional<Node> concat = concat_under(view);
    if (!concat) return value;
    const sym::Facts facts = axis_facts(view.shape, oracle_.facts());
    Expr& at = view.index[concat->dims[0]];
    for (const Value piece : concat->operands) {
      const Expr extent = to_[piece].shape[concat->dims[0]];
      if (facts.proves_within(at, extent))
        return within_piece(to_.view(piece, view.shape, view.index));
      at = at - extent;
      if (!facts.proves({at})) break;
    }
    return value;
  }

  /// Assigning to a slice joins the new part to two slices of the tensor so far. Splicing their
  /// pieces in makes one concat of a whole loop of assignments.
  void splice(Node& concat) {
    std::vector<Value> pieces;
    for (const Value value : concat.operands) {
      const std::vector<Value> own =
          pieces_of_slice(value, concat.dims[0]).value_or(std::vector{value});
      pieces.insert(pieces.end(), own.begin(), own.end());
    }
    concat.operands = std::move(pieces);
  }

  /// If `value` is a slice of a concat, both along `dim`, and it is known which pieces it takes.
  std::optional<std::vector<Value>> pieces_of_slice(Value value, int dim) {
    const Node slice = to_[value];
    const std::optional<Node> concat = concat_under(slice);
    if (!concat || concat->dims[0] != dim || concat->rank() != slice.rank()) return std::nullopt;
    Shape shape = concat->shape;
    shape[dim] = slice.shape[dim];
    std::vector<Expr> index = identity_index(shape);
    Expr begin = slice.index[dim] - index[dim];
    index[dim] = slice.index[dim];
    if (shape != slice.shape || index != slice.index || begin.varies()) return std::nullopt;

    const sym::Facts& facts = oracle_.facts();
    std::vector<Value> pieces;
    for (const Value piece : concat->operands) {
      const Expr extent = to_[piece].shape[dim], first = sym::simplify(max(begin, 0), facts);
      shape[dim] = sym::simplify(min(begin + slice.shape[dim], extent), facts) - first;
      begin = begin - extent;
      const std::optional<bool> is_taken = facts.decide(sym::less(0, shape[dim]));
      if (!is_taken) return std::nullopt;
      if (!*is_taken) continue;
      index = identity_index(shape);
      index[dim] = index[dim] + first;
      pieces.push_back(to_.view(piece, shape, index));
    }
    return pieces;
  }

  /// An index tensor that only counts, as in `y[arange(n), labels]`, becomes part of the index.
  void inline_positions(Node& view) const {
    if (is_plain_view(view)) return;
    const sym::Facts facts = axis_facts(view.shape, oracle_.facts());
    for (int i = static_cast<int>(view.operands.size()) - 2; i >= 0; --i) {
      const Node* tensor = &operand(view, 1 + i);
      std::vector<Expr> at = identity_index(view.shape);
      if (is_plain_view(*tensor)) {
        at = tensor->index;
        tensor = &operand(*tensor, 0);
      }
      if (tensor->kind != Kind::Index) continue;
      const Expr position = index_at(*tensor, at, facts)[0];
      const auto entry = std::ranges::find(view.index, Expr(indirect(i)));
      if (std::ranges::count(view.index, Expr(indirect(i))) != 1 ||
          !facts.proves_within(position, operand(view, 0).shape[entry - view.index.begin()])) {
        continue;
      }
      *entry = position;
      for (int later = i + 1; later + 1 < view.operands.size(); ++later)
        std::ranges::replace(view.index, Expr(indirect(later)), Expr(indirect(later - 1)));
      view.operands.erase(view.operands.begin() + 1 + i);
    }
  }

  /// A scale that is worked out from sizes that are now known, as 1 / sqrt(head size) is, would
  /// otherwise cost a kernel.
  std::optional<Literal> known(const Node& map) const {
    if (map.rank() > 0 || !is_float(map.dtype)) return std::nullopt;
    std::vector<Literal> x;
    for (const Value value : map.operands) {
      const Node& node = to_[value];
      if (node.kind == Kind::Constant) x.push_back(node.literal);
      if (node.kind == Kind::Index && node.index[0].is_constant())
        x.push_back(Literal::of_integer(DType::I64, node.index[0].constant_part()));
    }
    if (x.size() < map.operands.size()) return std::nullopt;
    if (map.op == Op::Cast) return x[0].cast(map.dtype);
    // Rounding these through float64 gives float32 the right result too.
    if (map.op == Op::Sqrt) return Literal::of(map.dtype, std::sqrt(x[0].real()));
    if (map.op == Op::Div) return Literal::of(map.dtype, x[0].real() / x[1].real());
    return std::nullopt;
  }

  Shape extents(const Shape& shape) {
    Shape solved = solve_(shape);
    for (Expr& extent : solved) {
      if (oracle_.ask(sym::less(0, extent))) continue;
      if (oracle_.pin(extent) < 0) {
        throw Error("a tensor cannot have the extent {}; check the sizes passed",
                    oracle_.hint(extent));
      }
      extent = 0;
    }
    return solved;
  }

  // Kernels treat arithmetic on Index values as exact, where int64 wraps. No extent is large enough
  // to tell, but an integer argument may be, and a trip through uint64 then hides where it is from.
  Value index(Node node) {
    constexpr int64_t kLarge = int64_t{1} << 31;
    const auto is_small = [&](sym::Symbol symbol) {
      return !integers_.contains(symbol) ||
             (oracle_.ask(sym::less(symbol, kLarge)) && oracle_.ask(sym::less(-kLarge, symbol)));
    };
    const bool is_exact = node.rank() > 0 || std::ranges::all_of(node.index[0].symbols(), is_small);
    const Value value = to_.add(std::move(node));
    return is_exact ? value : to_.cast(to_.cast(value, DType::U64), DType::I64);
  }

  const Graph& source_;
  SizeSolver& solve_;
  sym::Oracle& oracle_;
  Rewriter to_;
  std::set<sym::Symbol> integers_;  // the integer arguments
};

}  // namespace

Graph specialise(const Graph& graph, SizeSolver& solve, sym::Oracle& oracle) {
  return Specialiser(graph, solve, oracle).run();
}

bool is_empty(const Node& node) { return std::ranges::count(node.shape, Expr(0)) > 0; }

bool is_plain_view(const Node& node) {
  return node.kind == Kind::View && node.operands.size() == 1;
}

std::vector<Expr> identity_index(const Shape& shape) {
  std::vector<Expr> index;
  for (int i = 0; i < shape.size(); ++i) index.push_back(shape[i] == 1 ? Expr(0) : Expr(axis(i)));
  return index;
}

sym::Facts axis_facts(const Shape& shape, const sym::Facts& outer) {
  sym::Facts facts(&outer);
  for (int i = 0; i < shape.size(); ++i) facts.bound(axis(i), shape[i]);
  return facts;
}

std::vector<Expr> index_at(const Node& node, const std::vector<Expr>& at, const sym::Facts& facts,
                           const std::vector<Expr>& tensors) {
  const auto position = [&](sym::Symbol symbol) -> std::optional<Expr> {
    if (symbol.kind == sym::Symbol::Kind::Size) return std::nullopt;
    return (symbol.kind == sym::Symbol::Kind::Loop ? at : tensors).at(symbol.id);
  };
  std::vector<Expr> index;
  for (const Expr& e : node.index) {
    const std::optional<sym::Symbol> symbol = e.symbol();  // the usual case, and already simple
    index.push_back(symbol ? position(*symbol).value_or(e)
                           : sym::simplify(sym::substitute(e, position), facts));
  }
  return index;
}

}  // namespace fusile::ir
