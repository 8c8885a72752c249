#include "cuda/passes.h"

#include <algorithm>

namespace fusile::cuda {

using ir::DType;
using kernel::Contraction;

namespace {

/// The function of prelude/mma.cuh that multiplies.
const char* instruction_for(const Contraction& c) {
  if (c.a.dtype == DType::F64) return "multiply_by_double_mma";
  return c.a.dtype == DType::F32 && !c.tf32 ? "multiply_by_fma" : "multiply_by_mma";
}

}  // namespace

PassWriter::PassWriter(Emitter& e, const std::vector<Pass>& passes, kernel::Side rows,
                       kernel::Side columns, Tile tile, int warps)
    : e_(e),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      tile_(std::move(tile)),
      warps_(warps),
      part_(warp_tile(passes[0].rows, passes[0].columns, warps)) {
  const int across = passes[0].columns / part_.columns;
  const Expr warp = e.define("threadIdx.x / 32", warps);
  part_row_ = e.define(warp / across, warps / across) * part_.rows;
  part_column_ = e.define(warp % across, across) * part_.columns;
  for (const Pass& pass : passes) write_pass(pass);
}

// One loop both fills and drains the pipeline, so it runs `stages - 1` extra iterations. Each
// iteration's barrier comes after the arrival of the slice that it reads, and after the last read
// of the slice that it overwrites.
void PassWriter::write_pass(const Pass& pass) {
  for (const Contraction& c : pass.contractions) {
    e_.line("{} {}[{}] = {};", type_name(c.dtype), sums_[c.sum] = e_.fresh("sums"),
            part_.rows * part_.columns / 32, "{}");
  }
  std::vector<Source> sources;
  for (const auto& [slices, side, first] :
       {std::tie(pass.a, rows_, tile_.row), std::tie(pass.b, columns_, tile_.column)}) {
    for (const Slice& slice : slices)
      sources.push_back(
          {slice, side, first, e_.share(slice.operand.dtype, pass.stages * slice.elements)});
  }
  const Contraction& any = pass.contractions[0];
  const kernel::Axis depth{any.depth.var, e_.at(tile_.batch).rewrite(any.terms)};
  const int ahead = pass.stages - 1;
  const auto [first, steps] = unmasked_steps(pass, depth.extent);
  if (!any.folds.empty()) start_folds(pass);
  const Expr step = e_.variable();
  e_.line("#pragma unroll 1");
  e_.open("for (I {} = {}; {} < {}; ++{})", e_.text(step), e_.text(first), e_.text(step),
          e_.text(steps + ahead), e_.text(step));
  if (ahead > 0) e_.line("await_copies<{}>();", ahead - 1);
  e_.line("__syncthreads();");
  e_.open("if ({} < {})", e_.text(step), e_.text(steps));
  const Step now{pass, depth, step * pass.depth, e_.define(step % pass.stages, pass.stages)};
  for (const Source& source : sources) {
    if (source.slice.operand.mask.test) skip_if_masked(source, now);
  }
  // Copies start first, so that they arrive while the threads compute.
  for (const bool is_copied : {true, false}) {
    for (const Source& source : sources) {
      if (source.slice.is_copied == is_copied) fill(source, now);
    }
  }
  e_.close();
  e_.line("commit_copies();");
  if (ahead == 0) e_.line("await_copies<0>(); __syncthreads();");
  if (ahead > 0) e_.line("if ({} < {}) continue;", e_.text(step), ahead);

  const Expr stage = e_.define((step + 1) % pass.stages, pass.stages);
  if (!any.folds.empty()) {
    e_.line("scale_rows<{}, {}>({}, b{} + {});", part_.rows, part_.columns, sums_[any.sum],
            factors_, e_.text(part_row_));
  }
  for (const Contraction& c : pass.contractions) {
    const auto slice_of = [&](const kernel::Operand& operand, const kernel::Side& side) {
      return name(*std::ranges::find_if(sources,
                                        [&](const Source& source) {
                                          return &source.side == &side &&
                                                 source.slice.operand.value == operand.value;
                                        }),
                  pass, stage);
    };
    e_.line("{}<{}, {}>({}, {}, {}, {}, {});", instruction_for(c), part_.rows, part_.columns,
            sums_[c.sum], slice_of(c.a, rows_), slice_of(c.b, columns_), e_.text(part_row_),
            e_.text(part_column_));
  }
  e_.close();
}

std::string PassWriter::name(const Source& source, const Pass& pass, const Expr& stage) {
  const Slice& slice = source.slice;
  return format("Slice<{}, {}, {}, {}, {}>{b{} + {}}", type_name(slice.operand.dtype),
                slice.operand.is_depth_major ? "true" : "false", slice.side, pass.depth,
                slice.pitch, source.slot, e_.text(stage * slice.elements));
}

void PassWriter::fill(const Source& source, const Step& step) {
  if (source.slice.is_copied) return copy(source, step);
  if (&source.side == &rows_ && !folds_.empty()) return stream(source, step);
  source.slice.nested.empty() ? compute_runs(source, step) : compute_nested(source, step);
}

void PassWriter::copy(const Source& source, const Step& step) {
  const kernel::Operand& operand = source.slice.operand;
  const kernel::Matrix& matrix = *operand.matrix;
  const Expr start = e_.at(tile_.batch).rewrite(matrix.start) + source.first * matrix.stride +
                     step.start * matrix.depth_stride;
  e_.line("{}.copy<{}, I>(b{} + ({}), {}, {}, {});", name(source, step.pass, step.stage),
          32 * warps_, matrix.buffer, e_.text(start),
          e_.text(operand.is_depth_major ? matrix.stride : matrix.depth_stride),
          e_.text(count(source.side) - source.first), e_.text(step.depth.extent - step.start));
}

// Past the end of the side any value will do, since the accumulators there are never used.
Access PassWriter::put(const Source& source, const Step& step, Point& point, const Expr& i,
                       const Expr& k) {
  const Slice& slice = source.slice;
  const Id value = e_.select(e_.inside(point, {&step.depth, 1}), point.rewrite(slice.operand.value),
                             e_.constant({slice.operand.dtype, 0}));
  const Expr offset = slice.operand.is_depth_major ? i * slice.pitch + k : k * slice.pitch + i;
  return {source.slot, step.stage * slice.elements + offset, {}, {value}};
}

std::vector<Accumulator> PassWriter::open_runs(const Source& source, const Step& step, Id value) {
  const Slice& slice = source.slice;
  const bool is_depth_major = slice.operand.is_depth_major;
  const int length = kVectorBytes / ir::bytes(slice.operand.dtype);
  const int in_line = (is_depth_major ? step.pass.depth : slice.side) / length;
  const int lines = is_depth_major ? slice.side : step.pass.depth;
  const kernel::Effect use{.kind = kernel::Effect::Kind::Reduce, .value = value};
  ask_for_runs(e_, {&use, 1}, is_depth_major ? step.depth.var : source.side.back().var, length);

  const Expr run = e_.variable(lines * in_line);
  e_.line("#pragma unroll {}", slice.operand.matrix ? 2 : 1);
  e_.open("for (int {} = threadIdx.x; {} < {}; {} += {})", e_.text(run), e_.text(run),
          lines * in_line, e_.text(run), 32 * warps_);
  const Expr line = e_.define(run / in_line, lines), within = e_.define(run % in_line, in_line);
  const Expr along = e_.define((is_depth_major ? step.start : source.first) / length + within);
  const Expr across = e_.define((is_depth_major ? source.first : step.start) + line);
  std::vector<Accumulator> points;
  for (int lane = 0; lane < length; ++lane) {
    Position position = tile_.batch;
    place(e_, position, is_depth_major ? kernel::Side{step.depth} : source.side, along, length,
          lane);
    place(e_, position, is_depth_major ? source.side : kernel::Side{step.depth}, across);
    const Expr in_run = within * length + lane;
    points.push_back({e_.at(std::move(position)), is_depth_major ? line : in_run,
                      is_depth_major ? in_run : line});
  }
  return points;
}

void PassWriter::compute_runs(const Source& source, const Step& step) {
  std::vector<Access> stores;
  for (Accumulator& each : open_runs(source, step, source.slice.operand.value))
    stores.push_back(put(source, step, each.point, each.row, each.column));
  e_.store(std::move(stores));
  e_.close();
}

void PassWriter::compute_nested(const Source& source, const Step& step) {
  e_.open("");
  PassWriter(e_, source.slice.nested, source.side, {step.depth},
             {tile_.batch, source.first, step.start}, warps_)
      .for_each_part([&](std::vector<Accumulator>& sums) {
        std::vector<Access> stores;
        for (Accumulator& sum : sums)
          stores.push_back(put(source, step, sum.point, sum.row, sum.column));
        e_.store(std::move(stores));
      });
  e_.close();
}

void PassWriter::for_each_part(const std::function<void(std::vector<Accumulator>&)>& finish) {
  const int width = 16, across = part_.columns / width;
  const int parts = part_.rows / 16 * across;
  const Expr part = e_.variable(parts);
  e_.line("#pragma unroll");
  e_.open("for (int {} = 0; {} < {}; ++{})", e_.text(part), e_.text(part), parts, e_.text(part));
  const Expr row = part_row_ + e_.define(part / across, part_.rows / 16) * 16;
  const Expr column = part_column_ + e_.define(part % across, across) * width;
  std::vector<Accumulator> sums = accumulators(
      e_, rows_, columns_, {tile_.batch, tile_.row + row, tile_.column + column}, width);
  for (int i = 0; i < sums.size(); ++i) {
    sums[i].row = sums[i].row + row;
    sums[i].column = sums[i].column + column;
    for (const auto& [id, _] : folds_) sums[i].point.rewrite.replace(id, fold(id, sums[i].row));
    for (const auto& [id, array] : sums_) {
      const std::string sum = format("{}[{}]", array, e_.text(part * (width / 2) + i));
      sums[i].point.rewrite.replace(id, e_.given(sum, e_.kernel.body[id].dtype));
    }
  }
  finish(sums);
  e_.close();
}

}  // namespace fusile::cuda
