#include "cpu/sweep.h"

#include <algorithm>

#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

/// Writes out a short last axis, so that lanes can run along the one before.
void sweep_unrolled(const Emitter& block, Span span, std::span<const Effect> effects,
                    const LoopOptions& options) {
  Function& f = block.function();
  const Axis last = span.side.back();
  std::vector<Effect> all;
  for (int64_t point = 0; point < last.extent.constant_part(); ++point) {
    const auto at = [&](sym::Symbol var) { return var == last.var ? Expr(point) : Expr(var); };
    kernel::Rewriter rewrite(f.kernel.body, f.builder, at, f.facts);
    std::ranges::copy(rewrite(effects), std::back_inserter(all));
  }
  span.side.pop_back();
  for (Expr* number : {&span.begin, &span.end, &span.unit}) *number = *number / last.extent;
  sweep(block, span, all, options);
}

}  // namespace

void sweep(const Emitter& block, const Span& span, std::span<const Effect> effects,
           const LoopOptions& options) {
  Function& f = block.function();
  if (span.side.empty()) {
    f.out.open("");
    Emitter(&block, f.facts).carry_out(effects);
    return f.out.close();
  }
  const Axis& last = span.side.back();
  if (span.side.size() == 1)
    return write_inner_loop(block, {last.var, span.begin, span.end}, effects, options);
  const bool has_whole_runs = sym::divide_exactly(span.unit, last.extent).has_value();
  if (has_whole_runs && last.extent.constant().value_or(INT64_MAX) <= tuning().short_axis)
    return sweep_unrolled(block, span, effects, options);

  const std::span slow = std::span(span.side).first(span.side.size() - 1);
  f.out.open("");
  const Expr first = f.define(f.print(span.begin / last.extent));
  const Expr stop = f.define(f.print(ceil_div(span.end, last.extent)));
  f.for_each_point(slow, f.print(first), f.print(stop), [&] {
    Range run{last.var, 0, last.extent};
    if (!has_whole_runs) {
      const Expr before = flat_index(slow) * last.extent;
      run.begin = f.define(f.print(max(span.begin - before, 0)));
      run.end = f.define(f.print(min(span.end - before, last.extent)));
    }
    write_inner_loop(block, run, effects, options);
  });
  f.out.close();
}

void sweep(Function& f, const Span& rows, const Span& columns, std::span<const Effect> effects) {
  std::vector<sym::Symbol> loops;
  for (const Span* span : {&rows, &columns})
    std::ranges::transform(span->side, std::back_inserter(loops), &Axis::var);
  f.out.open("");
  Emitter block(f);
  block.hoist(effects, loops);
  f.for_each_point(rows.side, f.print(rows.begin), f.print(rows.end),
                   [&] { sweep(block, columns, effects); });
  f.out.close();
}

}  // namespace fusile::cpu
