// A few neighbouring windows are reduced side by side in registers, so that they share their loads.
#include <algorithm>

#include "cpu/emitter.h"
#include "cpu/inner_loop.h"
#include "cpu/schedules.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

using kernel::Instr;
using kernel::Stage;
using Effects = std::vector<Effect>;

class Windows {
 public:
  Windows(Function& function, const ByWindows& schedule)
      : f_(function),
        side_by_side_(schedule.side_by_side),
        stage_(f_.kernel.stages[0]),
        channel_(f_.kernel.outer.back()),
        pixel_(f_.kernel.outer.end()[-2]),
        width_(natural_width(f_, all_effects(f_.kernel), channel_.var)) {}

  void write() {
    std::vector<Axis> items(f_.kernel.outer.begin(), f_.kernel.outer.end() - 2);
    items.push_back(f_.add_axis(ceil_div(pixel_.extent, side_by_side_)));
    f_.for_each_item(items, [&] {
      first_ = items.back().var * side_by_side_;
      // The last group of windows is shifted back to fit, and so stores some results again.
      if (pixel_.extent % side_by_side_ != 0) {
        const Expr last = pixel_.extent - side_by_side_;
        first_ = f_.define(f_.print(min(first_, last)));
        f_.facts.assume(sym::at_most(first_, last));
      }
      const std::string c = Function::name(channel_.var), end = f_.print(channel_.extent);
      f_.out.line("i64 {} = 0;", c);
      f_.out.open("for (; {} <= {} - {}; {} += {})", c, end, width_, c, width_);
      write_step("");
      f_.out.close();
      if (channel_.extent % width_ == 0) return;
      f_.out.open("if (const i64 count = {} - {}; count > 0)", end, c);
      write_step("count");
      f_.out.close();
    });
  }

 private:
  int slot_of(int window, int slot) const { return slot * side_by_side_ + window; }

  /// Splits a sum of float products into value and factor, so that it uses fused multiply-adds.
  Effect with_factor(Effect effect) const {
    const Instr& term = f_.builder[effect.value];
    if (effect.combiner == ir::Op::Add && ir::is_float(term.dtype) &&
        term.kind == Instr::Kind::Apply && term.op == ir::Op::Mul) {
      effect.factor = term.args[1];
      effect.value = term.args[0];
    }
    return effect;
  }

  kernel::Rewriter at(int window, std::optional<int> tap) {
    const auto position = [this, window, tap](sym::Symbol var) -> Expr {
      if (var == pixel_.var) return first_ + window;
      return tap && var == stage_.axes.back().var ? Expr(*tap) : var;
    };
    return {f_.kernel.body, f_.builder, position, f_.facts};
  }

  void write_step(const std::string& count) {
    const Lanes lanes{channel_.var, width_, count};
    for_each_result([&](const Effect& effect, int slot, const std::string& type) {
      const std::string nothing =
          to_source(ir::identity(*effect.combiner, f_.builder[effect.value].dtype));
      if (effect.factor) return f_.out.line("{} part{}{};", type, slot, "{}");
      f_.out.line("Accumulator<{}, {}, false> part{}(fill<{}>({}));", type, *effect.combiner, slot,
                  type, nothing);
    });
    write_loops(f_, std::span(stage_.axes).first(stage_.axes.size() - 1), [&] {
      budget_ = tuning().window_cases;
      write_cases(Emitter(f_), row_of_taps(), lanes);
    });
    for_each_result([&](const Effect& effect, int slot, const std::string& type) {
      f_.out.line("const {} row{} = part{}{};", type, slot, slot, effect.factor ? "" : ".lanes()");
    });
    f_.out.open("");  // A new scope, since the taps may have declared the same names.
    const Emitter top(f_);
    Emitter block(&top, lanes);
    for (int window = 0; window < side_by_side_; ++window) block.carry_out(results_of(window));
    f_.out.close();
  }

  template <class Write>
  void for_each_result(Write write) {
    for (const Effect& effect : stage_.effects) {
      const std::string type =
          format("V<{}, {}>", type_name(f_.builder[effect.value].dtype), width_);
      for (int window = 0; window < side_by_side_; ++window)
        write(with_factor(effect), slot_of(window, effect.slot), type);
    }
  }

  /// The effects along the last axis of every window, ordered so that those that load the same
  /// element are adjacent.
  Effects row_of_taps() {
    const auto taps = static_cast<int>(stage_.axes.back().extent.constant_part());
    Effects all;
    for (int reach = 0; reach < side_by_side_ + taps - 1; ++reach) {
      for (int window = std::max(reach - taps + 1, 0); window <= std::min(reach, side_by_side_ - 1);
           ++window) {
        kernel::Rewriter rewrite = at(window, reach - window);
        for (const Effect& effect : stage_.effects) {
          all.push_back(rewrite(with_factor(effect)));
          all.back().slot = slot_of(window, effect.slot);
        }
      }
    }
    return all;
  }

  Effects results_of(int window) {
    Effects all;
    for (const Stage& stage : std::span(f_.kernel.stages).subspan(1))
      all.insert(all.end(), stage.effects.begin(), stage.effects.end());
    kernel::Rewriter rewrite = at(window, std::nullopt);
    for (const Id id : needed(f_.kernel.body, all)) {
      Instr row = f_.builder[id];
      if (row.kind != Instr::Kind::Row) continue;
      row.slot = slot_of(window, row.slot);
      rewrite.replace(id, f_.builder.add(row, f_.facts));
    }
    return rewrite(all);
  }

  /// The condition that most loads have, such as that their row is not padding.
  std::optional<sym::Cond> next_case(const Effects& effects) const {
    std::vector<sym::Cond> all;
    for (const Id id : needed(f_.kernel.body, effects)) {
      if (f_.builder[id].kind == Instr::Kind::Load)
        all.insert(all.end(), f_.builder[id].when.begin(), f_.builder[id].when.end());
    }
    if (all.empty()) return std::nullopt;
    return std::ranges::max(all, {},
                            [&](const sym::Cond& c) { return std::ranges::count(all, c); });
  }

  /// Each case of the padding gets its own specialised code, until `budget_` runs out.
  void write_cases(const Emitter& outer, const Effects& effects, const Lanes& lanes) {
    const std::optional<sym::Cond> cond = budget_ > 0 ? next_case(effects) : std::nullopt;
    if (!cond) {
      Emitter block(&outer, lanes);
      for (const Effect& effect : effects) block.carry_out({&effect, 1});
      return;
    }
    --budget_;
    for (const bool holds : {true, false}) {
      sym::Facts facts(&outer.facts());
      facts.assume(holds ? *cond : !*cond);
      kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, facts);
      const Effects known = rewrite(effects);
      holds ? f_.out.open("if ({})", outer.print(*cond)) : f_.out.open("else");
      write_cases(Emitter(&outer, facts), known, lanes);
      f_.out.close();
    }
  }

  Function& f_;
  const int side_by_side_;
  const Stage stage_;
  const Axis channel_, pixel_;
  const int width_;
  Expr first_;  // the pixel of the first window
  int budget_ = 0;
};

/// Whether the windows of neighbouring pixels share elements of a load, or interleave in it.
bool overlaps(const Instr& load, const Axis& pixel, const Axis& tap) {
  const Expr across = sym::stride_of(load.index, pixel.var).value_or(0);
  const Expr within = sym::stride_of(load.index, tap.var).value_or(0);
  if (across == 0 || within == 0) return false;
  const auto is_few = [&](const std::optional<Expr>& ratio) {
    return ratio && std::abs(ratio->constant().value_or(INT64_MAX)) < tap.extent.constant_part();
  };
  return is_few(sym::divide_exactly(across, within)) || is_few(sym::divide_exactly(within, across));
}

}  // namespace

std::optional<ByWindows> choose_windows(const kernel::Kernel& kernel, sym::Oracle& oracle) {
  const Stage& stage = kernel.stages[0];
  const auto is = [](Effect::Kind kind) {
    return [kind](const Effect& e) { return e.kind == kind; };
  };
  const auto only_stores = [&](const Stage& later) {
    return later.axes.empty() && std::ranges::all_of(later.effects, is(Effect::Kind::Store));
  };
  if (!kernel.across || kernel.chunks || kernel.outer.size() < 2 || stage.axes.empty() ||
      stage.effects.size() != 1 || !is(Effect::Kind::Reduce)(stage.effects[0]) ||
      count(stage.axes).constant().value_or(INT64_MAX) > tuning().limits.short_column ||
      stage.axes.back().extent.constant().value_or(INT64_MAX) > tuning().most_taps ||
      !std::ranges::all_of(std::span(kernel.stages).subspan(1), only_stores)) {
    return std::nullopt;
  }
  const Axis &channel = kernel.outer.back(), &pixel = kernel.outer.end()[-2];
  bool has_windows = false;
  for (const Id id : needed(kernel.body, all_effects(kernel))) {
    const Instr& instr = kernel.body[id];
    const auto moves_with_lanes = [&](const sym::Cond& cond) {
      return cond.expr.uses(channel.var);
    };
    if (instr.kind == Instr::Kind::Running || instr.kind == Instr::Kind::Bound) return std::nullopt;
    if (instr.kind != Instr::Kind::Load) continue;
    if (kernel.buffers[instr.slot].written || std::ranges::any_of(instr.when, moves_with_lanes) ||
        !sym::stride_of(instr.index, channel.var)) {
      return std::nullopt;
    }
    has_windows = has_windows || overlaps(instr, pixel, stage.axes.back());
  }
  const int most = tuning().windows_side_by_side, fewest = (most + 1) / 2;
  if (!has_windows || !oracle.ask(sym::at_most(fewest, pixel.extent))) return std::nullopt;
  for (int count = most; count > fewest; --count) {
    if (pixel.extent.is_constant() && pixel.extent % count == 0) return ByWindows{count};
  }
  return ByWindows{fewest};
}

void write(Function& function, const ByWindows& schedule) { Windows(function, schedule).write(); }

}  // namespace fusile::cpu
