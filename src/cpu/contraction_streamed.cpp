// What a contraction carries from slice to slice when it streams a softmax or skips masked tiles.
// Each row of a slice goes through stages, as a row of any reduction does.
#include <algorithm>
#include <cmath>

#include "cpu/contraction.h"
#include "cpu/schedules.h"

namespace fusile::cpu {
namespace {

using ir::DType;
using ir::Op;
using kernel::Contraction;
using kernel::Stage;

Effect store(Id value, int slot, const Expr& offset) {
  return {Effect::Kind::Store, value, slot, offset};
}

}  // namespace

std::pair<Axis, Expr> ContractionWriter::as_row(const Slice& slice) {
  const Expr length = f_.define(f_.print(slice.end - slice.begin));
  f_.facts.assume(sym::at_most(length, slice.most));
  const Axis axis = f_.add_axis(length);
  return {axis, slice.begin + axis.var};
}

// Stops scanning rows as soon as one is unmasked in the slice's last `unit`.
Expr ContractionWriter::unmasked_end(Id test, const Span& span, const Slice& slice,
                                     const Expr& unit) {
  kernel::Builder& b = f_.builder;
  const auto [axis, position] = as_row(slice);
  const auto in_row = [&, position = position](sym::Symbol var) {
    return var == slice.contraction.depth.var ? position : Expr(var);
  };
  const Id unmasked = kernel::Rewriter(f_.kernel.body, b, in_row, f_.facts)(test);
  const Id so_far =
      b.add({.kind = kernel::Instr::Kind::Index, .dtype = DType::I32, .index = axis.var + Expr(1)},
            f_.facts);
  const Id reach = b.apply(Op::Where, DType::I32, {unmasked, so_far, b.constant({DType::I32, 0})});
  const auto moves_it = [&](const Axis& own) { return f_.dependence.on(unmasked, own.var); };
  const Expr end = std::ranges::any_of(span.side, moves_it) ? span.end : span.begin + 1;
  const Expr length = f_.add_axis(slice.most + unit).var;
  const std::string name = f_.print(length);
  f_.out.line("i64 {} = 0;", name);
  f_.out.open("");
  f_.for_each_point(span.side, f_.print(span.begin), f_.print(end), [&, axis = axis] {
    f_.out.line("if ({} >= {}) break;", name, f_.print(axis.extent));
    write_row(f_, {{{axis}, {{Effect::Kind::Reduce, reach, 0, 0, Op::Max}}}}, {}, slice.most);
    f_.out.line("{} = index_max({}, matmul::parts_of(row0, {}) * {});", name, name, f_.print(unit),
                f_.print(unit));
  });
  f_.out.close();
  f_.out.line("if ({} == 0) continue;", name);
  return f_.define(f_.print(min(slice.begin + length, slice.end)));
}

std::vector<int> ContractionWriter::clear(const Contraction& c, const Tile& sums,
                                          const Span& rows) {
  f_.out.line("__builtin_memset({}, 0, {});", f_.pointer(sums.slot),
              f_.print((rows.end - rows.begin) * sums.pitch * ir::bytes(c.dtype)));
  std::vector<int> slots;
  std::vector<Effect> stores;
  for (const Id id : c.folds) {
    const kernel::Instr fold = f_.builder[id];
    slots.push_back(f_.add_scratch(fold.dtype, rows.most));
    stores.push_back(
        store(f_.builder.constant(ir::identity(fold.op, fold.dtype)), slots.back(), rows.place()));
  }
  if (!stores.empty()) sweep(Emitter(f_), rows, stores);
  return slots;
}

std::string ContractionWriter::stream(const Span& rows, const Span& columns, const Slice& slice,
                                      const Tile& sums, const std::vector<int>& folds) {
  const Contraction& c = slice.contraction;
  kernel::Builder& b = f_.builder;
  kernel::Rewriter scores(f_.kernel.body, b, nullptr, f_.facts);
  multiply_nested(c.a, rows, slice, scores);
  const auto [axis, position] = as_row(slice);
  const auto in_row = [&, position = position](sym::Symbol var) {
    return var == c.depth.var ? position : Expr(var);
  };
  kernel::Rewriter along(f_.kernel.body, b, in_row, f_.facts);

  Stage first{{axis}}, second{{axis}}, last;
  Id factor = 0;  // rescales from the old maximum to the new
  for (int i = 0; i < folds.size(); ++i) {
    const kernel::Instr fold = b[c.folds[i]];
    const auto apply = [&](Op op, std::vector<Id> args) {
      return b.apply(op, fold.dtype, std::move(args));
    };
    const auto constant = [&](double value) {
      return b.constant(ir::Literal::of(fold.dtype, value));
    };
    (i == 0 ? first : second)
        .effects.push_back({Effect::Kind::Reduce, along(scores(fold.args[0])), i, 0, fold.op});
    Id old = f_.load(folds[i], rows.place());
    if (is_rescaled(f_.kernel.body, c, c.folds[i]))
      old = apply(Op::Mul, {old, b.cast(factor, fold.dtype)});
    const Id total = apply(
        fold.op,
        {old, b.add({.kind = kernel::Instr::Kind::Row, .dtype = fold.dtype, .slot = i}, f_.facts)});
    last.effects.push_back(store(total, folds[i], rows.place()));
    if (i > 0) continue;
    scores.replace(c.folds[0], total);
    const Id is_fully_masked = b.apply(Op::Eq, DType::Bool, {total, constant(-HUGE_VAL)});
    factor = apply(
        Op::Exp, {apply(Op::Sub, {old, apply(Op::Where, {is_fully_masked, constant(0), total})})});
  }
  const Tile weights = add_tile(c.a.dtype, rows.most, slice.most);
  second.effects.push_back(
      store(along(scores(c.a.value)), weights.slot, rows.place() * weights.pitch + axis.var));
  const Axis across = f_.add_axis(columns.most);
  const Expr at = rows.place() * sums.pitch + across.var;
  const Id scaled = b.apply(Op::Mul, c.dtype, {f_.load(sums.slot, at), b.cast(factor, c.dtype)});

  f_.out.open("");
  f_.for_each_point(rows.side, f_.print(rows.begin), f_.print(rows.end), [&] {
    write_row(f_, {first, second, {{across}, {store(scaled, sums.slot, at)}}, last}, {},
              slice.most);
  });
  f_.out.close();
  return as_matrix(weights, true);
}

}  // namespace fusile::cpu
