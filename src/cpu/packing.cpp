#include "cpu/packing.h"

#include <algorithm>

#include "cpu/function.h"
#include "cpu/routine.h"
#include "cpu/tuning.h"

namespace fusile::cpu {

std::optional<FrozenMatrices> to_pack_once(const kernel::Kernel& kernel, const kernel::Tiles& tiles,
                                           const kernel::Contraction& c, sym::Oracle& oracle) {
  // A masked block may not start at a panel boundary, nor a masked slice at a word boundary.
  const auto is_masked = [](const kernel::Contraction& any) {
    return !any.a.mask.is_empty() || !any.b.mask.is_empty();
  };
  if (!c.b.matrix || !kernel.buffers[c.b.matrix->buffer].is_frozen ||
      std::ranges::any_of(tiles.contractions, is_masked)) {
    return std::nullopt;
  }
  const auto& [buffer, start, stride, depth_stride, indices] = *c.b.matrix;
  std::vector<Axis> axes = tiles.batch;
  std::erase_if(axes, [&, start = start](const Axis& axis) { return !start.uses(axis.var); });
  for (const Id index : indices)
    axes.push_back({kernel::symbol_of(index), kernel.body[index].index});
  const Expr step = axes.empty() ? 0 : sym::stride_of(start, axes.back().var).value_or(0);
  const FrozenMatrices matrices{start - step * flat_index(axes), step, count(axes),
                                flat_index(axes)};
  for (const Expr& size : {matrices.first, step, matrices.count, stride, depth_stride,
                           count(tiles.columns), c.terms}) {
    if (!size.is_constant()) return std::nullopt;
  }
  const int terms = dot_instruction(c.a.dtype, c.b.dtype).terms;
  const bool is_widened = ir::bytes(c.b.dtype) * terms < ir::bytes(c.dtype);
  // Matrices that are narrower than a panel would be mostly padding.
  if ((!axes.empty() && count(tiles.columns).constant_part() < panel_columns(c.dtype) / 2) ||
      oracle.prefers(sym::at_most(count(tiles.rows),
                                  is_widened ? tuning().narrow_rows : tuning().unpacked_rows))) {
    return std::nullopt;
  }
  return matrices;
}

// Sizes are parameters, so that one kernel serves all matrices of a type.
runtime::Packing make_packing(const kernel::Contraction& c, const FrozenMatrices& matrices,
                              const Expr& columns) {
  const kernel::Matrix& b = c.b.matrix.value();
  const std::string type(type_name(c.b.dtype));
  Writer out;
  out.open("namespace fs::matmul");
  out.line("extern \"C\" int kernel(void* const* buffers, const i64* sizes, const f64*, char*,");
  out.open("                      i64 begin, i64 end, i64*)");
  out.open("for (i64 item = begin; item < end; ++item)");
  out.line("const i64 matrix = item / sizes[0], panel = item % sizes[0];");
  out.line("const {}* const from = (const {}*)buffers[0] + sizes[1] + matrix * sizes[2];", type,
           type);
  out.line(
      "const PackedCopy to{nullptr, (char*)buffers[1] + matrix * sizes[3], sizes[4], sizes[5]};");
  out.line("pack_panel<{}, {}>({from, sizes[6], sizes[7]}, to, panel);",
           dot_instruction(c.a.dtype, c.b.dtype).name, type);
  out.close();
  out.line("return 0;");
  out.close();
  out.close();
  const Expr panels = ceil_div(columns, panel_columns(c.dtype));
  const Expr bytes = packed_copy_bytes(c.a.dtype, c.b.dtype, columns, c.terms);
  return {{b.buffer},
          (matrices.count * bytes).constant_part(),
          make_executable({.name = "pack",
                           .schedule = "transpose",
                           .source = out.text(),
                           .packs = true,
                           .sizes = {panels, matrices.first, matrices.step, bytes, columns, c.terms,
                                     b.stride, b.depth_stride},
                           .items = matrices.count * panels,
                           .operations = matrices.count * bytes / 8})};
}

}  // namespace fusile::cpu
