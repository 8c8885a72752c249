#include "kernel/masks.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "kernel/analysis.h"

namespace fusile::kernel {
namespace {

using Kind = Instr::Kind;
using Conditions = std::vector<Id>;

class Finder {
 public:
  explicit Finder(Builder& builder) : b_(builder) {}

  Conditions of(Id id, Masked masked) {
    const std::pair key(id, masked);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    Conditions conditions = find(id, masked);
    std::ranges::sort(conditions);
    conditions.erase(std::unique(conditions.begin(), conditions.end()), conditions.end());
    return known_[key] = conditions;
  }

 private:
  static Conditions both(Conditions a, const Conditions& b) {
    a.insert(a.end(), b.begin(), b.end());
    return a;
  }

  bool is_constant(Id id, double value) const {
    return b_[id].kind == Kind::Constant && b_[id].literal.real() == value;
  }

  bool is_positive(Id id) const {
    return b_[id].kind == Kind::Constant && b_[id].literal.real() > 0;
  }

  bool is_known_early(Id id) const {
    return std::ranges::none_of(needed(b_.body(), id),
                                [&](Id part) { return b_[part].runs_along_depth(); });
  }

  /// Conditions that are all true wherever bool `id` equals `truth`.
  Conditions holds(Id id, bool truth) {
    const Instr instr = b_[id];
    if (instr.kind == Kind::Test)
      return {truth ? id : b_.add({.kind = Kind::Test, .when = {!instr.when[0]}}, {})};
    if (instr.kind == Kind::Apply && instr.op == Op::BitNot) return holds(instr.args[0], !truth);
    if (instr.kind == Kind::Apply && instr.op == (truth ? Op::BitAnd : Op::BitOr))
      return both(holds(instr.args[0], truth), holds(instr.args[1], truth));
    if (!is_known_early(id)) return {};
    return {truth ? id : b_.apply(Op::BitNot, DType::Bool, {id})};
  }

  Conditions find(Id id, Masked masked) {
    const Instr instr = b_[id];
    const bool is_zero = masked == Masked::Zero;
    const auto arg = [&](int i) { return of(instr.args[i], masked); };
    // A float8 type may have no infinity.
    if (instr.kind == Kind::Round)
      return is_zero || ir::bytes(instr.literal.dtype) > 1 ? arg(0) : Conditions();
    if (instr.kind == Kind::Load && !is_zero) {
      const DType wide = ir::arithmetic_type(instr.dtype);
      const Id nothing = b_.constant(ir::Literal::of(wide, -HUGE_VAL));
      return {b_.apply(Op::Ne, DType::Bool, {b_.cast(id, wide), nothing})};
    }
    if (instr.kind != Kind::Apply) return {};
    switch (instr.op) {
      case Op::Cast:
        return ir::is_float(b_[instr.args[0]].dtype) && ir::bytes(instr.dtype) > 1 ? arg(0)
                                                                                   : Conditions();
      case Op::Where:
        for (const int i : {1, 2}) {
          if (is_constant(instr.args[3 - i], is_zero ? 0 : -HUGE_VAL))
            return both(holds(instr.args[0], i == 1), arg(i));
        }
        return {};
      case Op::Exp:
        return is_zero ? of(instr.args[0], Masked::MinusInfinity) : Conditions();
      case Op::Add:
        return is_zero ? Conditions() : both(arg(0), arg(1));
      case Op::Sub:
        return is_zero ? Conditions() : arg(0);
      case Op::Mul:
        if (is_zero) return both(arg(0), arg(1));
        return is_positive(instr.args[1]) ? arg(0) : Conditions();
      case Op::Div:
        return is_zero || is_positive(instr.args[1]) ? arg(0) : Conditions();
      default:
        return {};
    }
  }

  Builder& b_;
  std::map<std::pair<Id, Masked>, Conditions> known_;
};

}  // namespace

std::vector<Id> conditions_of(Builder& builder, Id value, Masked masked) {
  return Finder(builder).of(value, masked);
}

std::optional<sym::Cond> as_bound(const Body& body, Id condition, sym::Symbol depth,
                                  sym::Symbol side) {
  const Instr& test = body[condition];
  if (test.kind != Kind::Test || !operands(test).empty() ||
      test.when[0].relation != sym::Cond::Relation::NonNegative) {
    return std::nullopt;
  }
  const std::optional<Expr> down = sym::stride_of(test.when[0].expr, depth);
  const std::optional<Expr> across = sym::stride_of(test.when[0].expr, side);
  const bool bounds = (down == Expr(1) || down == Expr(-1)) && across && across->is_constant();
  return bounds ? std::optional(test.when[0]) : std::nullopt;
}

Steps unmasked_steps(const Mask& mask, sym::Symbol depth, const Expr& terms, sym::Symbol side,
                     const Expr& low, const Expr& high) {
  Steps steps{0, terms};
  for (const sym::Cond& bound : mask.bounds) {
    const bool grows = sym::stride_of(bound.expr, side)->constant_part() > 0;
    const Expr most =
        sym::substitute(sym::substitute(bound.expr, depth, 0), side, grows ? high : low);
    if (sym::stride_of(bound.expr, depth) == Expr(1)) {
      steps.begin = max(steps.begin, -most);
    } else {
      steps.end = min(steps.end, max(most + 1, 0));
    }
  }
  return steps;
}

}  // namespace fusile::kernel
