#include "fusion/contractions.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "ir/specialise.h"
#include "sym/simplify.h"

namespace fusile::fusion {
namespace {

using ir::DType;
using ir::Kind;
using ir::Node;
using ir::Op;
using ir::Value;
using sym::Expr;

bool is_reduced(const Node& node, int dim) { return std::ranges::count(node.dims, dim) > 0; }

void add_divisors(const Expr& index, sym::Symbol var, std::vector<Expr>& divisors) {
  for (const sym::Term& term : index.terms()) {
    for (const sym::Atom& atom : term.factors) {
      if (atom->kind == sym::AtomNode::Kind::Symbol) continue;
      add_divisors(atom->a, var, divisors);
      if (atom->kind == sym::AtomNode::Kind::FloorDiv && atom->a == var)
        divisors.push_back(atom->b);
    }
  }
}

class Finder {
 public:
  Finder(const Limits& limits, sym::Oracle& oracle)
      : limits_(limits), oracle_(oracle), to_(oracle) {}

  ir::Graph run(const ir::Graph& graph) {
    return to_.run(graph, [&](Value, Node node) {
      if (node.kind == Kind::Matmul) return from_matmul(node);
      const bool is_sum = node.kind == Kind::Reduce && node.op == Op::Add;
      const std::optional<Value> found = is_sum ? from_sum(node) : std::nullopt;
      return found ? *found : to_.add(std::move(node));
    });
  }

 private:
  bool is_at_most(const Expr& size, const Expr& limit) {
    return oracle_.prefers(sym::at_most(size, limit));
  }

  /// If a view repeats each matrix along `dim`, the length of each run of repeats. Keys that are
  /// shared by several query heads are an example.
  std::optional<Expr> repeats_along(Value value, int dim) {
    const Node view = to_[value];
    if (!ir::is_plain_view(view)) return std::nullopt;
    std::vector<Expr> divisors;
    for (const Expr& entry : view.index) add_divisors(entry, ir::axis(dim), divisors);
    for (const Expr& run : divisors) {
      const Expr runs = sym::divide_exactly(view.shape[dim], run).value_or(view.shape[dim] / run);
      sym::Facts facts(&oracle_.facts());
      const sym::Symbol within = ir::axis(view.rank());
      facts.bound(ir::axis(dim), runs);
      facts.bound(within, run);
      const auto moves = [&](const Expr& entry) {
        const Expr split = sym::substitute(entry, ir::axis(dim), ir::axis(dim) * run + within);
        return sym::simplify(split, facts).uses(within);
      };
      if (runs != 1 && std::ranges::none_of(view.index, moves) &&
          oracle_.ask(sym::equal(runs * run, view.shape[dim]))) {
        return run;
      }
    }
    return std::nullopt;
  }

  // A run of repeats (see `repeats_along`) gets its own axis, which joins the other operand's side.
  Value from_matmul(Node node) {
    for (int dim = 0; dim < node.rank() - 2; ++dim) {
      std::optional<Expr> run = repeats_along(node.operands[1], dim);
      if (!run) run = repeats_along(node.operands[0], dim);
      if (!run) continue;
      const ir::Shape whole = node.shape;
      const auto split = [&](ir::Shape shape) {
        shape[dim] = sym::divide_exactly(whole[dim], *run).value_or(whole[dim] / *run);
        shape.insert(shape.begin() + dim + 1, *run);
        return shape;
      };
      for (Value& operand : node.operands) {
        const ir::Shape shape = split(to_[operand].shape);
        std::vector<Expr> index = ir::identity_index(shape);
        index[dim] = index[dim] * *run + index[dim + 1];
        index.erase(index.begin() + dim + 1);
        operand = to_.view(operand, shape, index);
      }
      node.shape = split(whole);
      std::vector<Expr> index = ir::identity_index(whole);
      index.insert(index.begin() + dim + 1, index[dim] % *run);
      index[dim] = index[dim] / *run;
      return to_.view(from_matrices(node), whole, index);
    }
    return from_matrices(node);
  }

  Value from_matrices(const Node& node) {
    const int rank = node.rank();
    ir::Shape shape = node.shape;
    shape.push_back(to_[node.operands[0]].shape.back());
    std::vector<Expr> left = ir::identity_index(shape), right = left;
    left.erase(left.end() - 2);
    right.erase(right.end() - 3);
    std::swap(right[rank - 2], right[rank - 1]);
    const auto [a, b] = narrowest(to_.view(node.operands[0], shape, left),
                                  to_.view(node.operands[1], shape, right));

    Node contract = contraction(node, a, b, {rank});
    const Expr rows = extent(contract, Role::Row), columns = extent(contract, Role::Column);
    const bool is_of_vector = rows == 1 || columns == 1;
    // A small transformation of many points, such as a rotation, would fill little of a tile.
    constexpr int64_t kTinySide = 4;
    const auto is_tiny = [&](const Expr& side) {
      return side.constant().value_or(INT64_MAX) <= kTinySide;
    };
    if (can_tile(contract) && !(is_tiny(columns) && is_tiny(shape.back())) &&
        !is_at_most(rows * columns * shape.back(),
                    is_of_vector ? limits_.small_matrix : limits_.tiny_contraction)) {
      return add(std::move(contract), node.shape);
    }
    const Value terms = to_.map(Op::Mul, {to_.cast(a, node.dtype), to_.cast(b, node.dtype)});
    return to_.reduce(Op::Add, terms, {rank});
  }

  // Matches a written-out sum of products. If either factor has no reuse, it stays a plain
  // reduction, which is as fast and fuses with more.
  std::optional<Value> from_sum(const Node& node) {
    constexpr int64_t kFewestResults = 32, kFewestTerms = 4;
    const std::optional<std::pair<Value, Value>> factors = factors_of(node);
    if (!factors) return std::nullopt;
    Node contract = contraction(node, factors->first, factors->second, node.dims);
    const Expr rows = extent(contract, Role::Row), columns = extent(contract, Role::Column);
    const Expr depth = depth_of(to_.graph(), contract);
    if (rows == 1 || columns == 1 || !can_tile(contract) || is_at_most(rows, 1) ||
        is_at_most(columns, 1) || is_at_most(rows * columns, kFewestResults - 1) ||
        is_at_most(depth, kFewestTerms - 1) ||
        is_at_most(rows * columns * depth, limits_.tiny_contraction)) {
      return std::nullopt;
    }
    // A sum of up to this many products of bytes cannot overflow 32 bits.
    constexpr int64_t kExactTerms = 1 << 15;
    if (contract.dtype != node.dtype && !oracle_.exploits(sym::at_most(depth, kExactTerms)))
      return std::nullopt;
    return to_.cast(add(std::move(contract), node.shape), node.dtype);
  }

  /// The two factors of a sum's terms, in the types that they are multiplied from.
  std::optional<std::pair<Value, Value>> factors_of(const Node& sum) {
    Value product = sum.operands[0];
    if (const std::optional<Value> narrower = cast_from(product)) product = *narrower;
    const DType type = to_[product].dtype;
    const bool is_half = ir::is_float(type) && ir::bytes(type) == 2;
    // A product of halves is computed in float32, and then rounded.
    if (const std::optional<Value> wide = is_half ? cast_from(product) : std::nullopt)
      product = to_[*wide].dtype == DType::F32 ? *wide : product;
    if (to_[product].kind != Kind::Map || to_[product].op != Op::Mul) return std::nullopt;
    const Value a = to_[product].operands[0], b = to_[product].operands[1];
    if (ir::is_float(type) && type == sum.dtype) return narrowest(a, b);

    const std::optional<Value> narrow_a = cast_from(a), narrow_b = cast_from(b);
    if (!narrow_a || !narrow_b) return std::nullopt;
    const DType from_a = to_[*narrow_a].dtype, from_b = to_[*narrow_b].dtype;
    const auto is_wide_integer = [](DType t) { return t == DType::I32 || t == DType::I64; };
    const bool fits = is_half ? sum.dtype == DType::F32 && from_a == type && from_b == type
                              : is_wide_integer(type) && is_wide_integer(sum.dtype) &&
                                    ir::is_integer(from_a) && ir::can_multiply(from_a, from_b);
    return fits ? std::optional(std::pair(*narrow_a, *narrow_b)) : std::nullopt;
  }

  /// The product of two narrow floats is exact in float32, so they need not be widened first.
  std::pair<Value, Value> narrowest(Value a, Value b) {
    const std::optional<Value> narrow_a = cast_from(a), narrow_b = cast_from(b);
    const bool are_narrow = to_[a].dtype == DType::F32 && narrow_a && narrow_b &&
                            ir::is_narrow_float(to_[*narrow_a].dtype) &&
                            ir::can_multiply(to_[*narrow_a].dtype, to_[*narrow_b].dtype);
    return are_narrow ? std::pair(*narrow_a, *narrow_b) : std::pair(a, b);
  }

  /// The operand of the cast that `value` is, looking through a view.
  std::optional<Value> cast_from(Value value) {
    const Node node = to_[value];
    const Node& cast = ir::is_plain_view(node) ? to_[node.operands[0]] : node;
    if (cast.kind != Kind::Map || cast.op != Op::Cast) return std::nullopt;
    const Value source = cast.operands[0];
    return ir::is_plain_view(node) ? to_.view(source, node.shape, node.index) : source;
  }

  /// `a` and `b` have one shape. Axes along which neither changes get extent 1 in the result.
  Node contraction(const Node& like, Value a, Value b, std::vector<int> dims) {
    Node node{.kind = Kind::Contract,
              .dtype = ir::sum_type(to_[a].dtype),
              .dims = std::move(dims),
              .tf32 = like.tf32,
              .origin = like.origin};
    ir::Shape either(to_[a].rank(), 1);
    for (const Value operand : {a, b}) {
      ir::Shape shape = to_[operand].shape;
      for (int dim = 0; dim < shape.size(); ++dim) {
        const bool is_kept = is_reduced(node, dim) || varies_(operand, dim);
        (is_kept ? either[dim] : shape[dim]) = is_kept ? shape[dim] : 1;
      }
      node.operands.push_back(to_.view(operand, shape, ir::identity_index(shape)));
    }
    node.shape = ir::without(either, node.dims);
    return node;
  }

  Expr extent(const Node& contract, Role role) const {
    return extent_of(to_.graph(), contract, role);
  }

  /// Tiles run along the result's last axis, so that must be one of rows or of columns.
  bool can_tile(const Node& contract) const {
    int last = contract.rank() - 1;
    while (last >= 0 && contract.shape[last] == 1) --last;
    return last >= 0 && roles_of(to_.graph(), contract)[last] != Role::Batch &&
           depth_of(to_.graph(), contract) != 1;
  }

  Value add(Node contract, const ir::Shape& shape) {
    const std::vector<Expr> index = ir::identity_index(contract.shape);
    return to_.view(to_.add(std::move(contract)), shape, index);
  }

  const Limits& limits_;
  sym::Oracle& oracle_;
  ir::Rewriter to_;
  VaryingAxes varies_{to_.graph()};
};

}  // namespace

ir::Graph find_contractions(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle) {
  const auto may_be_one = [](const Node& node) {
    return node.kind == Kind::Matmul ||
           (node.kind == Kind::Reduce && node.op == Op::Add && node.rank() >= 2);
  };
  return std::ranges::any_of(graph.nodes, may_be_one) ? Finder(limits, oracle).run(graph) : graph;
}

std::vector<Role> roles_of(const ir::Graph& graph, const Node& contract) {
  const ir::Shape &a = graph[contract.operands[0]].shape, &b = graph[contract.operands[1]].shape;
  std::vector<Role> roles(contract.index.size(), Role::Batch);
  for (int dim = 0; dim < a.size(); ++dim) {
    if (is_reduced(contract, dim)) continue;
    roles.push_back(a[dim] == b[dim] ? Role::Batch : b[dim] == 1 ? Role::Row : Role::Column);
  }
  return roles;
}

Expr extent_of(const ir::Graph& graph, const Node& contract, Role role) {
  const std::vector<Role> roles = roles_of(graph, contract);
  Expr extent = 1;
  for (int dim = 0; dim < contract.rank(); ++dim) {
    if (roles[dim] == role) extent = extent * contract.shape[dim];
  }
  return extent;
}

Expr depth_of(const ir::Graph& graph, const Node& contract) {
  Expr depth = 1;
  for (const int dim : contract.dims) {
    const bool is_cut = dim == contract.dims[0] && !contract.index.empty();
    depth = depth * (is_cut ? contract.index[0] : graph[contract.operands[0]].shape[dim]);
  }
  return depth;
}

std::vector<Expr> operand_index(const ir::Graph& graph, const Node& contract, int which,
                                const std::vector<Expr>& index, const std::vector<Expr>& along) {
  std::vector<Expr> at(index.begin() + std::ssize(contract.index), index.end());
  for (int dim = 0; dim < graph[contract.operands[which]].rank(); ++dim) {
    const auto found = std::ranges::find(contract.dims, dim);
    if (found != contract.dims.end())
      at.insert(at.begin() + dim, along[found - contract.dims.begin()]);
  }
  if (!contract.index.empty()) at[contract.dims[0]] = along[0] + index[0] * contract.index[0];
  const ir::Shape& shape = graph[contract.operands[which]].shape;
  for (size_t dim = 0; dim < at.size(); ++dim) {
    if (shape[dim] == 1) at[dim] = 0;
  }
  return at;
}

bool VaryingAxes::operator()(Value value, int dim) {
  while (axes_.size() <= value) {
    const Node& node = graph_[static_cast<Value>(axes_.size())];
    std::bitset<2 * ir::kMaxRank> axes;
    const auto add = [&](const Expr& index) {
      for (const sym::Symbol symbol : index.symbols()) {
        if (symbol.kind == sym::Symbol::Kind::Loop) axes.set(symbol.id);
        if (symbol.kind == sym::Symbol::Kind::Data) axes |= axes_[node.operands[1 + symbol.id]];
      }
    };
    if (node.kind == Kind::Map) {
      for (const Value operand : node.operands) axes |= axes_[operand];
    } else if (node.kind == Kind::Index) {
      add(node.index[0]);
    } else if (node.kind == Kind::View) {
      for (size_t i = 0; i < node.index.size(); ++i) {
        // A gather checks its indices even if it could do without them.
        if (axes_[node.operands[0]][i] || !ir::is_plain_view(node)) add(node.index[i]);
      }
    } else {
      for (int own = 0; own < node.rank(); ++own) axes[own] = node.shape[own] != 1;
    }
    axes_.push_back(axes);
  }
  return axes_[value][dim];
}

}  // namespace fusile::fusion
