// What a pass does to skip masked slices, and to stream a softmax.
#include "cuda/passes.h"

namespace fusile::cuda {

using ir::DType;
using ir::Op;

std::pair<Expr, Expr> PassWriter::unmasked_steps(const Pass& pass, const Expr& terms) {
  const kernel::Contraction& c = pass.contractions[0];
  kernel::Steps steps{0, terms};
  const auto narrow = [&](kernel::Mask mask, const kernel::Side& side, const Expr& first,
                          int extent) {
    for (sym::Cond& bound : mask.bounds) bound.expr = e_.at(tile_.batch).rewrite(bound.expr);
    // Past the side's end, a bound could overflow the indices' type.
    const Expr last = min(first + extent, kernel::count(side)) - 1;
    const kernel::Steps own =
        kernel::unmasked_steps(mask, c.depth.var, steps.end, side.back().var, first, last);
    steps = {max(steps.begin, own.begin), own.end};
  };
  narrow(c.a.mask, rows_, tile_.row, pass.rows);
  narrow(c.b.mask, columns_, tile_.column, pass.columns);
  return {e_.define(steps.begin / pass.depth), e_.define(ceil_div(steps.end, pass.depth))};
}

void PassWriter::skip_if_masked(const Source& source, const Step& step) {
  const Id test = *source.slice.operand.mask.test;
  const std::string found = e_.fresh("found");
  e_.line("bool {} = false;", found);
  std::vector<Id> tests;
  for (Accumulator& each : open_runs(source, step, test)) {
    kernel::Side axes = source.side;
    axes.push_back(step.depth);
    tests.push_back(e_.select(e_.inside(each.point, axes), each.point.rewrite(test),
                              e_.constant({DType::Bool, 0})));
  }
  e_.compute(tests);
  e_.line("{} |= {};", found, join(tests, " | ", [&](Id id) { return e_.name(id); }));
  e_.close();
  e_.line("if (!any_in_block<{}>({}, b{})) continue;", warps_, found, e_.share(DType::I32, warps_));
}

// The first barrier waits for threads that are still reading the previous tile's folds.
void PassWriter::start_folds(const Pass& pass) {
  const kernel::Contraction& c = pass.contractions[0];
  factors_ = e_.share(c.dtype, pass.rows);
  e_.line("__syncthreads();");
  e_.open("for (int row = threadIdx.x; row < {}; row += {})", pass.rows, 32 * warps_);
  for (const Id id : c.folds) {
    const kernel::Instr& fold = e_.kernel.body[id];
    e_.line("b{}[row] = {};", folds_[id] = e_.share(fold.dtype, pass.rows),
            spell(ir::identity(fold.op, fold.dtype)));
  }
  e_.close();
  e_.line("__syncthreads();");
}

// The scores go through shared memory, so that each row of them is in neighbouring lanes of a warp.
void PassWriter::stream(const Source& source, const Step& step) {
  const kernel::Contraction& c = step.pass.contractions[0];
  const int pitch = step.pass.depth + kScorePadding;
  std::map<Id, int> scores;
  for (const kernel::Contraction& nested : c.a.nested)
    scores[nested.sum] = e_.share(nested.dtype, step.pass.rows * pitch);
  if (!scores.empty()) {
    e_.open("");
    PassWriter(e_, source.slice.nested, rows_, {step.depth},
               {tile_.batch, source.first, step.start}, warps_)
        .for_each_part([&](std::vector<Accumulator>& sums) {
          std::vector<Access> stores;
          for (Accumulator& sum : sums) {
            for (const auto& [id, slot] : scores)
              stores.push_back({slot, sum.row * pitch + sum.column, {}, {sum.point.rewrite(id)}});
          }
          e_.store(std::move(stores));
        });
    e_.close();
    e_.line("__syncthreads();");
  }

  std::vector<Accumulator> points = open_runs(source, step, e_.kernel.body[c.folds[0]].args[0]);
  const Expr row = points[0].row;
  for (Accumulator& each : points) {
    for (const auto& [id, slot] : scores)
      each.point.rewrite.replace(id, e_.load(slot, row * pitch + each.column, {}));
  }
  std::vector<Access> stores;
  Id factor = 0;
  const When is_first{sym::less(points[0].column, 1)};
  for (const Id id : c.folds) {
    const kernel::Instr& instr = e_.kernel.body[id];
    const Id nothing = e_.constant(ir::identity(instr.op, instr.dtype));
    Id own = nothing, old = fold(id, row);
    for (Accumulator& each : points) {
      const Id term = e_.select(e_.inside(each.point, {&step.depth, 1}),
                                each.point.rewrite(instr.args[0]), nothing);
      own = own == nothing ? term : e_.apply(instr.op, own, term);
    }
    e_.compute({own, old});
    const std::string part = e_.fresh("part"), type = type_name(instr.dtype);
    e_.line("{} {}[] = {{}};", type, part, e_.name(own));
    e_.line("reduce_in_warp<{}, 1>({}, {});", combiner_name(instr.op), part,
            step.pass.depth / std::ssize(points));
    if (is_rescaled(e_.kernel.body, c, id))
      old = e_.apply(Op::Mul, old, e_.cast(factor, instr.dtype));
    const Id total = e_.apply(instr.op, old, e_.given(part + "[0]", instr.dtype));
    stores.push_back({folds_[id], row, is_first, {total}});
    if (id != c.folds[0]) continue;
    for (Accumulator& each : points) each.point.rewrite.replace(id, total);
    e_.compute({total});
    const std::string name = e_.fresh("factor");
    e_.line("const {} {} = rescaling({}, {});", type, name, e_.name(old), e_.name(total));
    factor = e_.given(name, instr.dtype);
    stores.push_back({factors_, row, is_first, {e_.cast(factor, c.dtype)}});
  }
  e_.line("__syncwarp();");
  for (Accumulator& each : points)
    stores.push_back(put(source, step, each.point, row, each.column));
  e_.store(std::move(stores));
  e_.close();
}

}  // namespace fusile::cuda
