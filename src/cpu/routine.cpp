#include "cpu/routine.h"

#include "cpu/function.h"
#include "cpu/instruction_set.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

/// The depth of a packed copy is padded to a multiple of this.
constexpr int64_t kDepthUnit = 4;

}  // namespace

int64_t panel_columns(ir::DType sum_type) {
  const int bytes = host_vectors().bytes;
  return (bytes == 64 ? 4 : 2) * bytes / ir::bytes(sum_type);
}

DotInstruction dot_instruction(ir::DType a, ir::DType b) {
  const InstructionSet host = instruction_set();
  if (a == ir::DType::BF16 && (host.dots_bfloat16 || tuning().emulates_dots)) return {"DotBf16", 2};
  if (ir::is_float(a)) return {format("Fma<{}>", type_name(ir::sum_type(a))), 1};
  if (!host.dots_bytes && !tuning().emulates_dots) return {"DotWords", 2};
  return {format("DotBytes<{}, {}>", type_name(a), type_name(b)), 4};
}

sym::Expr packed_copy_bytes(ir::DType a, ir::DType b, const sym::Expr& columns,
                            const sym::Expr& depth) {
  const ir::DType sum = ir::sum_type(a);
  const int64_t term = panel_columns(sum) * ir::bytes(sum) / dot_instruction(a, b).terms;
  const sym::Expr panels = ceil_div(columns, panel_columns(sum));
  const sym::Expr flags = panels * ceil_div(depth, kChunk);
  return panels * ceil_div(depth, kDepthUnit) * (kDepthUnit * term) + ceil_div(flags, 64) * 64;
}

std::string routine_source(ir::DType a, ir::DType b) {
  Writer out;
  out.open("namespace fs::matmul");
  out.line("static_assert(kTileRows == {} && kBand == {});", kTileRows, kBand);
  out.line("static_assert(kChunk == {} && kRoutineScratchBytes == {});", kChunk,
           kRoutineScratchBytes);
  out.line("static_assert(panel_depth(1) == {});", kDepthUnit);
  out.line("static_assert(kPanel<{}> == {});", type_name(ir::sum_type(a)),
           panel_columns(ir::sum_type(a)));
  out.open("extern \"C\" void routine(const Product& product, char* scratch)");
  out.line("multiply_block<{}, {}, {}>(product, scratch);", dot_instruction(a, b).name,
           type_name(a), type_name(b));
  out.close();
  out.close();
  return out.text();
}

}  // namespace fusile::cpu
