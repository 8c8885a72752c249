// A thread computes a block of each contraction, and then runs the kernel's stages on the
// accumulators.
#include "cpu/contraction.h"
#include "cpu/routine.h"
#include "cpu/schedules.h"
#include "cpu/tuning.h"

namespace fusile::cpu {
namespace {

using kernel::Contraction;

class Blocks {
 public:
  Blocks(Function& function, const ByBlocks& schedule)
      : f_(function), schedule_(schedule), tiles_(schedule.tiles), writer_(function, schedule) {}

  void write() {
    const Expr rows = count(tiles_.rows), columns = count(tiles_.columns);
    tiles_.contractions[0].cross_sums.empty() ? write_items(rows, columns)
                                              : write_runs(rows, columns);
    f_.code.uses_blocks = true;
    f_.code.operations =
        f_.code.operations + count(tiles_.batch) * operations(tiles_.contractions, rows, columns);
  }

 private:
  void write_items(const Expr& rows, const Expr& columns) {
    const Expr each = schedule_.rows.items(rows) * schedule_.columns.items(columns);
    f_.out.line("const i64 each = {};  // items at one point of the batch", f_.print(each));
    f_.out.line("const i64 first = begin / each, last = (end - 1) / each;");
    f_.out.line("i64 done = first * each;");
    f_.for_each_point(tiles_.batch, "first", "last + 1", [&] {
      define_work();
      f_.out.line("const i64 from = index_max(begin - done, 0), to = index_min(end - done, each);");
      f_.out.line("if (int status = matmul::for_each_block({}, {}, {}, from, to, work))",
                  side(rows, schedule_.rows), side(columns, schedule_.columns),
                  f_.print(schedule_.by_rows) + " != 0");
      f_.out.line("  return status;");
      f_.out.line("done += each;");
    });
    f_.code.grain = schedule_.grain;
    f_.code.items = count(tiles_.batch) * each;
  }

  /// A work item is one run of one matrix's cross sums. Blocks of rows go to the runs round-robin,
  /// so that a mask saves every run about the same work.
  void write_runs(const Expr& rows, const Expr& columns) {
    const Contraction& c = tiles_.contractions[0];
    const Axis run = c.cross_sums[0].run;
    std::vector<Axis> items, more_rows;
    for (const Axis& axis : tiles_.batch)
      (axis.role == kernel::Role::Row ? more_rows : items).push_back(axis);
    items.push_back(run);
    const Expr height = schedule_.rows.block, blocks = ceil_div(rows, height);
    f_.for_each_item(items, [&] {
      writer_.clear_cross_sums(c);
      f_.out.open("for (i64 turn = {}; turn < {}; turn += {})", f_.print(run.var),
                  f_.print(count(more_rows) * blocks), f_.print(run.extent));
      f_.out.line("const i64 point = turn / {}, top = turn % {} * {};", f_.print(blocks),
                  f_.print(blocks), f_.print(height));
      f_.for_each_point(more_rows, "point", "(point + 1)", [&] {
        define_work();
        f_.out.line("if (int status = work({top, 0, index_min({}, {} - top), {}})) return status;",
                    f_.print(height), f_.print(rows), f_.print(columns));
      });
      f_.out.close();
      writer_.store_cross_sums(c);
    });
  }

  void define_work() {
    f_.out.open("const auto work = [=](const matmul::Region& block) FS_LAMBDA -> int");
    write_block();
    f_.out.close(";");
  }

  std::string side(const Expr& extent, const ByBlocks::Cut& cut) {
    return format("{{}, {}, {}}", f_.print(extent), f_.print(cut.item), f_.print(cut.block));
  }

  /// Two multiply-adds count as one instruction. Fetching a vector of B takes as long as eight.
  static Expr operations(const std::vector<Contraction>& all, const Expr& rows,
                         const Expr& columns) {
    Expr total = 0;
    for (const Contraction& c : all) {
      const int lanes = host_vectors().bytes / ir::bytes(c.dtype);
      total = total + (rows + 8) * ceil_div(columns * c.depth.extent, 2 * lanes) +
              operations(c.a.nested, rows, c.depth.extent) +
              operations(c.b.nested, columns, c.depth.extent);
    }
    return total;
  }

  /// The span begins at a multiple of `cut.item`, and ends at one or at the end of the side.
  Span span(const kernel::Side& side, const std::string& begin, const std::string& length,
            const ByBlocks::Cut& cut) {
    const Expr first = f_.define(begin);
    const Expr end = f_.define(format("{} + {}", f_.print(first), length));
    const Expr run = side.empty() ? 1 : side.back().extent;
    const bool has_whole_runs = (run == 2 || run == 4) && sym::divide_exactly(cut.item, run);
    return {side, first, end, cut.block, has_whole_runs ? run : 1};
  }

  void find_gathered_matrices() {
    std::vector<Effect> indices;
    for (const Contraction* c : tiles_.all()) {
      for (const kernel::Operand* operand : {&c->a, &c->b}) {
        if (!operand->matrix) continue;
        for (const Id index : operand->matrix->indices) indices.push_back({.value = index});
      }
    }
    Emitter(f_).hoist(indices, {});
  }

  void write_block() {
    find_gathered_matrices();
    const Span rows = span(tiles_.rows, "block.row", "block.rows", schedule_.rows);
    const Span columns = span(tiles_.columns, "block.column", "block.columns", schedule_.columns);
    if (schedule_.inlines_tile && write_inline(tiles_.contractions[0], rows, columns)) return;
    if (schedule_.finishes_tiles) return write_with_epilogue(tiles_.contractions[0], rows, columns);

    kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, f_.facts);
    for (const Contraction& c : tiles_.contractions) {
      if (const auto found = schedule_.quantised.find(c.sum); found != schedule_.quantised.end()) {
        rewrite.replace(c.sum, writer_.multiply_quantised(c, rows, columns, found->second));
      } else if (schedule_.direct_rows > 0 && can_multiply_directly(c)) {
        rewrite.replace(c.sum, writer_.multiply_directly(c, rows, columns, schedule_.direct_rows));
      } else {
        writer_.multiply(c, rows, columns, rewrite);
      }
    }
    for (kernel::Stage& stage : f_.kernel.stages) stage.effects = rewrite(stage.effects);
    if (tiles_.holds_rows) {
      f_.for_each_point(tiles_.rows, f_.print(rows.begin), f_.print(rows.end),
                        [&] { write_row(f_, f_.kernel.stages, tiles_.rows); });
    } else {
      sweep(f_, rows, columns, f_.kernel.stages[0].effects);
    }
    f_.out.line("return 0;");
  }

  /// The epilogue's stores, with `sum` in place of the contraction's result.
  std::vector<Effect> stores_given(const Contraction& c, Id sum) {
    kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, f_.facts);
    rewrite.replace(c.sum, sum);
    return rewrite(f_.kernel.stages[0].effects);
  }

  /// The epilogue reads the routine's tile like any other scratch buffer.
  void write_with_epilogue(const Contraction& c, const Span& rows, const Span& columns) {
    const int sums = f_.add_scratch(c.dtype, 0);
    const Expr pitch = f_.add_axis(kRoutineScratchBytes).var;
    f_.out.open(
        "const auto epilogue = [=](const matmul::Region& tile, const {}* {}, i64 {}) -> int",
        type_name(c.dtype), f_.pointer(sums), f_.print(pitch));
    // The routine's tiles start at any row, and at a multiple of 4 columns.
    const Span down =
        span(rows.side, f_.print(rows.begin) + " + tile.row", "tile.rows", {.item = 1});
    const Span across =
        span(columns.side, f_.print(columns.begin) + " + tile.column", "tile.columns", {.item = 4});
    sweep(f_, down, across, stores_given(c, f_.load(sums, down.place() * pitch + across.place())));
    f_.out.line("return 0;");
    f_.out.close(";");
    writer_.define_product(c, rows, columns);
    f_.out.line("return matmul::multiply<{}>({}, product, {}, epilogue);", type_name(c.dtype),
                writer_.routine(c.a.dtype, c.b.dtype), writer_.routine_scratch());
  }

  /// The epilogue takes one vector of sums. Writes nothing if it needs fewer lanes.
  bool write_inline(const Contraction& c, const Span& rows, const Span& columns) {
    const Axis &row = rows.side[0], &column = columns.side[0];
    // The sums stand in as row result 0, which differs at every point and is named `row0`.
    const std::vector<Effect> stores =
        stores_given(c, f_.builder.add({kernel::Instr::Kind::Row, c.dtype}, f_.facts));
    const int width = host_vectors().bytes / ir::bytes(c.dtype);
    if (natural_width(f_, stores, column.var) != width) return false;
    f_.out.open("");
    Emitter top(f_);
    top.hoist(stores, std::array{row.var, column.var});
    f_.out.open("const auto epilogue = [=](i64 m, i64 n, V<{}, {}> row0) FS_LAMBDA -> int",
                type_name(c.dtype), width);
    f_.out.line("const i64 {} = {} + m, {} = {} + n;", Function::name(row.var),
                f_.print(rows.begin), Function::name(column.var), f_.print(columns.begin));
    Emitter(&top, Lanes{column.var, width}).carry_out(stores);
    f_.out.line("return 0;");
    f_.out.close(";");
    writer_.define_product(c, rows, columns);
    const int cost = std::max(cost_along(f_, stores, row.var), cost_along(f_, stores, column.var));
    f_.out.line("return matmul::multiply_inline<{}, {}, {}, {}>(product, epilogue);",
                type_name(c.dtype), f_.print(c.terms), f_.print(column.extent),
                cost <= tuning().unrolled_epilogue ? "true" : "false");
    f_.out.close();
    return true;
  }

  Function& f_;
  const ByBlocks& schedule_;
  const kernel::Tiles& tiles_;
  ContractionWriter writer_;
};

}  // namespace

void write(Function& function, const ByBlocks& schedule) { Blocks(function, schedule).write(); }

}  // namespace fusile::cpu
