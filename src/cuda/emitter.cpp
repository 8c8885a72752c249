#include "cuda/emitter.h"

#include <algorithm>
#include <bit>

#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::cuda {

using ir::DType;
using kernel::Instr;
using Kind = Instr::Kind;

Emitter::Emitter(kernel::Kernel scheduled, sym::Oracle& oracle)
    : kernel(std::move(scheduled)),
      oracle(oracle),
      axes_(all_axes(kernel)),
      buffers_(kernel.buffers),
      wide_(needs_wide_indices(kernel, oracle)),
      facts_(&oracle.facts()),
      guarded_(kernel.body),
      next_variable_(kernel.loop_count) {
  for (const kernel::Axis& axis : axes_) {
    const sym::Cond is_positive = sym::less(0, axis.extent);
    if (!oracle.facts().proves(is_positive)) oracle.imply(is_positive);
  }
  for (const Instr& instr : kernel.body) {
    if (instr.runs_along_depth())
      std::ranges::find(axes_, kernel.depths[instr.slot].axis.var, &kernel::Axis::var)->extent =
          instr.index;
  }
  // The facts hold for every thread, so a bounds check folds away only if no thread can be out of
  // range.
  std::unordered_map<sym::Cond, Expr, Hash> known;
  for (Id id = 0; id < guarded_.size(); ++id) {
    Instr& instr = guarded_[id];
    const bool can_fail =
        instr.kind == Kind::Load || instr.kind == Kind::Bound || instr.kind == Kind::NonZero;
    for (const kernel::Axis& axis : axes_) {
      if (!can_fail || !dependence.on(id, axis.var)) continue;
      instr.when.insert(instr.when.end(), {{axis.var}, sym::less(axis.var, axis.extent)});
    }
    for (sym::Cond& cond : instr.when) {
      if (std::ranges::count(cond.expr.symbols(), sym::Symbol::Kind::Data, &sym::Symbol::kind) > 0)
        continue;
      const auto [found, is_new] = known.try_emplace(cond);
      if (is_new) found->second = conditions_.emplace(new_symbol(), cond).first->first;
      cond = {found->second};
    }
  }
}

void Emitter::open_if(const When& when) {
  open("if ({})", text(when));
  const When added = tidy(when).value_or(When());
  scope_.holds.insert(scope_.holds.end(), added.begin(), added.end());
}

void Emitter::close() {
  out_.close();
  scope_ = std::move(outer_scopes_.back());
  outer_scopes_.pop_back();
}

Expr Emitter::variable(const std::optional<Expr>& extent) {
  const sym::Symbol symbol = new_symbol();
  if (extent) {
    facts_.bound(symbol, *extent);
  } else {
    facts_.assume({symbol});
  }
  return symbol;
}

Expr Emitter::define(const std::string& value, const std::optional<Expr>& extent) {
  const auto [found, is_new] = scope_.indices.try_emplace(value);
  if (is_new) {
    found->second = variable(extent);
    line("const I {} = {};", text(found->second), value);
  }
  return found->second;
}

Expr Emitter::define(const Expr& value, const std::optional<Expr>& extent) {
  Expr simple = sym::simplify(value, facts_);
  const bool says_no_more = !extent || facts_.proves(sym::less(simple, *extent));
  if (simple.is_constant() || (simple.symbol() && says_no_more)) return simple;
  return define(text(simple), extent);
}

Expr Emitter::define_or_return(const Expr& value, const Expr& extent) {
  Expr index = variable(extent);
  line("const I {} = {};", text(index), text(sym::simplify(value, facts_)));
  line("if ({} >= {}) return;", text(index), text(extent));
  return index;
}

Expr Emitter::misalignment(const Expr& offset, int lanes) {
  Expr excess = define(format("({}) & {}", text(offset), lanes - 1), lanes);
  const auto [difference, is_new] = misalignments_.try_emplace(excess.symbol().value());
  if (is_new) {
    const Expr vector = new_symbol();  // of either sign
    line("const I {} = ({}) >> {};", text(vector), text(offset), std::countr_zero(unsigned(lanes)));
    difference->second = offset - vector * lanes;
  }
  return excess;
}

Expr Emitter::block() {
  return define(std::string(wide_ ? "I(blockIdx.y) * gridDim.x + blockIdx.x" : "blockIdx.x"));
}

std::string Emitter::text(const Expr& index) { return printer_(index); }

std::string Emitter::text(const When& when) {
  const std::optional<When> open = tidy(when);
  if (!open || open->empty()) return open ? "true" : "false";
  return join(*open, " && ", [&](const sym::Cond& cond) {
    // Put the varying terms alone on the left, so that neighbouring conditions share that
    // subexpression.
    const Expr fixed = parts_of(cond.expr)[0].coefficient, varying = cond.expr - fixed;
    if (cond.relation != sym::Cond::Relation::NonNegative || varying == 0) return printer_(cond);
    return varying.terms().back().coefficient < 0
               ? format("{} < {}", text(-varying), text(fixed + 1))
               : format("{} >= {}", text(varying), text(-fixed));
  });
}

const std::optional<When>& Emitter::decide(const sym::Cond& cond) {
  if (const auto found = decided_.find(cond); found != decided_.end()) return found->second;
  // The lanes of a vector mostly tighten to one condition, which is then proved once.
  const auto [found, is_new] = decided_.try_emplace(alignment.tighten(cond));
  std::optional<When>& rest = found->second;
  if (is_new) {
    const sym::Cond simple{sym::simplify(found->first.expr, facts_), cond.relation};
    const std::optional<bool> holds = facts_.decide(simple);
    if (holds != false) rest = holds ? When() : When{simple};
  }
  return decided_.try_emplace(cond, rest).first->second;
}

void Emitter::equate(const sym::Cond& cond, const sym::Cond& equivalent) {
  const std::optional<When> rest = decide(equivalent);
  decided_.try_emplace(cond, rest);
}

std::optional<When> Emitter::tidy(const When& when) {
  When open;
  for (const sym::Cond& cond : when) {
    const std::optional<When>& rest = decide(cond);
    if (!rest) return std::nullopt;
    open.insert(open.end(), rest->begin(), rest->end());
  }
  return conjoin(unproved(std::move(open), scope_.holds));
}

// Replaces an undecided condition by a symbol, so that each load does not try to prove it again.
Expr Emitter::mask(const sym::Cond& cond) {
  const std::optional<When> rest = decide(cond);
  if (!rest || rest->empty()) return rest ? 0 : -1;
  const auto [found, is_new] = masks_.try_emplace(rest->front());
  if (is_new) {
    found->second = new_symbol();
    decided_[{found->second}] = rest;
  }
  return found->second;
}

When Emitter::masked(When when) {
  for (sym::Cond& cond : when) cond = {mask(cond)};
  return when;
}

Point Emitter::at(Position position) {
  const sym::Substitution place = [position](sym::Symbol symbol) {
    const auto found = position.find(symbol);
    return found != position.end() ? std::optional(found->second) : std::nullopt;
  };
  const auto substitute = [this, place](sym::Symbol symbol) -> std::optional<Expr> {
    const auto found = conditions_.find(symbol);
    if (found == conditions_.end()) return place(symbol);
    return mask({sym::substitute(found->second.expr, place), found->second.relation});
  };
  return {std::move(position), {guarded_, builder_, substitute, facts_}};
}

When Emitter::inside(const Point& point, std::span<const kernel::Axis> axes) {
  When when;
  for (const kernel::Axis& axis : axes) {
    const auto found = point.position.find(axis.var);
    if (found == point.position.end()) continue;
    when.insert(when.end(), {{found->second}, sym::less(found->second, axis.extent)});
  }
  return tidy(when).value_or(When{{-1}});
}

Id Emitter::given(const std::string& text, DType dtype) {
  givens_.push_back(text);
  const int slot = static_cast<int>(givens_.size()) - 1;
  return builder_.add({.kind = Kind::Row, .dtype = dtype, .slot = slot}, facts_);
}

Id Emitter::load(int slot, const Expr& offset, const When& when) {
  const DType dtype = buffers_[slot].dtype;
  return builder_.add(
      {.kind = Kind::Load, .dtype = dtype, .slot = slot, .index = offset, .when = masked(when)},
      facts_);
}

Id Emitter::select(const When& when, Id value, Id otherwise) {
  const Id test = builder_.add({.kind = Kind::Test, .when = masked(when)}, facts_);
  return builder_.apply(ir::Op::Where, body_[value].dtype, {test, value, otherwise});
}

Id Emitter::apply(ir::Op op, Id a, Id b) { return builder_.apply(op, body_[a].dtype, {a, b}); }

std::vector<Id> Emitter::missing(const std::vector<Id>& values) const {
  std::vector<kernel::Effect> roots;
  roots.reserve(values.size());
  for (const Id value : values) roots.push_back({.value = value});
  const auto is_named = [&](Id id) { return scope_.names.contains(id); };
  std::vector<Id> ids = kernel::needed(body_, roots, is_named);
  std::erase_if(ids, is_named);
  return ids;
}

void Emitter::compute(const std::vector<Id>& values) {
  // Loads are emitted in rounds. One whose address depends on another load goes in a later round.
  std::map<Id, size_t> rounds_needed;
  std::vector<std::vector<Id>> rounds;
  for (const Id id : missing(values)) {
    size_t round = 0;
    for (const Id operand : operands(body_[id])) round = std::max(round, rounds_needed[operand]);
    if (body_[id].kind == Kind::Load) {
      rounds.resize(std::max(rounds.size(), round + 1));
      rounds[round++].push_back(id);
    }
    rounds_needed[id] = round;
  }
  for (const std::vector<Id>& loads : rounds) {
    for (const Id id : missing(loads)) {
      if (body_[id].kind != Kind::Load) write_value(id);
    }
    write_loads(loads);
  }
  for (const Id id : missing(values)) write_value(id);
}

std::string Emitter::name(Id value) const { return scope_.names.at(value); }

void Emitter::write_value(Id id) {
  const Instr& instr = body_[id];
  if (instr.kind == Kind::Apply && instr.op == ir::Op::Where) {
    // A masked load already gives 0, so a select that pads it with zeros is redundant.
    const Instr &test = body_[instr.args[0]], &otherwise = body_[instr.args[2]];
    if (test.kind == Kind::Test && otherwise.kind == Kind::Constant &&
        otherwise.literal.bits == 0 && is_zero_unless(instr.args[1], test.when)) {
      scope_.names[id] = name(instr.args[1]);
      return;
    }
  }
  const std::string value = expression(instr);
  if (instr.kind == Kind::Constant || instr.kind == Kind::Row || instr.kind == Kind::Scalar) {
    scope_.names[id] = value;
  } else if (instr.kind == Kind::Bound) {
    line("const I v{} = {};", id, value);
    scope_.names[id] = format("i64(v{})", id);
  } else {
    const auto [found, is_new] = scope_.values.try_emplace(value, format("v{}", id));
    if (is_new) line("const {} v{} = {};", type_name(instr.dtype), id, value);
    scope_.names[id] = found->second;
  }
}

std::string Emitter::expression(const Instr& instr) {
  const std::string type = type_name(instr.dtype);
  const std::string args = join(instr.args, ", ", [&](Id arg) { return name(arg); });
  switch (instr.kind) {
    case Kind::Constant:
      return spell(instr.literal);
    case Kind::Scalar:
      return format("real{}", instr.slot);
    case Kind::Row:
      return givens_[instr.slot];
    case Kind::Index: {
      if (instr.index.varies()) return format("{}({})", type, text(instr.index));
      auto found = std::ranges::find(integers_, instr.index);
      if (found == integers_.end()) found = integers_.insert(found, instr.index);
      return format("{}(integer{})", type, found - integers_.begin());
    }
    case Kind::Test:
      return text(instr.when);
    case Kind::Apply:
      return ir::info(instr.op).yields == ir::Yields::Given
                 ? format("{}<{}>({})", instr.op, type, args)
                 : format("{}({})", instr.op, args);
    case Kind::Round:
      return format("round_to<{}>({})", type_name(instr.literal.dtype), args);
    case Kind::Bound:
      return format("{}<I>({}, {}, {})", instr.slot == 1 ? "wrapped_index" : "checked_index", args,
                    text(instr.index), text(instr.when));
    case Kind::NonZero:
      return format("checked_divisor({}, {})", args, text(instr.when));
    default:
      throw InternalError("a schedule left a scan or a contraction to the emitter");
  }
}

int Emitter::share(DType dtype, const Expr& elements) {
  const int slot = static_cast<int>(buffers_.size());
  buffers_.push_back({.id = -1, .dtype = dtype});
  preamble_.line("auto* const b{} = reinterpret_cast<{}*>(shared + {});", slot, type_name(dtype),
                 text(shared_bytes_));
  shared_bytes_ =
      shared_bytes_ + ceil_div(elements * ir::bytes(dtype), kVectorBytes) * kVectorBytes;
  return slot;
}

std::string Emitter::parameters(size_t tensor_maps) const {
  std::vector<std::string> list;
  const auto add = [&](size_t count, std::string_view pattern) {
    for (size_t i = 0; i < count; ++i) list.push_back(format(pattern, i));
  };
  add(tensor_maps, "const __grid_constant__ TensorMap map{}");
  for (int slot = 0; slot < kernel.buffers.size(); ++slot) {
    const kernel::Buffer& buffer = kernel.buffers[slot];
    // A buffer that is updated in place may be read by one thread and written by another.
    const bool is_loaded = std::ranges::any_of(
        body_, [&](const Instr& instr) { return instr.kind == Kind::Load && instr.slot == slot; });
    list.push_back(format("{}{}* {}b{}", buffer.written ? "" : "const ", type_name(buffer.dtype),
                          buffer.written && is_loaded ? "" : "__restrict__ ", slot));
  }
  add(sizes_.all().size(), "I n{}");
  add(integers_.size(), "i64 integer{}");
  add(printer_.divisors().size(), "Divisor<I> d{}");
  add(kernel.scalars.size(), "f64 real{}");
  return join(list, ", ");
}

Code Emitter::finish(std::string schedule, const Expr& blocks, const Expr& threads,
                     int most_threads, std::vector<TensorMap> tensor_maps, int cluster) {
  Writer source;
  if (threads.is_constant() && shared_bytes_.is_constant()) {
    source.line("// A block has {} threads and {} bytes of shared memory.", text(threads),
                text(shared_bytes_));
  }
  source.line("namespace fs {");
  source.line("using I = {};", wide_ ? "i64" : "i32");
  // Without a minimum of one block, ptxas would spill registers to raise occupancy. That is a loss
  // for a contraction's accumulators, and a cluster leaves no shared memory for another block.
  source.line("extern \"C\" __global__ void __launch_bounds__({}{})", most_threads,
              kernel.depths.empty() && cluster == 1 ? "" : ", 1");
  if (cluster > 1) source.line("__cluster_dims__({}, 1, 1)", cluster);
  source.open("{}({})", kernel.name, parameters(tensor_maps.size()));
  if (shared_bytes_ != 0)
    source.line("extern __shared__ __align__({}) char shared[];", kVectorBytes);
  source.append(preamble_);
  source.append(out_);
  source.close();
  source.line("}");

  std::vector<Expr> sizes = sizes_.all();
  sizes.insert(sizes.end(), integers_.begin(), integers_.end());
  return {.name = kernel.name,
          .schedule = std::move(schedule),
          .source = source.text(),
          .wide = wide_,
          .tensor_maps = std::move(tensor_maps),
          .sizes = std::move(sizes),
          .divisors = printer_.divisors(),
          .blocks = blocks,
          .threads = threads,
          .shared_bytes = shared_bytes_};
}

}  // namespace fusile::cuda
