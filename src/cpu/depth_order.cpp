#include "cpu/depth_order.h"

#include <algorithm>

#include "sym/simplify.h"

namespace fusile::cpu {
namespace {

/// A 32-bit word holds this many values of four bits.
constexpr int64_t kMostPhases = 8;
constexpr int64_t kShortestVector = 4;
/// The lanes of the widest accumulator vector, and the largest group that a tile's depth is rounded
/// up to.
constexpr int64_t kRun = 16, kLargestGroup = 1024;

/// What `var` itself is divided by somewhere in `index`.
std::optional<Expr> divisor_of(sym::Symbol var, const Expr& index) {
  using enum sym::AtomNode::Kind;
  for (const sym::Term& term : index.terms()) {
    for (const sym::Atom& atom : term.factors) {
      if (atom->kind == Symbol || !atom->a.uses(var)) continue;
      if (std::optional<Expr> inner = divisor_of(var, atom->a)) return inner;
      if ((atom->kind == FloorDiv || atom->kind == Mod) && atom->a == var && !atom->b.varies())
        return atom->b;
    }
  }
  return std::nullopt;
}

}  // namespace

DepthOrder::DepthOrder(Function& f, const kernel::Contraction& c) : DepthOrder(f, c.depth) {
  std::vector<Expr> indices;
  for (const kernel::Operand* operand : {&c.a, &c.b}) {
    if (!operand->is_depth_major || !c.folds.empty() || !c.cross_sums.empty()) continue;
    for (const Id id : needed(f.kernel.body, operand->value)) {
      indices.push_back(f.kernel.body[id].index);
      for (const sym::Cond& cond : f.kernel.body[id].when) indices.push_back(cond.expr);
    }
  }
  while (split_once(indices)) {
  }
  const auto can_group = [&](const Expr& terms) {
    return f.oracle.ask(sym::at_most(terms, kLargestGroup)) && is_multiple(c.terms, terms);
  };
  if (loops.size() == 1 || !can_group(loops.back().extent)) return;
  group = loops.back().extent;
  if (group.constant().value_or(INT64_MAX) > kMostPhases) return;
  // No interchange if both operands are contiguous along the last loop and it fills a short vector,
  // as the channels of one group of a convolution do.
  const auto follows_memory = [&](const Expr& index) {
    return sym::stride_of(in_digits(index), loops.back().var) == Expr(1);
  };
  const auto is_contiguous = [&](const kernel::Operand* operand) {
    return std::ranges::any_of(needed(f.kernel.body, operand->value), [&](Id id) {
      return f.kernel.body[id].kind == kernel::Instr::Kind::Load &&
             follows_memory(f.kernel.body[id].index);
    });
  };
  if (group.constant_part() >= kShortestVector && is_contiguous(&c.a) && is_contiguous(&c.b))
    return;

  const size_t before = loops.size() - 2;
  const bool is_run = before > 0 && can_group(loops[before].extent * group);
  if (!is_run && !(can_group(kRun * group) && split(before, kRun))) return;
  phases = static_cast<int>(group.constant_part());
  loops.pop_back();
  group = loops.back().extent * phases;
}

Expr DepthOrder::place(int phase) const {
  const Axis& last = loops.back();
  return (flat_index(loops) - last.var) * phases + phase * last.extent + last.var;
}

Expr DepthOrder::in_digits(const Expr& index) const {
  return sym::simplify(sym::substitute(index, depth_, flat_index(loops)), f_.facts);
}

bool DepthOrder::split_once(std::span<const Expr> indices) {
  for (const Expr& index : indices) {
    if (!index.uses(depth_)) continue;
    const Expr digits = in_digits(index);
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      const std::optional<Expr> low = divisor_of(loops[loop].var, digits);
      if (low && split(loop, *low)) return true;
    }
  }
  return false;
}

bool DepthOrder::split(size_t loop, const Expr& low) {
  const Expr extent = loops[loop].extent;
  if (!f_.oracle.ask(sym::less(1, low)) || !f_.oracle.ask(sym::less(low, extent)) ||
      !is_multiple(extent, low)) {
    return false;
  }
  const Expr high = sym::divide_exactly(extent, low).value_or(extent / low);
  loops[loop] = f_.add_axis(sym::simplify(high, f_.facts));
  loops.insert(loops.begin() + static_cast<int>(loop) + 1, f_.add_axis(low));
  return true;
}

// The number of terms of a split sum is the lesser of two sizes, one of which varies.
bool DepthOrder::is_multiple(const Expr& number, const Expr& factor) const {
  if (sym::divide_exactly(number, factor)) return true;
  if (!number.varies()) return f_.oracle.ask(sym::equal(number % factor, 0));
  const sym::Atom& atom = number.terms()[0].factors[0];
  if (number == Expr(atom) && atom->kind == sym::AtomNode::Kind::Min)
    return is_multiple(atom->a, factor) && is_multiple(atom->b, factor);
  const Expr rest = sym::divide(number, factor).remainder;
  return !rest.varies() && is_multiple(rest, factor);
}

}  // namespace fusile::cpu
