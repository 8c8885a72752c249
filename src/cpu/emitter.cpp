#include "cpu/emitter.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "cpu/tuning.h"
#include "embedded/kPreludeMath.h"
#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::cpu {

using ir::DType;
using ir::Op;
using kernel::Instr;
using Kind = Instr::Kind;

namespace {

/// prelude/math.h has the one list of them.
bool is_in_math_prelude(Op op) {
  static const std::set<Op> ops = [] {
    std::set<Op> listed{Op::Pow};
    for (const ir::OpInfo& row : ir::kOps) {
      if (kPreludeMath.find(format("FS_MATH({})", row.name)) != std::string_view::npos)
        listed.insert(row.op);
    }
    return listed;
  }();
  return ops.contains(op);
}

/// The exponent of a float32 power, if it is a small integer.
std::optional<int> whole_exponent(const kernel::Body& body, const Instr& instr) {
  constexpr double kMost = 255;
  if (instr.op != Op::Pow || instr.dtype != DType::F32) return std::nullopt;
  const Instr& exponent = body[instr.args[1]];
  if (exponent.kind != Kind::Constant) return std::nullopt;
  const double n = exponent.literal.real();
  return n == std::trunc(n) && std::abs(n) <= kMost ? std::optional<int>(n) : std::nullopt;
}

/// Whether a float32 is the result of arithmetic on values of a narrow float, which is cheaper to
/// round to that type than any other.
bool is_result_in(const kernel::Builder& values, Id id, DType narrow) {
  constexpr Op kOps[] = {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Sqrt, Op::Fma};
  const Instr& instr = values[id];
  return instr.kind == Kind::Apply && std::ranges::count(kOps, instr.op) > 0 &&
         std::ranges::all_of(instr.args, [&](Id arg) { return values.is_exact_in(arg, narrow); });
}

/// The number that `text` is, or 0 if it is anything else.
int constant_in(const std::string& text) {
  int number = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, number).ptr == end ? number : 0;
}

std::string splat(DType dtype, int width, const std::string& scalar) {
  return width == 1 ? scalar : format("splat<{}, {}>({})", type_name(dtype), width, scalar);
}

std::string type_of(DType dtype, int width) {
  if (width == 1 && !ir::is_narrow_float(dtype)) return std::string(type_name(dtype));
  return format("V<{}, {}>", type_name(dtype), width);
}

}  // namespace

std::string to_source(const ir::Literal& literal) {
  const std::string_view type = type_name(literal.dtype);
  if (literal.dtype == DType::Bool) return literal.bits != 0 ? "true" : "false";
  char digits[32];
  const auto text = [&](auto... what) {
    return std::string(digits, std::to_chars(digits, std::end(digits), what...).ptr);
  };
  if (ir::is_integer(literal.dtype) && literal.integer() != INT64_MIN) {
    return format("{}({})", type, literal.integer());
  }
  if (literal.dtype == DType::F32 && std::isfinite(literal.real())) {
    return text(static_cast<float>(literal.real()), std::chars_format::scientific) + "f";
  }
  if (literal.dtype == DType::F64 && std::isfinite(literal.real())) {
    return text(literal.real(), std::chars_format::scientific);
  }
  return format("from_bits<{}>(0x{})", type, text(literal.bits, 16));
}

int natural_width(Function& f, std::span<const Effect> effects, sym::Symbol var) {
  const kernel::Body& body = f.kernel.body;
  int widest = 1, gathers = 0, cost = 0;
  const auto meet = [&](Id id) { widest = std::max(widest, ir::bytes(body[id].dtype)); };
  const auto is_invariant = [&](Id id) { return !f.dependence.on(id, var); };
  for (const Id id : needed(body, effects, is_invariant)) {
    if (is_invariant(id)) continue;
    const Instr& instr = body[id];
    // A product of a few neighbours can overflow where the running one does not.
    if (instr.kind == Kind::Running && instr.op == Op::Mul && ir::is_float(instr.dtype)) return 1;
    meet(id);
    std::ranges::for_each(instr.args, meet);
    // The loop will be cut where a clamp takes hold.
    const bool is_gathered =
        instr.kind != Kind::Bound && !f.dependence.stride(sym::without_clamps(instr.index), var);
    is_gathered ? ++gathers : cost += kernel::cost(instr);
  }
  for (const Effect& effect : effects) {
    meet(effect.value);
    if (!f.dependence.stride(effect.offset, var)) ++gathers;
  }
  const int width = host_vectors().bytes / widest;
  if (gathers == 0) return width;
  return cost < gathers * tuning().cost_of_gather ? 1 : std::min(width, tuning().most_gathered);
}

int cost_along(Function& f, std::span<const Effect> effects, sym::Symbol var) {
  int total = 0;
  for (const Id id : needed(f.kernel.body, effects)) {
    if (f.dependence.on(id, var)) total += kernel::cost(f.kernel.body[id]);
  }
  return total;
}

/// Prints an index as it is in lane `l`.
class Emitter::LanePrinter final : public kernel::IndexPrinter {
 public:
  explicit LanePrinter(const Emitter& emitter)
      : IndexPrinter(emitter.f_.sizes, emitter.facts_), emitter_(emitter) {}

 private:
  std::string symbol(sym::Symbol symbol) override {
    std::string name = IndexPrinter::symbol(symbol);
    if (symbol == emitter_.lanes_.var) return format("({} + l)", name);
    const bool is_vector = symbol.kind == sym::Symbol::Kind::Data && emitter_.is_vector(symbol.id);
    return is_vector ? name + "[l]" : name;
  }

  const Emitter& emitter_;
};

Emitter::Emitter(Function& function) : f_(function), facts_(function.facts) {}

Emitter::Emitter(const Emitter* outer, const sym::Facts& facts)
    : f_(outer->f_), outer_(outer), facts_(facts) {}

Emitter::Emitter(const Emitter* outer, Lanes lanes)
    : f_(outer->f_), outer_(outer), facts_(outer->facts_), lanes_(std::move(lanes)) {
  if (lanes_.width == 1) lanes_.count.clear();
}

std::string Emitter::print(const Expr& index) const {
  return kernel::IndexPrinter(f_.sizes, facts_)(index);
}

std::string Emitter::print(const sym::Cond& cond) const {
  return kernel::IndexPrinter(f_.sizes, facts_)(cond);
}

const std::string* Emitter::find(Id id) const {
  const auto found = names_.find(id);
  if (found != names_.end()) return &found->second;
  return outer_ != nullptr ? outer_->find(id) : nullptr;
}

bool Emitter::is_vector(Id id) const {
  return lanes_.width > 1 && f_.dependence.on(id, lanes_.var);
}

std::string Emitter::value(Id id, int width) const {
  const std::string* name = find(id);
  ensure(name != nullptr, "a value is computed before its use");
  return is_vector(id) ? *name : splat(f_.kernel.body[id].dtype, width, *name);
}

std::vector<Id> Emitter::missing(std::span<const Effect> effects) const {
  const auto is_known = [&](Id id) { return find(id) != nullptr; };
  std::vector<Id> ids = needed(f_.kernel.body, effects, is_known);
  std::erase_if(ids, is_known);
  return ids;
}

void Emitter::hoist(std::span<const Effect> effects, std::span<const sym::Symbol> loops) {
  for (const Id id : missing(effects)) {
    const auto moves_it = [&](sym::Symbol var) { return f_.dependence.on(id, var); };
    if (std::ranges::none_of(loops, moves_it)) define(id);
  }
}

void Emitter::carry_out(std::span<const Effect> effects) {
  const std::vector<Id> ids = missing(effects);
  for (const Id id : ids) {
    const Instr& instr = f_.kernel.body[id];
    if (instr.kind == Kind::Round) rounded_[{instr.args[0], instr.literal.dtype}] = id;
  }
  for (const Id id : ids) {
    if (find(id) == nullptr && !load_four(id, ids)) define(id);
  }
  for (size_t i = 0; i < effects.size(); ++i) {
    const Effect& effect = effects[i];
    if (const int done = store_records(effects.subspan(i)); done > 0) {
      i += done - 1;
      continue;
    }
    if (effect.kind == Effect::Kind::Reduce) {
      reduce(effect);
      continue;
    }
    std::string stored = value(effect.value, lanes_.width);
    if (effect.combiner) {
      const std::string old = load(effect.slot, effect.offset, {}, lanes_.width);
      stored = format("{}({}, {})", *effect.combiner, old, stored);
    }
    store(effect.slot, effect.offset, stored);
  }
}

void Emitter::define(Id id) {
  const Instr& instr = f_.kernel.body[id];
  if (instr.kind == Kind::Constant) return give(id, to_source(instr.literal));
  if (instr.kind == Kind::Row) return give(id, format("row{}", instr.slot));
  const int width = is_vector(id) ? lanes_.width : 1;
  f_.out.line("const {} v{} = {};", type_of(instr.dtype, width), id, expression(instr, width));
  give(id, format("v{}", id));
  if (instr.kind == Kind::Bound || instr.kind == Kind::NonZero) check(id, width);
}

std::string Emitter::expression(const Instr& instr, int width) {
  const auto arg = [&] { return value(instr.args[0], width); };
  switch (instr.kind) {
    case Kind::Scalar:
      return format("reals[{}]", instr.slot);
    case Kind::Index:
      return position(instr, width);
    case Kind::Test:
      return test(instr.when[0], width);
    case Kind::Load:
      return load(instr.slot, instr.index, instr.when, width);
    case Kind::Apply:
      return apply(instr, width);
    case Kind::Round:
      return format("{}<{}>({})",
                    is_result_in(f_.builder, instr.args[0], instr.literal.dtype) ? "round_result_to"
                                                                                 : "round_to",
                    type_name(instr.literal.dtype), arg());
    case Kind::Bound:
      return instr.slot == 1 ? format("wrap_index({}, {})", arg(), print(instr.index)) : arg();
    case Kind::NonZero:
      return arg();
    case Kind::Running:
      return format("scan(running{}, {}, {}, [](auto a, auto b) FS_LAMBDA { return {}(a, b); })",
                    instr.slot, term(instr.args[0], instr.op),
                    splat(instr.dtype, width, to_source(ir::identity(instr.op, instr.dtype))),
                    instr.op);
    default:
      throw InternalError("a schedule left a contraction to the emitter");
  }
}

std::string Emitter::apply(const Instr& instr, int width) {
  const std::string args = join(instr.args, ", ", [&](Id arg) { return value(arg, width); });
  if (ir::info(instr.op).yields == ir::Yields::Given) {
    const DType from = f_.kernel.body[instr.args[0]].dtype;
    if (from == DType::F32 && ir::is_narrow_float(instr.dtype)) {
      if (const auto found = rounded_.find({instr.args[0], instr.dtype}); found != rounded_.end()) {
        if (find(found->second) == nullptr) define(found->second);
        return format("narrow_exact<{}>({})", type_name(instr.dtype), value(found->second, width));
      }
      if (f_.builder.is_exact_in(instr.args[0], instr.dtype)) {
        return format("narrow_exact<{}>({})", type_name(instr.dtype), args);
      }
      if (is_result_in(f_.builder, instr.args[0], instr.dtype)) {
        return format("narrow_result<{}>({})", type_name(instr.dtype), args);
      }
    }
    return format("{}<{}, {}>({})", instr.op, type_name(instr.dtype), type_name(from), args);
  }
  if (is_in_math_prelude(instr.op)) f_.code.uses_math = true;
  if (const std::optional<int> n = whole_exponent(f_.kernel.body, instr))
    return format("whole_power<{}>({})", *n, value(instr.args[0], width));
  return format("{}({})", instr.op, args);
}

std::string Emitter::position(const Instr& instr, int width) const {
  const std::string_view type = type_name(instr.dtype);
  std::string first = format("{}({})", type, print(instr.index));
  if (width == 1) return first;
  const std::optional<Expr> step = f_.dependence.stride(instr.index, lanes_.var);
  if (!step) return each_lane(instr.dtype, LanePrinter(*this)(instr.index));
  return format("{} + iota<{}, {}>() * {}({})", first, type, width, type, print(*step));
}

void Emitter::check(Id id, int width) {
  const Instr& instr = f_.kernel.body[id];
  const bool is_bound = instr.kind == Kind::Bound;
  std::string fails = is_bound ? format("is_outside(v{}, {})", id, print(instr.index))
                               : format("eq(v{}, {}{})", id, type_of(instr.dtype, width), "{}");
  const std::optional<std::string> active = mask(instr.when, width);
  if (active) fails = format("bit_and({}, {})", *active, fails);
  f_.code.checks.push_back(instr);
  f_.out.open("if ({})", is_bound && !active
                             ? format("any_outside(v{}, {})", id, print(instr.index))
                             : format("any({})", fails));
  if (is_bound) {
    f_.out.line("note_bad_index(bad_index, {}, {}, {});", fails, value(instr.args[0], width),
                print(instr.index));
  }
  f_.out.line("return {};", f_.code.checks.size());
  f_.out.close();
}

std::optional<std::string> Emitter::mask(std::span<const sym::Cond> conds, int width) const {
  std::optional<std::string> all;
  if (width > 1 && !lanes_.count.empty()) {
    all = format("first_lanes<{}>({})", width, lanes_.count);
  }
  for (const sym::Cond& cond : conds) {
    all = all ? format("bit_and({}, {})", *all, test(cond, width)) : test(cond, width);
  }
  return all;
}

std::string Emitter::test(const sym::Cond& cond, int width) const {
  const std::optional<Expr> step = width > 1 ? f_.dependence.stride(cond.expr, lanes_.var) : 0;
  if (step == Expr(0)) return splat(DType::Bool, width, format("({})", print(cond)));
  if (step != Expr(1) && step != Expr(-1)) return each_lane(DType::Bool, LanePrinter(*this)(cond));
  // The expression is zero in one lane, and changes sign there.
  const Expr zero = -*step * cond.expr;
  const auto below = [&](const Expr& l) { return format("first_lanes<{}>({})", width, print(l)); };
  if (cond.relation == sym::Cond::Relation::NonNegative) {
    return step == Expr(1) ? format("bit_not({})", below(zero)) : below(zero + 1);
  }
  const Op op = cond.relation == sym::Cond::Relation::Zero ? Op::Ne : Op::Eq;
  return format("{}({}, {})", op, below(zero), below(zero + 1));
}

std::string Emitter::load(int slot, const Expr& offset, std::span<const sym::Cond> when,
                          int width) const {
  const DType dtype = f_.kernel.buffers[slot].dtype;
  const std::optional<Expr> step = width > 1 ? f_.dependence.stride(offset, lanes_.var) : 0;
  const std::optional<std::string> active = mask(when, width);
  const auto one = [&](const std::string& index, const std::string& is_active) {
    const std::string element = format("load<1>({} + ({}))", f_.pointer(slot), index);
    return active ? format("{} ? {} : {}(0)", is_active, element, type_of(dtype, 1)) : element;
  };
  if (!step) {
    return each_lane(dtype, one(LanePrinter(*this)(offset), active.value_or("") + "[l]"));
  }
  if (*step == 0)
    return splat(dtype, width, one(print(offset), format("any({})", active.value_or(""))));

  const std::string address = format("{} + ({})", f_.pointer(slot), print(offset));
  if (*step == 1) {
    if (!active) return format("load<{}>({})", width, address);
    if (when.empty()) return format("load_first<{}>({}, {})", width, address, lanes_.count);
    return format("load_masked<{}>({}, {})", width, address, *active);
  }
  if (*step == -1 && !active) return format("load_reversed<{}>({})", width, address);
  return format("load_strided<{}>({}, {}{})", width, address, print(*step),
                active ? ", " + *active : "");
}

void Emitter::store(int slot, const Expr& offset, const std::string& value) {
  const int width = lanes_.width;
  const std::optional<Expr> step = width > 1 ? f_.dependence.stride(offset, lanes_.var) : 1;
  const std::string count = lanes_.count.empty() ? to_string(width) : lanes_.count;
  if (step != Expr(1)) f_.ragged.insert(slot);
  if (!step) {
    f_.out.line("store_lanes({}, {}, {}, [&](int l) { return {}; });", f_.pointer(slot), value,
                count, LanePrinter(*this)(offset));
    return;
  }
  const std::string address = format("{} + ({})", f_.pointer(slot), print(offset));
  if (*step == 1 && stream(slot, address, value)) return;
  if (*step != 1) {
    f_.out.line("store_strided<{}>({}, {}, {}, first_lanes<{}>({}));", width, address, print(*step),
                value, width, count);
  } else if (lanes_.count.empty()) {
    f_.out.line("store<{}>({}, {});", width, address, value);
  } else {
    f_.out.line("store_first<{}>({}, {}, {});", width, address, value, count);
  }
}

bool Emitter::stream(int slot, const std::string& address, const std::string& value) {
  constexpr int kUnit = 16;  // bytes
  if (!f_.streamed.contains(slot)) return false;
  const int size = ir::bytes(f_.kernel.buffers[slot].dtype);
  const int used = lanes_.count.empty() ? lanes_.width : constant_in(lanes_.count);
  if (!lanes_.overlaps && used > 0 && used * size % kUnit == 0) {
    f_.out.line("stream_if<kStreams{}, {}>({}, {});", slot, used, address, value);
    return true;
  }
  if (lanes_.width == 1 || !f_.oracle.prefers(sym::at_most(tuning().long_streamed_run,
                                                           f_.extent_of(lanes_.var) * size))) {
    f_.ragged.insert(slot);
  }
  return false;
}

std::string Emitter::term(Id id, Op combiner) const {
  const DType dtype = f_.kernel.body[id].dtype;
  const std::optional<std::string> active = mask({}, lanes_.width);
  std::string name = value(id, lanes_.width);
  if (!active) return name;
  return format("where({}, {}, {})", *active, name,
                splat(dtype, lanes_.width, to_source(ir::identity(combiner, dtype))));
}

void Emitter::reduce(const Effect& effect) {
  const std::string first = term(effect.value, *effect.combiner);
  if (!effect.factor) return f_.out.line("part{}.take({});", effect.slot, first);
  f_.out.line("part{} = multiply_add({}, {}, part{});", effect.slot, first,
              term(*effect.factor, *effect.combiner), effect.slot);
}

std::string Emitter::each_lane(DType dtype, const std::string& expression) const {
  return format("make<{}, {}>([&](int l) FS_LAMBDA { return {}; })", type_name(dtype), lanes_.width,
                expression);
}

}  // namespace fusile::cpu
