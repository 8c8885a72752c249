#include "kernel/builder.h"

#include <algorithm>

#include "kernel/analysis.h"
#include "support/hash.h"
#include "sym/simplify.h"

namespace fusile::kernel {

using Kind = Instr::Kind;

namespace {

uint64_t hash(const Instr& instr) {
  uint64_t h = mix(mix(static_cast<uint64_t>(instr.kind), static_cast<uint64_t>(instr.op)),
                   mix(mix(instr.slot, instr.literal.bits), instr.index.hash()));
  for (const Id arg : instr.args) h = mix(h, arg);
  for (const sym::Cond& cond : instr.when) h = mix(h, cond.expr.hash());
  return h;
}

/// An Expr is a mathematical integer, whereas int64 wraps. With small coefficients and no product
/// of three extents, the two agree at any size that fits in memory.
bool cannot_wrap(const Expr& e) {
  constexpr int64_t kLimit = 1 << 20;
  const auto is_small = [](int64_t k) { return -kLimit < k && k < kLimit; };
  return is_small(e.constant_part()) && std::ranges::all_of(e.terms(), [&](const sym::Term& t) {
           return is_small(t.coefficient) && t.factors.size() <= 2;
         });
}

bool is_cast(const Instr& instr) { return instr.kind == Kind::Apply && instr.op == Op::Cast; }

/// If `instr` is a `min` or `max` that a saturating cast to `to` makes redundant, its unclamped
/// operand.
std::optional<Id> clamped_needlessly(const Body& body, const Instr& instr, DType to) {
  constexpr double kSaturation = 448;  // the other narrow floats overflow to infinity
  const bool is_clamp = instr.kind == Kind::Apply && (instr.op == Op::Min || instr.op == Op::Max);
  if (to != DType::F8E4M3 || !is_clamp) return std::nullopt;
  const double side = instr.op == Op::Min ? 1 : -1;
  for (const int i : {0, 1}) {
    const Instr& bound = body[instr.args[i]];
    if (bound.kind == Kind::Constant && side * bound.literal.real() >= kSaturation) {
      return instr.args[1 - i];
    }
  }
  return std::nullopt;
}

}  // namespace

Builder::Builder(Body& body, bool narrow) : body_(body), narrow_(narrow) {
  for (Id id = 0; id < body.size(); ++id) known_.emplace(hash(body[id]), id);
}

Id Builder::intern(Instr instr) {
  const uint64_t key = hash(instr);
  for (auto [it, end] = known_.equal_range(key); it != end; ++it) {
    if (body_[it->second] == instr) return it->second;
  }
  body_.push_back(std::move(instr));
  return known_.emplace(key, static_cast<Id>(body_.size() - 1))->second;
}

Id Builder::constant(ir::Literal literal) {
  return intern({.kind = Kind::Constant, .dtype = literal.dtype, .literal = literal});
}

Id Builder::add(Instr instr, const sym::Facts& facts) {
  if (instr.kind == Kind::Apply) return apply(instr.op, instr.dtype, std::move(instr.args));
  if (instr.kind == Kind::Round) return cast(cast(instr.args[0], instr.literal.dtype), DType::F32);
  instr.index = sym::simplify(instr.index, facts);
  std::vector<sym::Cond> open;
  for (sym::Cond& cond : instr.when) {
    cond.expr = sym::simplify(cond.expr, facts);
    const std::optional<bool> holds = facts.decide(cond);
    if (holds == false) return constant({instr.dtype, 0});
    if (!holds) open.push_back(cond);
  }
  instr.when = std::move(open);
  if (instr.kind == Kind::Test && instr.when.empty()) return constant({DType::Bool, 1});
  if (instr.kind == Kind::NonZero && body_[instr.args[0]].kind == Kind::Constant &&
      body_[instr.args[0]].literal.bits != 0) {
    return instr.args[0];
  }
  return instr.kind == Kind::Index ? add_index(std::move(instr)) : intern(std::move(instr));
}

Id Builder::add_index(Instr instr) {
  if (!instr.index.is_constant()) return intern(std::move(instr));
  return constant(ir::Literal::of_integer(instr.dtype, instr.index.constant_part()));
}

Id Builder::apply(Op op, DType dtype, std::vector<Id> args) {
  if (op == Op::Cast) return cast(args[0], dtype);
  const auto truth = [&](int i) {
    const Instr& arg = body_[args[i]];
    const bool is_known = arg.kind == Kind::Constant && arg.dtype == DType::Bool;
    return is_known ? std::optional(arg.literal.bits != 0) : std::nullopt;
  };
  if (op == Op::Where && (truth(0) || args[1] == args[2])) return args[truth(0) == true ? 1 : 2];
  if (op == Op::BitNot && truth(0)) return constant({DType::Bool, *truth(0) ? 0U : 1U});
  if (op == Op::BitAnd || op == Op::BitOr) {
    for (const int i : {0, 1}) {
      if (truth(i)) return args[*truth(i) == (op == Op::BitAnd) ? 1 - i : i];
    }
  }
  if (const std::optional<Id> folded = fold_indices(op, dtype, args)) return *folded;
  return intern({.kind = Kind::Apply, .dtype = dtype, .op = op, .args = std::move(args)});
}

std::optional<Expr> Builder::as_index(Id id) const {
  const Instr& instr = body_[id];
  if (instr.dtype != DType::I64 || (instr.kind != Kind::Index && instr.kind != Kind::Constant)) {
    return std::nullopt;
  }
  const Expr e = instr.kind == Kind::Index ? instr.index : instr.literal.integer();
  return cannot_wrap(e) ? std::optional(e) : std::nullopt;
}

// Arithmetic on positions stays symbolic, so that a mask such as `column > row` is a condition
// that a target can cut a loop at, and an index made from an iota is an affine access.
std::optional<Id> Builder::fold_indices(Op op, DType dtype, const std::vector<Id>& args) {
  if (args.size() != 2) return std::nullopt;
  const std::optional<Expr> a = as_index(args[0]), b = as_index(args[1]);
  if (!a || !b || (narrow_ && !(a->is_constant() && b->is_constant()))) return std::nullopt;
  const auto test = [&](const sym::Cond& cond) {
    return add({.kind = Kind::Test, .dtype = dtype, .when = {cond}}, {});
  };
  const auto index = [&](const Expr& e) -> std::optional<Id> {
    if (!cannot_wrap(e)) return std::nullopt;
    return add_index({.kind = Kind::Index, .dtype = dtype, .index = e});
  };
  switch (op) {
    case Op::Add:
      return index(*a + *b);
    case Op::Sub:
      return index(*a - *b);
    case Op::Mul:
      return index(*a * *b);
    case Op::Lt:
      return test(sym::less(*a, *b));
    case Op::Le:
      return test(sym::at_most(*a, *b));
    case Op::Eq:
      return test(sym::equal(*a, *b));
    case Op::Ne:
      return test(!sym::equal(*a, *b));
    default:
      return std::nullopt;
  }
}

Id Builder::cast(Id value, DType to) {
  if (body_[value].dtype == to) return value;
  if (const std::optional<Id> folded = fold_cast(value, to)) return *folded;
  return intern({.kind = Kind::Apply, .dtype = to, .op = Op::Cast, .args = {value}});
}

// Folds casts. A chain of narrow-float ops must round after each op, but can stay in float32 lanes.
std::optional<Id> Builder::fold_cast(Id value, DType to) {
  const Instr from = body_[value];
  if (from.kind == Kind::Constant) return constant(from.literal.cast(to));
  if (from.kind == Kind::Index && from.dtype == DType::I64 && to == DType::I32) {
    return add_index({.kind = Kind::Index, .dtype = to, .index = from.index});
  }
  // Widen a byte before extracting a bit field from it, since no target has byte shifts.
  const bool takes_bits = from.kind == Kind::Apply && (from.op == Op::BitAnd || from.op == Op::Shr);
  if (takes_bits && ir::is_integer(from.dtype) && ir::bytes(from.dtype) < 4 && ir::bytes(to) >= 4) {
    std::vector wide{cast(from.args[0], DType::I32), cast(from.args[1], DType::I32)};
    const Instr inner = body_[from.args[0]];
    const auto is_short_shift = [&](const Instr& shift, Op op) {
      return shift.kind == Kind::Apply && shift.op == op &&
             body_[shift.args[1]].kind == Kind::Constant && body_[shift.args[1]].literal.bits < 8;
    };
    // To sign-extend a field, shift it to the top of the word instead of the byte, then back down.
    if (from.dtype == DType::I8 && is_short_shift(from, Op::Shr) &&
        is_short_shift(inner, Op::Shl)) {
      const auto further = [&](Id count) {
        return constant(ir::Literal::of_integer(DType::I32, body_[count].literal.integer() + 24));
      };
      const Id top =
          apply(Op::Shl, DType::I32, {cast(inner.args[0], DType::I32), further(inner.args[1])});
      wide = {top, further(from.args[1])};
    }
    return cast(apply(from.op, DType::I32, wide), to);
  }
  if (ir::is_narrow_float(from.dtype) && to == DType::F32 && from.kind == Kind::Apply) {
    if (from.op == Op::Where) {
      return apply(Op::Where, to, {from.args[0], cast(from.args[1], to), cast(from.args[2], to)});
    }
    if (!is_cast(from) || body_[from.args[0]].dtype != DType::F32) return std::nullopt;
    if (is_exact_in(from.args[0], from.dtype)) return from.args[0];
    return intern(
        {.kind = Kind::Round, .dtype = to, .args = from.args, .literal = {from.dtype, 0}});
  }
  if (ir::is_narrow_float(to) && from.dtype == DType::F32) {
    if (from.kind == Kind::Round && from.literal.dtype == to) return cast(from.args[0], to);
    if (is_cast(from) && body_[from.args[0]].dtype == to) return from.args[0];
    if (const auto operand = clamped_needlessly(body_, from, to)) return cast(*operand, to);
  }
  return std::nullopt;
}

bool Builder::is_exact_in(Id value, DType narrow, int depth) const {
  constexpr int kMaxDepth = 4;  // shared operands are revisited, so the walk is bounded
  const Instr& instr = body_[value];
  if (instr.kind == Kind::Round) return instr.literal.dtype == narrow;
  if (instr.kind == Kind::Constant)
    return instr.literal.cast(narrow).cast(DType::F32) == instr.literal;
  if (instr.kind != Kind::Apply || depth == kMaxDepth) return false;
  if (is_cast(instr)) return body_[instr.args[0]].dtype == narrow;
  constexpr Op kPicking[] = {Op::Neg, Op::Abs, Op::Min, Op::Max, Op::Where, Op::Copysign};
  return std::ranges::count(kPicking, instr.op) > 0 && std::ranges::all_of(instr.args, [&](Id arg) {
           return body_[arg].dtype == DType::Bool || is_exact_in(arg, narrow, depth + 1);
         });
}

Rewriter::Rewriter(const Body& source, Builder& builder, sym::Substitution loops,
                   const sym::Facts& facts)
    : source_(source), builder_(builder), loops_(std::move(loops)), facts_(facts) {}

Id Rewriter::operator()(Id value) {
  if (const auto found = done_.find(value); found != done_.end()) return found->second;
  Instr instr = source_[value];
  if (instr.kind == Kind::Apply && instr.op == Op::Where) {
    const Instr& test = builder_[(*this)(instr.args[0])];
    if (test.kind == Kind::Constant) {
      const Id taken = (*this)(instr.args[test.literal.bits != 0 ? 1 : 2]);
      return done_[value] = taken;
    }
  }
  for (Id& arg : instr.args) arg = (*this)(arg);
  instr.index = (*this)(instr.index);
  for (sym::Cond& cond : instr.when) cond.expr = (*this)(cond.expr);
  const Id result = builder_.add(std::move(instr), facts_);
  return done_[value] = result;
}

Expr Rewriter::operator()(const Expr& index) {
  const auto replace = [&](sym::Symbol symbol) -> std::optional<Expr> {
    if (symbol.kind != sym::Symbol::Kind::Data) return loops_ ? loops_(symbol) : std::nullopt;
    const Id bound = (*this)(symbol.id);
    // A Bound that can never be reached has folded to a constant.
    return builder_[bound].kind == Kind::Constant ? Expr(builder_[bound].literal.integer())
                                                  : Expr(symbol_of(bound));
  };
  return sym::simplify(sym::substitute(index, replace), facts_);
}

Effect Rewriter::operator()(Effect effect) {
  effect.value = (*this)(effect.value);
  if (effect.factor) effect.factor = (*this)(*effect.factor);
  effect.offset = (*this)(effect.offset);
  return effect;
}

std::vector<Effect> Rewriter::operator()(std::span<const Effect> effects) {
  std::vector<Effect> rewritten;
  for (const Effect& effect : effects) rewritten.push_back((*this)(effect));
  return rewritten;
}

}  // namespace fusile::kernel
