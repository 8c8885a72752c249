// Calls the routine for a frozen, quantised B.
#include "cpu/contraction.h"
#include "cpu/routine.h"
#include "cpu/tuning.h"

namespace fusile::cpu {

using ir::DType;
using ir::Op;

std::string ContractionWriter::for_each_row(Id value, const kernel::Contraction& c,
                                            const Span& rows) {
  const auto at_start = [&](sym::Symbol var) { return var == c.depth.var ? Expr(0) : Expr(var); };
  const Id first = kernel::Rewriter(f_.kernel.body, f_.builder, at_start, f_.facts)(value);
  const int slot = f_.add_scratch(DType::F32, rows.most);
  const Effect store{Effect::Kind::Store, first, slot, rows.place()};
  sweep(Emitter(f_), rows, {&store, 1});
  return f_.pointer(slot);
}

Id ContractionWriter::multiply_quantised(const kernel::Contraction& c, const Span& rows,
                                         const Span& columns, const QuantisedOperands& operands) {
  kernel::Builder& b = f_.builder;
  const Tile sums = add_tile(c.dtype, rows.most, columns.most);
  f_.out.open("");
  f_.out.line("matmul::QuantisedProduct product{};", "{}");
  Id a = c.a.value;
  if (const std::optional<kernel::Quantised>& q = operands.a) {
    // The routine takes signed bytes, so other codes are offset into that range, along with their
    // zero point.
    const int64_t moved =
        q->lowest >= -128 && q->lowest + (1 << q->bits) <= 128 ? 0 : q->lowest + 128;
    const Id by = b.constant(ir::Literal::of_integer(DType::I32, moved));
    a = b.cast(
        moved == 0 ? q->codes : b.apply(Op::Sub, DType::I32, {b.cast(q->codes, DType::I32), by}),
        DType::I8);
    if (q->zero || moved != 0) {
      const Id given = b.cast(q->zero.value_or(b.constant({DType::I32, 0})), DType::F32);
      const Id zero = b.apply(Op::Sub, DType::F32, {given, b.cast(by, DType::F32)});
      f_.out.line("product.row_zeros = {};", for_each_row(zero, c, rows));
    }
    if (q->scale)
      f_.out.line("product.row_scales = {};", for_each_row(b.cast(*q->scale, DType::F32), c, rows));
  } else {
    f_.out.line("product.dense = {};", routine(c.a.dtype, c.b.dtype));
    f_.out.line("product.expanded = {};", f_.pointer(f_.add_scratch(DType::U8, kExpandedBytes)));
  }

  std::vector<std::string> parts;
  for (runtime::Packing& part : pack_quantised(f_.kernel, columns.side, c, operands, f_.oracle))
    parts.push_back(f_.add_packing(std::move(part)));
  f_.out.line("product.quantised = {(const u32*){}, {}, {}, {}, {}, {}};", parts[0], parts[1],
              parts[2], f_.print(c.terms), operands.group, operands.b.lowest);
  f_.out.line("product.first_column = {};", f_.print(columns.begin));
  f_.out.line("product.rows = {};", f_.print(rows.end - rows.begin));
  f_.out.line("product.columns = {};", f_.print(columns.end - columns.begin));
  f_.out.line("product.all_rows = {};", f_.print(count(rows.side)));
  f_.out.line("product.sums = {};", f_.pointer(sums.slot));
  f_.out.line("product.pitch = {};", f_.print(sums.pitch));

  const bool is_in_place = c.a.matrix && c.a.matrix->depth_stride == 1;
  const int64_t slice = tuning().computed_depth * 4 / ir::bytes(b[a].dtype);
  const Expr most =
      is_in_place ? c.terms : min(c.terms, sym::ceil_div(slice, kQuantisedChunk) * kQuantisedChunk);
  const Expr begin = f_.add_axis(c.terms).var;
  f_.out.open("for (i64 {} = 0; {} < {}; {} += {})", f_.print(begin), f_.print(begin),
              f_.print(c.terms), f_.print(begin), f_.print(most));
  const DepthOrder order(f_, c.depth);
  const Slice terms{c, order, begin, f_.define(f_.print(min(begin + most, c.terms))), most};
  f_.out.line("product.a = {};", is_in_place ? in_place(*c.a.matrix, rows, begin)
                                             : as_matrix(fill({a}, true, rows, terms).at(a), true));
  f_.out.line("product.first_term = {};", f_.print(begin));
  f_.out.line("product.depth = {};", f_.print(terms.end - begin));
  f_.out.line("product.adds = {} > 0;", f_.print(begin));
  f_.out.line("{}(product, {});",
              shared_routine(quantised_routine_source(f_.kernel.body, c, operands)),
              routine_scratch());
  f_.out.close();
  f_.out.close();
  return load(sums, rows, columns);
}

}  // namespace fusile::cpu
