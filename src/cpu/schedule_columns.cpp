// Row results are a block wide and live in scratch, so memory is always walked along its rows.
#include <algorithm>

#include "cpu/inner_loop.h"
#include "cpu/schedules.h"

namespace fusile::cpu {
namespace {

using kernel::Instr;
using kernel::Stage;
using Effects = std::vector<Effect>;

/// Elements in a block: of a plain map, and where each block comes with a column of work.
constexpr int64_t kMapBlock = 4096, kColumnBlock = 512;

class Columns {
 public:
  explicit Columns(Function& function) : f_(function), top_(function), items_(f_.kernel.outer) {
    const auto has_axes = [](const Stage& stage) { return !stage.axes.empty(); };
    const Axis last = items_.back();
    items_.pop_back();
    block_ = std::ranges::any_of(f_.kernel.stages, has_axes) ? kColumnBlock : kMapBlock;
    range_ = {last.var, 0, last.extent};
    // Short rows are not cut, so that their seams stay where they are.
    const sym::Cond fits = sym::at_most(last.extent, block_);
    if (items_.empty() ? f_.facts.proves(fits) : f_.oracle.ask(fits)) return;
    items_.push_back(f_.add_axis(ceil_div(last.extent, block_)));
    range_.begin = items_.back().var * Expr(block_);
    range_.end = range_.begin + block_;
    if (last.extent % block_ != 0) range_.end = min(range_.end, last.extent);
  }

  void write() {
    f_.for_each_item(items_, [&] {
      for (const Stage& stage : f_.kernel.stages) write_stage(stage);
    });
  }

 private:
  /// One value for each column of the block.
  struct Line {
    int slot;
    Id value;
  };

  Expr column() const { return range_.var - range_.begin; }
  Effect set(const Line& line, Id value) const {
    return {Effect::Kind::Store, value, line.slot, column()};
  }

  Line add_line(ir::DType dtype, ir::Op combiner, Effects& clear) {
    const int slot = f_.add_scratch(dtype, block_);
    const Line line{slot, f_.load(slot, column())};
    clear.push_back(set(line, f_.builder.constant(ir::identity(combiner, dtype))));
    return line;
  }

  void write_stage(const Stage& stage) {
    Effects clear, effects, carry;
    kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, f_.facts);
    for (const Id id : needed(f_.kernel.body, stage.effects)) {
      const Instr instr = f_.kernel.body[id];
      if (instr.kind == Instr::Kind::Row) rewrite.replace(id, rows_.at(instr.slot));
      if (instr.kind != Instr::Kind::Running) continue;
      const Line line = add_line(instr.dtype, instr.op, clear);
      const Id next = f_.builder.apply(instr.op, instr.dtype, {line.value, rewrite(instr.args[0])});
      rewrite.replace(id, next);
      effects.push_back(set(line, next));
    }
    for (const Effect& effect : stage.effects) {
      effects.push_back(rewrite(effect));
      if (effect.kind == Effect::Kind::Reduce) accumulate(stage, effects.back(), clear, carry);
    }

    if (!clear.empty()) write_inner_loop(top_, range_, clear);
    f_.out.open("");
    if (!carry.empty()) f_.out.line("i64 steps = 0;");
    write_loops(f_, stage.axes, [&] {
      write_inner_loop(top_, range_, effects);
      if (carry.empty()) return;
      f_.out.line("if (++steps % {} != 0) continue;", kShortColumn);
      write_inner_loop(top_, range_, carry);
    });
    f_.out.close();
  }

  /// Turns a Reduce effect into an update of scratch. A long sum is carried into a second line
  /// now and then, to bound its error.
  void accumulate(const Stage& stage, Effect& effect, Effects& clear, Effects& carry) {
    const ir::DType dtype = f_.kernel.body[effect.value].dtype;
    const ir::Op op = *effect.combiner;
    const Line line = add_line(dtype, op, clear);
    Id result = line.value;
    if (op == ir::Op::Add && ir::is_float(dtype) &&
        !f_.oracle.ask(sym::at_most(kernel::count(stage.axes), kShortColumn))) {
      carry.push_back(clear.back());
      const Line total = add_line(dtype, op, clear);
      result = f_.builder.apply(op, dtype, {total.value, line.value});
      carry.push_back(set(total, result));
    }
    rows_[effect.slot] = result;
    effect = set(line, f_.builder.apply(op, dtype, {line.value, effect.value}));
  }

  Function& f_;
  const Emitter top_;
  std::vector<Axis> items_;
  int64_t block_;
  Range range_;
  std::map<int, Id> rows_;  // by slot
};

}  // namespace

void schedule_columns(Function& function) { Columns(function).write(); }

}  // namespace fusile::cpu
