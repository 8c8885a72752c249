#include "cpu/inner_loop.h"

#include <algorithm>
#include <utility>

#include "cpu/phases.h"
#include "cpu/tuning.h"
#include "sym/simplify.h"

namespace fusile::cpu {
namespace {

using kernel::Instr;
using Effects = std::vector<Effect>;

/// `after` holds from position `at` on. With no position, it is the same all along the loop.
struct Seam {
  sym::Cond after;
  std::optional<Expr> at;
  /// Whether the loop has a clamp. No mask can stand in for that seam: an access across it gathers.
  bool has_clamp = false;
};

constexpr int kLineBytes = 64, kLeastStreamedBytes = 16, kBareScatterInstructions = 8;

bool masks_are_cheap() { return host_vectors().bytes == 64; }

/// For each minimum and maximum in `index`, that its first operand is not the smaller.
void add_clamps(const Expr& index, std::vector<sym::Cond>& conds) {
  using enum sym::AtomNode::Kind;
  for (const sym::Term& term : index.terms()) {
    for (const sym::Atom& atom : term.factors) {
      if ((atom->kind != Min && atom->kind != Max) || !atom->varies()) continue;
      conds.push_back(sym::at_most(atom->b, atom->a));
      add_clamps(atom->a, conds);
      add_clamps(atom->b, conds);
    }
  }
}

class InnerLoop {
 public:
  InnerLoop(Function& function, sym::Symbol var, const LoopOptions& options)
      : f_(function), var_(var), width_(options.width), ahead_(options.ahead) {}

  void write(const Emitter& block, const Expr& begin, const Expr& end, const Effects& effects) {
    const std::vector<Id> ids = needed(f_.kernel.body, effects);
    const Expr length = sym::simplify(end - begin, block.facts());
    std::optional<Seam> seam =
        budget_ < std::ssize(ids) ? std::nullopt : find_seam(ids, begin + end);
    if (seam && would_skip_a_scan(block, effects, *seam)) seam.reset();
    int width = width_ > 0 ? width_ : natural_width(f_, effects, var_);
    // Rows that have seams are often short, so a guard on their length pays.
    const bool is_piece = is_cut() || (seam && seam->at && !seam->at->varies());
    const auto fits = [&](int lanes) {
      return (length.is_constant() || (is_piece && !length.varies())) &&
             f_.oracle.exploits(sym::at_most(length, lanes));
    };
    const auto may_be_masked = [&] {
      return seam && seam->at && !seam->has_clamp && masks_are_cheap();
    };
    if (fits(width)) {
      const int narrowest = width_ > 0 ? width : length.is_constant() ? 1 : std::max(width / 2, 1);
      while (width > narrowest && fits(width / 2)) width /= 2;
      if (may_be_masked()) seam.reset();
    }
    if (may_be_masked() && seam->at->varies() && !length.varies() &&
        f_.oracle.prefers(sym::at_most(length, tuning().shortest_cut_row))) {
      seam.reset();
    }
    if (!seam) return write_steps(block, begin, end, effects, width);
    budget_ -= static_cast<int>(ids.size());
    for (const bool is_after : {false, true}) {
      const sym::Cond holds = is_after ? seam->after : !seam->after;
      if (!seam->at) {
        write_piece(block, begin, end, effects, holds, holds);
        continue;
      }
      const auto settle = [&](const Expr& e) {
        const Expr simple = sym::simplify(e, block.facts());
        return f_.oracle.is_general ? simple : f_.oracle.resolve(simple);
      };
      const Expr from = is_after ? settle(max(begin, *seam->at)) : begin;
      const Expr to = is_after ? end : settle(min(end, *seam->at));
      write_piece(block, from, to, effects, holds, sym::less(from, to));
    }
  }

 private:
  bool is_cut() const { return budget_ < tuning().cut_budget; }

  /// Prefers a condition that holds or fails for the whole loop, then a seam that moves from row to
  /// row, then the seam nearest the middle.
  std::optional<Seam> find_seam(const std::vector<Id>& ids, const Expr& twice_middle) {
    std::vector<Seam> seams;
    for (auto id = ids.rbegin(); id != ids.rend(); ++id) {
      const Instr& instr = f_.kernel.body[*id];
      std::vector<sym::Cond> conds = instr.when;
      if (instr.kind == Instr::Kind::Load) add_clamps(instr.index, conds);
      for (const sym::Cond& cond : conds) {
        const bool is_clamp = &cond - conds.data() >= std::ssize(instr.when);
        const auto is_data = [](sym::Symbol s) { return s.kind == sym::Symbol::Kind::Data; };
        if (cond.relation != sym::Cond::Relation::NonNegative ||
            std::ranges::any_of(cond.expr.symbols(), is_data)) {
          continue;
        }
        const std::optional<Expr> step = sym::stride_of(cond.expr, var_);
        if (step == Expr(0) && instr.kind == Instr::Kind::Load && !is_clamp)
          seams.push_back({cond});
        if (!step || !step->is_constant() || step == Expr(0)) continue;
        const sym::Cond after = step->constant_part() > 0 ? cond : !cond;
        const Expr rise = std::abs(step->constant_part());
        seams.push_back({after, (Expr(var_) * rise - after.expr + rise - 1) / rise, is_clamp});
      }
    }
    if (seams.empty()) return std::nullopt;
    Seam best = std::ranges::min(seams, {}, [&](const Seam& seam) {
      if (!seam.at) return int64_t{-1};
      const Expr distance = 2 * *seam.at - twice_middle;
      return distance.varies() ? 0 : std::abs(f_.oracle.hint(distance));
    });
    best.has_clamp = std::ranges::any_of(seams, &Seam::has_clamp);
    return best;
  }

  int64_t count_scans(const Effects& effects) const {
    const auto scans = [&](Id id) { return f_.kernel.body[id].kind == Instr::Kind::Running; };
    return std::ranges::count_if(needed(f_.kernel.body, effects), scans);
  }

  /// A scan must take in every element, even on a side of the seam where nothing uses its value.
  bool would_skip_a_scan(const Emitter& block, const Effects& effects, const Seam& seam) {
    const int64_t scans = count_scans(effects);
    return scans > 0 && std::ranges::any_of(std::array{seam.after, !seam.after}, [&](auto& holds) {
             sym::Facts facts(&block.facts());
             facts.assume(holds);
             return count_scans(simplified(effects, facts)) != scans;
           });
  }

  Effects simplified(const Effects& effects, const sym::Facts& facts) {
    return kernel::Rewriter(f_.kernel.body, f_.builder, nullptr, facts)(effects);
  }

  /// The part of the loop in which `holds` does, to be run if `is_reached`.
  void write_piece(const Emitter& outer, const Expr& begin, const Expr& end, const Effects& effects,
                   const sym::Cond& holds, const sym::Cond& is_reached) {
    const std::optional<bool> always = outer.facts().decide(is_reached);
    if (always == false) return;
    sym::Facts facts(&outer.facts());
    facts.assume(holds);
    always ? f_.out.open("") : f_.out.open("if ({})", outer.print(is_reached));
    write(Emitter(&outer, facts), begin, end, simplified(effects, facts));
    f_.out.close();
  }

  void write_steps(const Emitter& outer, const Expr& begin, const Expr& end, const Effects& effects,
                   int width) {
    Emitter block(&outer, outer.facts());
    block.hoist(effects, {&var_, 1});
    const std::string i = Function::name(var_), stop = block.print(end);
    const Expr length = sym::simplify(end - begin, block.facts());
    const bool is_short_run =
        ahead_.is_scattered && length.constant().value_or(INT64_MAX) <= tuning().short_run;
    std::vector<std::string> gathered;
    // In a piece of a loop, a load of an index may be in bounds only at the present row.
    if (f_.is_large && width > 1 && !is_cut()) gathered = rows_gathered_later(block, effects, var_);
    const auto step = [&](const std::string& count, bool overlaps = false) {
      for (const std::string& address : gathered) f_.out.line("prefetch({});", address);
      if (width > 1 && !is_short_run) prefetch(block, effects, var_, ahead_);
      Emitter(&block, Lanes{var_, width, count, overlaps}).carry_out(effects);
      f_.out.close();
    };
    Expr rest = sym::simplify(length % width, block.facts());
    // A tail would keep short rows from being streamed.
    if (!f_.streamed.empty() && !rest.varies() && f_.oracle.exploits(sym::equal(rest, 0))) rest = 0;
    const bool has_whole_steps = !block.facts().proves(sym::less(length, width));
    const std::string left = format("{} - {}", stop, i);

    f_.out.line("i64 {} = {};", i, block.print(begin));
    if (is_short_run) prefetch(block, effects, var_, ahead_);
    if (const Effect* store = stream_to_align(effects, length, rest, width))
      return write_whole_lines(block, *store, end, width, step);
    if (rest != 0 && block.facts().proves(sym::at_most(length, width))) {
      f_.out.open("");
      return step(block.print(length));
    }
    // A piece is short, so a masked tail would be much of its work.
    if (is_cut() && !rest.is_constant() && !length.varies() && may_repeat(effects) &&
        block.facts().proves(sym::at_most(width, length))) {
      return write_overlapping(length, block.print(end - width), width, step);
    }
    if (rest != 0 && has_whole_steps && masks_are_cheap() && !f_.is_large &&
        cost_along(f_, effects, var_) > tuning().costly_body) {
      f_.out.open("for (; {} < {}; {} += {})", i, stop, i, width);
      f_.out.line("const i64 count = index_min({}, {});", left, width);
      return step("count");
    }
    if (has_whole_steps) {
      if (is_short_run || (width == 1 && is_bare_scatter(effects)))
        f_.out.line("#pragma GCC unroll 4");
      f_.out.open("for (; {} <= {}; {} += {})", i, block.print(end - width), i, width);
      step("");
    }
    if (rest == 0) return;
    if (rest.is_constant()) {
      f_.out.open("");
      return step(to_string(rest));
    }
    f_.out.open("if (const i64 count = {}; count > 0)", left);
    step("count");
  }

  /// Whether a step does little but scatter one element. Its branches then set the pace.
  bool is_bare_scatter(const Effects& effects) const {
    return effects.size() == 1 && effects[0].kind == Effect::Kind::Scatter &&
           needed(f_.kernel.body, effects).size() <= kBareScatterInstructions;
  }

  int bytes_of(const Effect& store) const { return ir::bytes(f_.kernel.buffers[store.slot].dtype); }

  /// The store whose cache lines the steps should follow, if it is streamed in long runs that may
  /// begin or end anywhere.
  const Effect* stream_to_align(const Effects& effects, const Expr& length, const Expr& rest,
                                int width) {
    const Effect* store = nullptr;
    for (const Effect& effect : effects) {
      if (effect.kind == Effect::Kind::Store && f_.streamed.contains(effect.slot) &&
          f_.dependence.stride(effect.offset, var_) == Expr(1) &&
          width * bytes_of(effect) % kLeastStreamedBytes == 0 &&
          (store == nullptr || bytes_of(effect) < bytes_of(*store))) {
        store = &effect;
      }
    }
    if (store == nullptr || width * bytes_of(*store) > kLineBytes) return nullptr;
    const Expr row = f_.extent_of(var_) * bytes_of(*store);
    const bool is_only_row = !is_cut() && !(store->offset - var_).varies();
    if (is_only_row || !f_.oracle.prefers(sym::at_most(tuning().long_streamed_run, row)))
      return nullptr;
    // Of a row that is taken in blocks, only the last has a tail.
    const bool ends_well =
        rest * bytes_of(*store) % kLeastStreamedBytes == 0 || (length.varies() && !is_cut());
    if (ends_well && (length == f_.extent_of(var_) ||
                      f_.oracle.prefers(sym::equal(row % kLeastStreamedBytes, 0)))) {
      return nullptr;
    }
    if (std::ranges::count(effects, Effect::Kind::Reduce, &Effect::kind) == 0 &&
        count_scans(effects) == 0) {
      return store;
    }
    // The order of a sum must not depend on an address.
    for (const Effect& effect : effects) {
      if (effect.kind == Effect::Kind::Store) f_.ragged.insert(effect.slot);
    }
    return nullptr;
  }

  /// Whole steps fill whole cache lines. Masked ones, which do not stream, take the run's two ends.
  void write_whole_lines(const Emitter& block, const Effect& store, const Expr& end, int width,
                         const std::function<void(const std::string&)>& step) {
    const std::string i = Function::name(var_), stop = block.print(end),
                      to = f_.pointer(store.slot);
    f_.out.line("const i64 head = index_min({} + before_line({} + ({})), {});", i, to,
                block.print(store.offset), stop);
    f_.out.line("const i64 tail = {} - (({} - head) & {});", stop, stop,
                kLineBytes / bytes_of(store) - 1);
    // The next row's last line has to be read, and the streams after it would wait for that.
    f_.out.line("prefetch_to_write({} + ({}));", to,
                block.print(sym::substitute(store.offset, var_, end + f_.extent_of(var_))));
    f_.out.open("for (i64 count;; {} += count)", i);
    f_.out.open("for (; {} >= head && {} < tail; {} += {})", i, i, i, width);
    step("");
    f_.out.line("count = index_min(({} < head ? head : {}) - {}, {});", i, stop, i, width);
    f_.out.line("if (count == 0) break;");
    step("count");
  }

  /// The last step starts at `last` and overlaps the one before, so that it is a whole vector. If
  /// two steps are likely to be enough, the loop is kept off their path: entering it costs a step.
  void write_overlapping(const Expr& length, const std::string& last, int width,
                         const std::function<void(const std::string&, bool)>& step) {
    const std::string i = Function::name(var_), next = format("{} += {}", i, width);
    if (f_.oracle.hint(length) <= 2 * width) {
      f_.out.open("");
      step("", /*overlaps=*/true);
      f_.out.open("for ({}; __builtin_expect({} < {}, 0); {})", next, i, last, next);
    } else {
      f_.out.open("for (bool more = true; more; {}, more = {} < {})", next, i, last);
    }
    step("", /*overlaps=*/true);
    f_.out.line("{} = {};", i, last);
    f_.out.open("");
    // Its lines are mostly those of the step before, so it prefetches none.
    const PrefetchPlan ahead = std::exchange(ahead_, {});
    step("", /*overlaps=*/true);
    ahead_ = ahead;
  }

  /// Whether carrying the effects out again at some points changes nothing.
  bool may_repeat(const Effects& effects) const {
    const auto sees_earlier_steps = [&](Id id) {
      const Instr& instr = f_.kernel.body[id];
      return instr.kind == Instr::Kind::Running ||
             (instr.kind == Instr::Kind::Load &&
              std::ranges::count(effects, instr.slot, &Effect::slot) > 0);
    };
    const auto only_stores = [](const Effect& effect) {
      return effect.kind == Effect::Kind::Store && !effect.combiner;
    };
    return std::ranges::all_of(effects, only_stores) &&
           std::ranges::none_of(needed(f_.kernel.body, effects), sees_earlier_steps);
  }

  Function& f_;
  sym::Symbol var_;
  int width_;
  PrefetchPlan ahead_;
  int budget_ = tuning().cut_budget;
};

}  // namespace

void write_inner_loop(const Emitter& block, const Range& range, std::span<const Effect> effects,
                      const LoopOptions& options) {
  Function& f = block.function();
  const auto write = [&](const Range& part, std::span<const Effect> steps, const LoopOptions& how,
                         bool may_be_empty) {
    const sym::Cond has_points = sym::less(part.begin, part.end);
    if (may_be_empty && block.facts().decide(has_points) == false) return;
    may_be_empty ? f.out.open("if ({})", block.print(has_points)) : f.out.open("");
    InnerLoop(f, part.var, how).write(block, part.begin, part.end, {steps.begin(), steps.end()});
    f.out.close();
  };
  const auto phases = options.width == 0 ? unroll_phases(block, range, effects) : std::nullopt;
  if (!phases) return write(range, effects, options, false);
  const Expr steps = range.end / phases->count;
  LoopOptions unrolled = options;
  if (unrolled.ahead.var == range.var) unrolled.ahead.var = phases->quotient;
  write({phases->quotient, range.begin / phases->count, steps}, phases->effects, unrolled, true);
  write({range.var, steps * phases->count, range.end}, effects, {.width = 1}, true);
}

void write_loops(Function& f, std::span<const Axis> axes, const std::function<void()>& body) {
  if (axes.empty()) return body();
  f.for_each_point(axes.first(1), "0", f.print(axes[0].extent),
                   [&] { write_loops(f, axes.subspan(1), body); });
}

}  // namespace fusile::cpu
