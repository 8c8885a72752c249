#include "kernel/product.h"

#include <algorithm>

#include "kernel/analysis.h"
#include "kernel/builder.h"
#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::kernel {

using sym::Symbol;

namespace {

/// Merges the last batch axis with M. Returns whether it could.
bool fold_batch_axis(Kernel& kernel, const sym::Facts& sizes) {
  const size_t rank = kernel.outer.size();
  if (rank < 3) return false;
  const Axis batch = kernel.outer[rank - 3], rows = kernel.outer[rank - 2];
  Product& product = *kernel.product;
  if (product.b.offset.uses(batch.var)) return false;

  const Axis merged{{Symbol::Kind::Loop, kernel.loop_count}, batch.extent * rows.extent};
  sym::Facts facts = facts_of(kernel, sizes);
  facts.bound(merged.var, merged.extent);
  const sym::Substitution split = [&](Symbol symbol) -> std::optional<Expr> {
    if (symbol == batch.var) return Expr(merged.var) / rows.extent;
    if (symbol == rows.var) return Expr(merged.var) % rows.extent;
    return std::nullopt;
  };
  const Expr offset = sym::simplify(sym::substitute(product.a.offset, split), facts);
  const std::optional<Expr> stride = sym::stride_of(offset, merged.var);
  if (!stride || stride->varies()) return false;

  Body body;
  Builder builder(body);
  Rewriter rewrite(kernel.body, builder, split, facts);
  for (Effect& effect : kernel.stages[0].effects) effect = rewrite(effect);
  kernel.body = std::move(body);
  product.a.offset = offset;
  kernel.outer[rank - 2] = merged;
  kernel.outer.erase(kernel.outer.end() - 3);
  ++kernel.loop_count;
  return true;
}

Factor factor_of(const Product::Operand& operand, Symbol own, Symbol depth) {
  const std::optional<Expr> stride = sym::stride_of(operand.offset, own);
  const std::optional<Expr> depth_stride = sym::stride_of(operand.offset, depth);
  ensure(stride && depth_stride && !stride->varies() && !depth_stride->varies(),
         "the factors of a product are strided matrices");
  return {operand.buffer, operand.offset - *stride * own - *depth_stride * depth, *stride,
          *depth_stride};
}

}  // namespace

void arrange_product(Kernel& kernel, const sym::Facts& sizes) {
  while (fold_batch_axis(kernel, sizes)) {
  }
  if (kernel.outer.back().extent == 1 && kernel.outer.end()[-2].extent != 1) {
    std::swap(kernel.outer.end()[-2], kernel.outer.back());
    std::swap(kernel.product->a, kernel.product->b);
  }
}

ProductShape shape_of_product(const Kernel& kernel) {
  const Product& product = *kernel.product;
  const Axis &rows = kernel.outer.end()[-2], &columns = kernel.outer.back();
  const auto sum = std::ranges::find(kernel.body, Instr::Kind::Product, &Instr::kind);
  return {.batch = {kernel.outer.begin(), kernel.outer.end() - 2},
          .rows = rows,
          .columns = columns,
          .depth = product.depth.extent,
          .dtype = kernel.buffers[product.a.buffer].dtype,
          .a = factor_of(product.a, rows.var, product.depth.var),
          .b = factor_of(product.b, columns.var, product.depth.var),
          .sum = static_cast<Id>(sum - kernel.body.begin())};
}

}  // namespace fusile::kernel
