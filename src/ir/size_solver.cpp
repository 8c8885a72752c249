#include "ir/size_solver.h"

#include <algorithm>
#include <numeric>

#include "ir/layout.h"
#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::ir {

using sym::Symbol;

namespace {

std::vector<Expr> stride_symbols(const Argument& argument) {
  std::vector<Expr> strides;
  for (int dim = 0; dim < argument.rank; ++dim) strides.emplace_back(argument.stride(dim));
  return strides;
}

/// How many divisions lie inside one another.
int division_depth(const Expr& e) {
  int deepest = 0;
  for (const sym::Term& term : e.terms()) {
    for (const sym::Atom& atom : term.factors) {
      if (atom->kind == sym::AtomNode::Kind::Symbol) continue;
      deepest = std::max(deepest, 1 + std::max(division_depth(atom->a), division_depth(atom->b)));
    }
  }
  return deepest;
}

bool has_negative_term(const Expr& e) {
  return e.constant_part() < 0 ||
         std::ranges::any_of(e.terms(), [](const sym::Term& t) { return t.coefficient < 0; });
}

}  // namespace

SizeSolver::SizeSolver(const Graph& graph, sym::Oracle& oracle) : graph_(graph), oracle_(oracle) {
  for (const Argument& argument : graph.arguments) {
    for (int dim = 0; dim < argument.rank; ++dim) {
      stride_symbols_.insert(argument.stride(dim));
      const Symbol extent = argument.extent(dim);
      if (!oracle.ask(sym::less(0, extent))) bindings_[extent] = oracle.pin(extent);
    }
  }
  // A definition is solved as late as it can be, when the most is known of its symbols.
  auto definition = graph.definitions.begin();
  const auto define_up_to = [&](Symbol last) {
    for (; definition != graph.definitions.end() && definition->symbol <= last; ++definition) {
      const Expr value = (*this)(definition->value);
      // Proofs about nested divisions seldom succeed, and take long to fail.
      const bool is_named = value.weight() > sym::kLongFormula || division_depth(value) > 1;
      bindings_[definition->symbol] = is_named ? oracle_.define(value) : value;
    }
  };
  for (const Requirement& requirement : graph.requirements) {
    for (const Symbol symbol : requirement.cond.expr.symbols()) define_up_to(symbol);
    for (const Expr& value : requirement.values)
      std::ranges::for_each(value.symbols(), define_up_to);
    require(requirement);
  }
  define_up_to({Symbol::Kind::Size, graph.symbol_count});
}

Expr SizeSolver::operator()(const Expr& e) { return oracle_.resolve(substituted(e)); }

std::vector<Expr> SizeSolver::operator()(const std::vector<Expr>& list) {
  std::vector<Expr> solved;
  solved.reserve(list.size());
  for (const Expr& e : list) solved.push_back((*this)(e));
  return solved;
}

// A binding may use symbols that were bound later. Each lookup substitutes those and stores the
// result.
Expr SizeSolver::substituted(const Expr& e) {
  return sym::substitute(e, [&](Symbol symbol) -> std::optional<Expr> {
    const auto found = bindings_.find(symbol);
    if (found == bindings_.end()) return std::nullopt;
    return found->second = substituted(found->second);
  });
}

void SizeSolver::bind(Symbol symbol, const Expr& value) {
  if (oracle_.facts().proves(sym::less(0, symbol)) &&
      !oracle_.facts().proves(sym::less(0, value))) {
    oracle_.imply(sym::less(0, value));
  }
  bindings_[symbol] = value;
}

void SizeSolver::require(const Requirement& requirement) {
  const sym::Cond& cond = requirement.cond;
  if (!cond.holds_at(oracle_.hint(substituted(cond.expr)))) {
    std::vector<std::string> values;
    for (const Expr& value : requirement.values)
      values.push_back(std::to_string(oracle_.hint(substituted(value))));
    throw Error("{}", fill(requirement.message, values));
  }
  // No code relies on a requirement on strides, so its min and max are not resolved, which would
  // cost guards.
  const bool of_strides = std::ranges::any_of(
      cond.expr.symbols(), [&](Symbol symbol) { return stride_symbols_.contains(symbol); });
  const Expr e = of_strides ? substituted(cond.expr) : (*this)(cond.expr);
  if (e.is_constant()) return;
  if (!of_strides && cond.relation == sym::Cond::Relation::Zero) {
    // The solved symbol never appears again, so the equation is only a guard. As a fact it would
    // slow every proof.
    if (solve(e)) return oracle_.guard({e, cond.relation});
    unsolved_.insert(e.symbols().begin(), e.symbols().end());
  }
  oracle_.ask({e, cond.relation});
}

bool SizeSolver::solve(Expr zero) {
  if (zero.is_constant()) return true;
  int64_t content = zero.constant_part();
  for (const sym::Term& term : zero.terms()) content = std::gcd(content, term.coefficient);
  zero = zero / content;
  for (const sym::Atom& factor : std::vector(zero.terms()[0].factors)) {
    const std::optional<Expr> rest = sym::divide_exactly(zero, Expr(factor));
    if (rest && oracle_.facts().proves(sym::less(0, Expr(factor)))) zero = *rest;
  }
  return solve_for_symbol(zero) || solve_divisibility(zero);
}

// For s + a == b, solves for b, so that its value has no negative term. For a == b, solves for the
// later symbol.
bool SizeSolver::solve_for_symbol(const Expr& zero) {
  std::optional<std::pair<Symbol, Expr>> best;
  for (const Symbol symbol : zero.symbols()) {
    const std::optional<Expr> k = sym::stride_of(zero, symbol);
    if (!k || (*k != 1 && *k != -1)) continue;
    const Expr value = Expr(symbol) - zero * *k;
    if (!best || has_negative_term(best->second) || !has_negative_term(value)) {
      best = {symbol, value};
    }
  }
  if (best) bind(best->first, best->second);
  return best.has_value();
}

// Where the equation says that k divides s, s becomes k * t, so that reshapes by k stay affine.
bool SizeSolver::solve_divisibility(const Expr& zero) {
  using enum sym::AtomNode::Kind;
  for (const sym::Term& term : zero.terms()) {
    for (const sym::Atom& atom : term.factors) {
      const std::optional<sym::Symbol> s = atom->a.symbol();
      const Expr& k = atom->b;
      if ((atom->kind != FloorDiv && atom->kind != Mod) || !s || k.uses(*s)) continue;
      sym::Facts facts(&oracle_.facts());
      if (facts.proves(sym::less(0, *s))) facts.assume(sym::less(0, axis(0)));
      if (sym::simplify(sym::substitute(zero, *s, k * Expr(axis(0))), facts) != 0) continue;
      if (!oracle_.ask(sym::less(0, k)) || !oracle_.ask(sym::equal(atom->a % k, 0))) continue;
      const sym::Symbol t = oracle_.define(atom->a / k);
      if (oracle_.facts().proves(sym::less(0, *s))) oracle_.imply(sym::less(0, t));
      bind(*s, k * t);
      return true;
    }
  }
  return false;
}

std::vector<int> SizeSolver::memory_order(const Shape& shape,
                                          const std::vector<Expr>& strides) const {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int dim) {
    return std::pair(std::abs(oracle_.hint(strides[dim])), oracle_.hint(shape[dim]) > 1);
  };
  // The stride of an axis of extent 1 is arbitrary, so assume row-major unless the other axes
  // contradict it.
  std::vector<int> telling = order;
  std::erase_if(telling, [&](int dim) { return key(dim).first == 0 || !key(dim).second; });
  const auto slower = [&](int a, int b) { return key(a) > key(b); };
  if (!std::ranges::is_sorted(telling, slower)) std::ranges::stable_sort(order, slower);
  return order;
}

std::vector<Expr> SizeSolver::strides(const Argument& argument) {
  const Shape shape = (*this)(graph_[argument.value].shape);
  if (oracle_.hint(sym::product(shape)) == 0) return dense_strides(shape);
  std::vector<Expr> strides = stride_symbols(argument);
  const std::vector<int> order = memory_order(shape, strides);
  Expr dense = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const Expr& extent = shape[order[i]];
    Expr& stride = strides[order[i]];
    // Along an axis of one element, any stride will do.
    const Expr steps = oracle_.facts().proves(sym::less(1, extent)) ? 1 : extent - 1;
    if (oracle_.ask(sym::equal((stride - dense) * steps, 0))) {
      stride = dense;
    } else if (oracle_.ask(sym::equal(stride, 0))) {
      stride = 0;
      continue;
    } else {
      oracle_.ask(sym::less(0, stride));
    }
    dense = stride * extent;
  }
  return strides;
}

void SizeSolver::tie_like_outputs() {
  std::map<std::vector<int64_t>, Value> first_of_shape;
  for (const Output& output : graph_.outputs) {
    const Shape shape = (*this)(graph_[output.value].shape);
    std::vector<int64_t> now;
    for (const Expr& extent : shape) now.push_back(oracle_.hint(extent));
    const Shape model =
        (*this)(graph_[first_of_shape.try_emplace(now, output.value).first->second].shape);
    const auto can_tie = [](const Expr& a, const Expr& b) {
      return a == b || (a.symbol() && b.symbol());
    };
    if (!std::ranges::equal(shape, model, can_tie)) continue;
    for (size_t dim = 0; dim < shape.size(); ++dim) require({sym::equal(shape[dim], model[dim])});
  }
}

std::vector<int> SizeSolver::pin_short_extents(int64_t limit, const std::set<int>& changing) {
  constexpr int64_t kLongestPinned = 32;
  for (const Expr& size : graph_.pinned) {
    const Expr solved = (*this)(size);
    if (oracle_.hint(solved) > kLongestPinned) continue;
    for (const Symbol symbol : solved.symbols()) bind(symbol, oracle_.pin(symbol));
  }
  // A symbol is a candidate if it is the fastest extent of floats or bytes, or is no tensor's
  // extent but shapes a last axis (a slice bound, say). Any slower axis rules it out: that is a
  // batch or a sequence length.
  std::set<Symbol> candidates, slow, of_tensors;
  const auto consider = [&](const Expr& extent) {
    for (const Symbol symbol : extent.symbols()) {
      if (oracle_.hint(extent) <= limit || unsolved_.contains(symbol)) candidates.insert(symbol);
    }
  };
  for (const Node& node : graph_.nodes) {
    if (node.kind != Kind::Input && node.kind != Kind::Result) continue;
    const Shape shape = (*this)(node.shape);
    const std::vector<int> order =
        memory_order(shape, node.kind == Kind::Input ? stride_symbols(graph_.arguments[node.slot])
                                                     : node.strides);
    for (const int dim : order) {
      const auto symbols = shape[dim].symbols();
      of_tensors.insert(symbols.begin(), symbols.end());
      if (dim != order.back()) {
        slow.insert(symbols.begin(), symbols.end());
      } else if (node.rank() > 1 && (is_float(node.dtype) || node.dtype == DType::U8)) {
        consider(shape[dim]);
      }
    }
  }
  for (const Node& node : graph_.nodes) {
    if (node.rank() < 2 || node.shape.back().is_constant()) continue;
    const Expr extent = (*this)(node.shape.back());
    for (const Symbol symbol : extent.symbols()) {
      if (!of_tensors.contains(symbol) && oracle_.hint(extent) <= limit) consider(symbol);
    }
  }

  // In a large batch of tiny matrices, no side is a batch or a sequence length.
  constexpr int64_t kTinySide = 8, kLargeBatch = 256;
  for (const Node& node : graph_.nodes) {
    if (node.kind != Kind::Matmul) continue;
    const Shape shape = (*this)(node.shape);
    Shape sides{shape.back(), (*this)(graph_[node.operands[0]].shape.back()), shape.end()[-2]};
    Expr batch = sym::product(std::span(shape).first(shape.size() - 2));
    const auto is_long = [&](const Expr& e) { return oracle_.hint(e) > kTinySide; };
    if (is_long(sides.back())) {  // Many rows are a batch too.
      batch = batch * sides.back();
      sides.pop_back();
    }
    if (std::ranges::any_of(sides, is_long) || oracle_.hint(batch) < kLargeBatch) continue;
    for (const Expr& side : sides) {
      if (!side.symbol()) continue;
      candidates.insert(*side.symbol());
      slow.erase(*side.symbol());
    }
  }

  std::vector<int> pinned;
  for (const Symbol symbol : candidates) {
    const Expr origin = oracle_.expand(symbol);
    const auto changes = [&](Symbol s) {
      return changing.contains(s.id) || s.id >= graph_.symbol_count;
    };
    if (slow.contains(symbol) || std::ranges::any_of(origin.symbols(), changes)) continue;
    bindings_[symbol] = oracle_.pin(symbol);
    for (const Symbol s : origin.symbols()) pinned.push_back(s.id);
  }
  return pinned;
}

void SizeSolver::tie_seams(int most_parts, int vector) {
  std::vector<std::pair<Expr, int>> tied;  // each extent, and the number of its parts
  for (const Node& node : graph_.nodes) {
    if (node.kind != Kind::Concat || node.rank() < 2 || node.dims[0] != node.rank() - 1) continue;
    std::vector<Expr> pieces;
    for (const Value operand : node.operands) {
      const Expr piece = (*this)(graph_[operand].shape.back());
      if (piece != 0) pieces.push_back(piece);
    }
    if (pieces.size() < 2 || std::ranges::any_of(pieces, &Expr::is_constant)) continue;
    const Expr whole = (*this)(node.shape.back());
    const std::optional<int> parts = count_parts(pieces, whole, most_parts);
    if (!parts) continue;
    for (const Expr& piece : pieces)
      require({sym::equal(piece * *parts, whole * oracle_.hint(piece * *parts / whole))});
    tied.emplace_back(whole, *parts);
  }
  for (const auto& [whole, parts] : tied) {
    const Expr solved = (*this)(whole);
    if (!oracle_.ask(sym::less(solved, parts * vector))) continue;
    for (const Symbol symbol : solved.symbols()) bind(symbol, oracle_.pin(symbol));
  }
}

/// The fewest equal parts of `whole` such that each piece is a whole number of them. Pieces must
/// also be even, and `whole` a multiple of 4, so that lengths that are in proportion by chance
/// seldom cost a plan.
std::optional<int> SizeSolver::count_parts(const std::vector<Expr>& pieces, const Expr& whole,
                                           int most_parts) {
  const auto remainders = [&](int factor, const Expr& divisor) {
    Expr sum;
    for (const Expr& piece : pieces) sum = sum + piece * factor % divisor;
    return sum;
  };
  if (!oracle_.ask(sym::equal(remainders(1, 2) + whole % 4, 0)) ||
      !oracle_.ask(sym::less(0, whole)))
    return std::nullopt;
  for (int parts = 2; parts <= most_parts; ++parts) {
    if (oracle_.ask(sym::equal(remainders(parts, whole), 0))) return parts;
  }
  return std::nullopt;
}

}  // namespace fusile::ir
