#include "cpu/contraction.h"

#include <algorithm>

#include "cpu/packing.h"
#include "cpu/routine.h"
#include "cpu/tuning.h"
#include "runtime/digest.h"

namespace fusile::cpu {

using kernel::Contraction;

namespace {

/// A mask's edges are rounded outwards to multiples of this.
constexpr int64_t kWholeVectors = 16;

}  // namespace

ContractionWriter::ContractionWriter(Function& function, const ByBlocks& schedule)
    : f_(function),
      keeps_packed_(schedule.keeps_packed),
      packed_once_(schedule.packed_once),
      copied_sources_(f_.add_scratch(ir::DType::U64, int64_t{kMostPackedCopies})) {}

Span ContractionWriter::Slice::loops() const {
  const Expr run = order.group == 1 ? Expr(1) : order.loops.back().extent;
  return {order.loops, begin / order.phases, end / order.phases, most, run};
}

// Rows a power of two apart would compete for one cache set, so each is padded by a cache line.
ContractionWriter::Tile ContractionWriter::add_tile(ir::DType dtype, const Expr& rows,
                                                    const Expr& columns) {
  const int64_t line = 64 / ir::bytes(dtype);
  const Expr pitch = (ceil_div(columns, line) + 1) * line;
  return {f_.add_scratch(dtype, rows * pitch), pitch};
}

Id ContractionWriter::load(const Tile& tile, const Span& rows, const Span& columns) {
  return f_.load(tile.slot, rows.place() * tile.pitch + columns.place());
}

Id ContractionWriter::at_term(Id value, const Slice& slice, int phase,
                              const sym::Substitution& others) {
  const auto position = [&](sym::Symbol var) -> std::optional<Expr> {
    if (var == slice.contraction.depth.var) return slice.order.position(phase);
    return others ? others(var) : std::nullopt;
  };
  return kernel::Rewriter(f_.kernel.body, f_.builder, position, f_.facts)(value);
}

// Lanes run along the operand's contiguous axis. The routine transposes the tile if it has to.
std::map<Id, ContractionWriter::Tile> ContractionWriter::fill(const std::vector<Id>& values,
                                                              bool is_depth_major, const Span& span,
                                                              const Slice& slice) {
  std::map<Id, Tile> tiles;
  std::vector<Effect> stores;
  for (const Id value : values) {
    if (tiles.contains(value)) continue;
    const ir::DType dtype = f_.builder[value].dtype;
    const Tile tile = tiles[value] = is_depth_major ? add_tile(dtype, span.most, slice.most)
                                                    : add_tile(dtype, slice.most, span.most);
    for (int phase = 0; phase < slice.order.phases; ++phase) {
      const Expr term = slice.order.place(phase) - slice.begin;
      stores.push_back(
          {Effect::Kind::Store, at_term(value, slice, phase), tile.slot,
           is_depth_major ? span.place() * tile.pitch + term : term * tile.pitch + span.place()});
    }
  }
  is_depth_major ? sweep(f_, span, slice.loops(), stores) : sweep(f_, slice.loops(), span, stores);
  return tiles;
}

std::string ContractionWriter::as_matrix(const Tile& tile, bool is_depth_major) {
  return format(is_depth_major ? "{{}, {}, 1, true}" : "{{}, 1, {}, true}", f_.pointer(tile.slot),
                f_.print(tile.pitch));
}

std::string ContractionWriter::in_place(const kernel::Matrix& matrix, const Span& span,
                                        const Expr& first_term) {
  const Expr start = matrix.start + span.begin * matrix.stride + first_term * matrix.depth_stride;
  return format("{{} + {}, {}, {}}", f_.pointer(matrix.buffer), f_.print(start),
                f_.print(matrix.stride), f_.print(matrix.depth_stride));
}

void ContractionWriter::multiply_nested(const kernel::Operand& operand, const Span& span,
                                        const Slice& slice, kernel::Rewriter& results) {
  const Span terms{{slice.contraction.depth}, slice.begin, slice.end, slice.most};
  for (const Contraction& nested : operand.nested) multiply(nested, span, terms, results);
}

std::string ContractionWriter::operand(const kernel::Operand& operand, const Span& span,
                                       const Slice& slice) {
  if (operand.matrix && slice.order.phases == 1)
    return in_place(*operand.matrix, span, slice.begin);
  kernel::Rewriter rewrite(f_.kernel.body, f_.builder, nullptr, f_.facts);
  multiply_nested(operand, span, slice, rewrite);
  const Id value = rewrite(operand.value);
  return as_matrix(fill({value}, operand.is_depth_major, span, slice).at(value),
                   operand.is_depth_major);
}

std::string ContractionWriter::packed_copy(const Contraction& c, const Span& columns,
                                           const Expr& first_term) {
  const Expr all = count(columns.side);
  const Expr bytes = packed_copy_bytes(c.a.dtype, c.b.dtype, all, c.terms);
  if (const auto frozen = packed_once_.find(c.sum); frozen != packed_once_.end()) {
    return format("{nullptr, (char*){} + {}, {}, {}, {}, {}}",
                  f_.add_packing(make_packing(c, frozen->second, all)),
                  f_.print(frozen->second.number * bytes), f_.print(all), f_.print(c.terms),
                  f_.print(columns.begin), f_.print(first_term));
  }
  const auto found = keeps_packed_.find(c.sum);
  // A nested contraction is written out once for each user, and each of those has its own copy.
  if (found == keeps_packed_.end() || copies_ == kMostPackedCopies) return "{}";
  const Expr& keeps = found->second;
  const int memory = f_.add_scratch(ir::DType::U8, keeps * bytes);
  return format("{(const void**){} + {}, {}, {}, {}, {}, {}}", f_.pointer(copied_sources_),
                copies_++, f_.pointer(memory), f_.print(keeps * all), f_.print(c.terms),
                f_.print(columns.begin), f_.print(first_term));
}

std::string ContractionWriter::routine(ir::DType a, ir::DType b) {
  return format("{} /* {} */", shared_routine(routine_source(a, b)), dot_instruction(a, b).name);
}

std::string ContractionWriter::shared_routine(const std::string& source) {
  std::vector<std::string>& sources = f_.code.routines;
  auto found = std::ranges::find(sources, source);
  if (found == sources.end()) found = sources.insert(found, source);
  // Kernels with equal source are taken for the same, so the source must identify its routines.
  return format("matmul::shared_routines[{} /* {} */]", found - sources.begin(),
                runtime::digest(source));
}

std::string ContractionWriter::routine_scratch() {
  if (!routine_scratch_) routine_scratch_ = f_.add_scratch(ir::DType::U8, kRoutineScratchBytes);
  return format("(char*){}", f_.pointer(*routine_scratch_));
}

void ContractionWriter::define_product(const Contraction& c, const Span& rows,
                                       const Span& columns) {
  f_.out.line("const matmul::Product product{{}, {}, {}, {}, {}, {}, {}};",
              in_place(c.a.matrix.value(), rows, 0),
              packed_once_.contains(c.sum) ? "{}" : in_place(c.b.matrix.value(), columns, 0),
              f_.print(rows.end - rows.begin), f_.print(columns.end - columns.begin),
              f_.print(c.terms), f_.print(count(rows.side)), packed_copy(c, columns, 0));
}

ContractionWriter::Slice ContractionWriter::open_slices(const Contraction& c,
                                                        const DepthOrder& order, const Span& rows,
                                                        const Span& columns) {
  if (c.a.matrix && c.b.matrix) {
    f_.out.open("");
    return {c, order, 0, c.terms, c.depth.extent};
  }
  kernel::Steps steps{0, c.terms};
  for (const auto& [operand, span] : {std::tie(c.a, rows), std::tie(c.b, columns)}) {
    const sym::Symbol side = (span.side.empty() ? f_.add_axis(1) : span.side.back()).var;
    const kernel::Steps own =
        unmasked_steps(operand.mask, c.depth.var, steps.end, side, span.begin, span.end - 1);
    steps = {max(steps.begin, own.begin), own.end};
  }
  const Expr unit = order.group == 1 ? Expr(kWholeVectors) : order.group;
  if (steps.end != c.terms) steps.end = min(ceil_div(steps.end, unit) * unit, c.terms);

  const bool is_narrow = ir::bytes(c.b.dtype) < 4 && c.a.nested.empty() && c.b.nested.empty();
  const int64_t depth = !c.cross_sums.empty() ? tuning().crossed_depth
                        : is_computed_wide(c) ? tuning().wide_depth
                                              : tuning().computed_depth;
  const Expr most = ceil_div(depth * (is_narrow ? 2 : 1), order.group) * order.group;
  // A nested contraction's columns start at a panel, as those of a packed copy do.
  const Expr first = order.group == 1 ? Expr(panel_columns(c.dtype)) : unit;
  const Expr begin = f_.add_axis(c.depth.extent).var;
  f_.out.open("for (i64 {} = {}, stop = {}; {} < stop; {} += {})", f_.print(begin),
              f_.print(steps.begin / first * first), f_.print(steps.end), f_.print(begin),
              f_.print(begin), f_.print(most));
  Slice slice{c, order, begin, f_.define(format("index_min({}, stop)", f_.print(begin + most))),
              most};
  for (const auto& [operand, span] : {std::tie(c.a, rows), std::tie(c.b, columns)}) {
    if (operand.mask.test) slice.end = unmasked_end(*operand.mask.test, span, slice, unit);
  }
  return slice;
}

void ContractionWriter::multiply(const Contraction& c, const Span& rows, const Span& columns,
                                 kernel::Rewriter& results) {
  const Tile sums = add_tile(c.dtype, rows.most, columns.most);
  const bool is_cleared = !c.folds.empty() || !c.a.mask.is_empty() || !c.b.mask.is_empty();
  const std::vector<int> folds = is_cleared ? clear(c, sums, rows) : std::vector<int>();
  fill_cross_factors(c, rows);
  const DepthOrder order(f_, c);
  const Slice slice = open_slices(c, order, rows, columns);
  const std::string a = !folds.empty()          ? stream(rows, columns, slice, sums, folds)
                        : !c.cross_sums.empty() ? cross(rows, slice)
                                                : operand(c.a, rows, slice);
  // A packed copy has the terms in their natural order, and in whole words.
  const int terms = dot_instruction(c.a.dtype, c.b.dtype).terms;
  const bool fits_copy = order.phases == 1 && sym::divide_exactly(slice.most, terms);
  const bool has_copy = (c.a.matrix && c.b.matrix) || fits_copy;
  const std::string b =
      has_copy && packed_once_.contains(c.sum) ? "{}" : operand(c.b, columns, slice);
  f_.out.line("const matmul::Product product{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}};", a, b,
              f_.print(rows.end - rows.begin), f_.print(columns.end - columns.begin),
              f_.print(slice.end - slice.begin), f_.print(count(rows.side)),
              has_copy ? packed_copy(c, columns, slice.begin) : "{}", f_.pointer(sums.slot),
              f_.print(sums.pitch), is_cleared ? "true" : f_.print(slice.begin) + " > 0");
  f_.out.line("{}(product, {});", routine(c.a.dtype, c.b.dtype), routine_scratch());
  f_.out.close();
  results.replace(c.sum, load(sums, rows, columns));
  for (size_t i = 0; i < folds.size(); ++i)
    results.replace(c.folds[i], f_.load(folds[i], rows.place()));
}

// Each result is a dot product with lanes along the depth. A few columns are computed together, so
// that they share each loaded vector of a row. Rows and columns past the end repeat the last one.
Id ContractionWriter::multiply_directly(const Contraction& c, const Span& rows, const Span& columns,
                                        int most_rows) {
  const int side_by_side =
      std::clamp(host_vectors().registers / 2 / most_rows, 1, tuning().direct_columns);
  const Tile sums = add_tile(c.dtype, most_rows, columns.most + side_by_side);
  const DepthOrder order(f_, c);
  const Slice all{c, order, 0, c.terms, c.depth.extent};
  f_.out.open("");
  const Id wide = f_.builder.cast(c.a.value, c.dtype);
  const Tile a = fill({wide}, true, {rows.side, rows.begin, rows.end, most_rows}, all).at(wide);

  const Expr first = f_.add_axis(count(columns.side)).var;
  f_.out.open("for (i64 {} = {}; {} < {}; {} += {})", f_.print(first), f_.print(columns.begin),
              f_.print(first), f_.print(columns.end), f_.print(first), side_by_side);
  const Id b = f_.builder.cast(c.b.value, c.dtype);
  std::vector<Expr> row_starts;
  for (int row = 0; row < most_rows; ++row)
    row_starts.push_back(min(row, count(rows.side) - 1) * a.pitch);
  std::vector<Effect> products;
  for (int column = 0; column < side_by_side; ++column) {
    std::map<sym::Symbol, Expr> digits;
    Expr rest = min(first + column, columns.end - 1);
    for (size_t i = columns.side.size(); i-- > 0; rest = rest / columns.side[i].extent)
      digits[columns.side[i].var] =
          f_.define(f_.print(i == 0 ? rest : rest % columns.side[i].extent));
    const auto here = [&](sym::Symbol var) { return digits.contains(var) ? digits[var] : var; };
    for (int phase = 0; phase < order.phases; ++phase) {
      for (int row = 0; row < most_rows; ++row) {
        products.push_back({.kind = Effect::Kind::Reduce,
                            .value = at_term(b, all, phase, here),
                            .slot = row * side_by_side + column,
                            .combiner = ir::Op::Add,
                            .factor = f_.load(a.slot, row_starts[row] + order.place(phase))});
      }
    }
  }
  const int width = natural_width(f_, products, order.loops.back().var);
  for (int slot = 0; slot < most_rows * side_by_side; ++slot)
    f_.out.line("V<{}, {}> part{}{};", type_name(c.dtype), width, slot, "{}");
  // If columns are consecutive in memory, the next group starts `side_by_side` depths ahead.
  PrefetchPlan ahead{.var = order.loops[0].var,
                     .steps = order.loops[0].extent * side_by_side,
                     .slots = buffers_read_along(f_.kernel, products, order.loops[0].var),
                     .is_scattered = true};
  ahead.slots.erase(a.slot);
  sweep(Emitter(f_), all.loops(), products, {width, ahead});
  for (int slot = 0; slot < most_rows * side_by_side; ++slot) {
    const Expr at = slot / side_by_side * sums.pitch + first - columns.begin + slot % side_by_side;
    f_.out.line("{}[{}] = reduce_add(part{});", f_.pointer(sums.slot), f_.print(at), slot);
  }
  f_.out.close();
  f_.out.close();
  return load(sums, rows, columns);
}

}  // namespace fusile::cpu
