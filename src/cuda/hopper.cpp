#include <numeric>

#include "cuda/schedules.h"
#include "cuda/tile_grid.h"

namespace fusile::cuda {
namespace {

using ir::DType;
using kernel::Effect;

// The part of a tile that a warp's epilogue handles at one time, and each lane's accumulators in
// it.
constexpr int kPartRows = 16, kPartColumns = 64, kSumsInPart = 32;
constexpr int kSwizzleBytes = 128;

std::string ptx_type(DType dtype) {
  if (promotes_accumulators(dtype)) return type_name(dtype).substr(2);  // f8e4m3 is e4m3
  return dtype == DType::I8 ? "s8" : type_name(dtype);
}

class HopperWriter {
 public:
  HopperWriter(Emitter& e, const HopperSchedule& schedule)
      : e_(e),
        tiles_(schedule.tiles),
        first_(tiles_.contractions[0]),
        tiling_(schedule.tiling),
        columns_(tiling_.columns / static_cast<int>(tiles_.contractions.size())),
        grid_(tiles_, tiling_.rows * tiling_.multicast, columns_) {
    // An operand that is not contiguous along the depth is fetched in square boxes. Blocks that
    // multicast each fetch an equal part of every box of B.
    for (const MappedMatrix& operand : schedule.operands) {
      const bool is_a = matrices_.empty();
      const int extent = is_a ? tiling_.rows : columns_;
      add_matrix(operand, (operand.is_depth_major ? extent : stage_depth()) /
                              (is_a ? 1 : tiling_.multicast));
    }
    for (const Effect& store : e.kernel.stages[0].effects) {
      const std::optional<MappedMatrix> result = map_result(e, tiles_, store);
      result ? copied_.push_back({store, add_matrix(*result, kPartRows)})
             : direct_.push_back(store);
    }
    ask_for_runs(e, e.kernel.stages[0].effects, tiles_.columns.back().var, 2);
  }

  Code write() && {
    e_.line("hopper::Block<Tiling> block(b{});", e_.share(DType::U8, tiling_.shared_bytes()));
    e_.line("const i32 steps = {};",
            e_.text(ceil_div(first_.terms, stage_depth() * tiling_.splits)));
    write_producer();
    write_consumer();

    std::vector<TensorMap> maps;
    maps.reserve(matrices_.size());
    for (const MappedMatrix& matrix : matrices_) maps.push_back(matrix.map);
    // Blocks that split the depth add their accumulators in the pipeline's buffers, so they take
    // only one tile.
    const Expr clusters =
        tiling_.splits > 1 ? grid_.count() : min(grid_.count(), tiling_.blocks / tiling_.multicast);
    Code code = e_.finish("matmul", clusters * tiling_.cluster(), tiling_.threads(),
                          tiling_.threads(), std::move(maps), tiling_.cluster());
    code.source.insert(0, tiling_source());
    code.specific = true;
    return code;
  }

 private:
  /// A store that goes through shared memory and the tensor memory accelerator (TMA).
  struct Copied {
    Effect store;
    size_t matrix;
  };

  size_t add_matrix(MappedMatrix matrix, uint32_t box_rows) {
    matrix.map.box = {static_cast<uint32_t>(kSwizzleBytes / ir::bytes(matrix.map.dtype)), box_rows,
                      1};
    matrices_.push_back(std::move(matrix));
    return matrices_.size() - 1;
  }

  int stage_depth() const { return HopperTiling::kRowBytes / ir::bytes(first_.a.dtype); }

  std::string matrix_at(size_t matrix, const Tile& tile) {
    const Expr start = e_.at(tile.batch).rewrite(matrices_[matrix].start);
    return format("{&map{}, i32({})}", matrix, e_.text(start));
  }

  /// A tile of the grid covers a whole cluster. This returns the block's part of it.
  Tile open_tile_loop() {
    const Expr number = e_.variable(grid_.count());
    const std::string name = e_.text(number);
    e_.open("for (I {} = block.first_tile(); {} < {}; {} += block.tile_step())", name, name,
            e_.text(grid_.count()), name);
    Tile tile = grid_.locate(e_, number);
    if (tiling_.multicast > 1)
      tile.row = tile.row + e_.define("block.rank()", tiling_.multicast) * tiling_.rows;
    return tile;
  }

  void write_producer() {
    e_.open("if (!block.is_consumer())");
    e_.line("if (!block.start_producer()) return;");
    const Tile tile = open_tile_loop();
    std::vector<std::string> right;
    while (right.size() < tiles_.contractions.size())
      right.push_back(matrix_at(right.size() + 1, tile));
    e_.line("const hopper::Matrix right[] = {{}};", join(right, ", "));
    e_.line("block.produce({}, right, {}, {}, steps);", matrix_at(0, tile), e_.text(tile.row),
            e_.text(tile.column));
    e_.close();
    e_.line("return block.finish_producer();");
    e_.close();
  }

  void write_consumer() {
    const Expr warp = e_.define("block.start_consumer()", tiling_.rows / kPartRows);
    const Tile tile = open_tile_loop();
    // The first wgmma ignores these zeros, but without them NVRTC 12 serialises every wgmma.
    e_.line("{} sums[{}] = {};", type_name(first_.dtype), tiling_.columns / 2, "{}");
    e_.line("block.consume(sums, steps);");
    if (tiling_.splits > 1) e_.line("if (!block.add_splits(sums)) break;");

    const int parts = columns_ / kPartColumns;
    const Expr part = e_.variable(parts);
    e_.line("#pragma unroll");
    e_.open("for (int {} = 0; {} < {}; ++{})", e_.text(part), e_.text(part), parts, e_.text(part));
    write_part({tile.batch, tile.row + warp * kPartRows, tile.column + part * kPartColumns},
               part * kSumsInPart);
    e_.close();
    e_.close();
    e_.line("block.finish_consumer();");
  }

  /// The epilogue runs on the accumulators in wgmma's own register layout.
  void write_part(const Tile& part, const Expr& first_sum) {
    e_.line("if ({} >= {} || {} >= {}) break;", e_.text(part.row), e_.text(count(tiles_.rows)),
            e_.text(part.column), e_.text(count(tiles_.columns)));

    std::vector<Access> stores;
    std::vector<Id> values;  // for each accumulator, the value of each copied store
    std::vector<Accumulator> held =
        accumulators(e_, tiles_.rows, tiles_.columns, part, kPartColumns);
    for (int i = 0; i < kSumsInPart; ++i) {
      Point& point = held[i].point;
      Expr sum = first_sum + i;
      for (const kernel::Contraction& c : tiles_.contractions) {
        point.rewrite.replace(c.sum, e_.given(format("sums[{}]", e_.text(sum)), c.dtype));
        sum = sum + columns_ / 2;
      }
      for (const Effect& store : direct_) stores.push_back(e_.access(point, store));
      for (const Copied& copied : copied_)
        values.push_back(point.rewrite(unnarrowed(copied.store)));
    }
    e_.store(std::move(stores), values);

    for (size_t c = 0; c < copied_.size(); ++c) {
      const std::string type = type_name(e_.kernel.buffers[copied_[c].store.slot].dtype);
      const auto value = [&](int i) { return e_.name(values[i * copied_.size() + c]); };
      const std::string pairs = e_.fresh("pairs");
      e_.line("Vec<{}, 2> {}[hopper::kPairs];", type, pairs);
      for (int i = 0; i < kSumsInPart; i += 2) {
        e_.line("{}[{}] = pack<{}>({}, {});", pairs, i / 2, type, value(i), value(i + 1));
      }
      e_.line("block.store({}, {}, {}, {});", matrix_at(copied_[c].matrix, part), e_.text(part.row),
              e_.text(part.column), pairs);
    }
  }

  /// The stored value before its last cast, if `pack` can do that for two at a time.
  Id unnarrowed(const Effect& store) const {
    const kernel::Instr& value = e_.kernel.body[store.value];
    const bool narrows = ir::is_narrow_float(value.dtype) &&
                         value.kind == kernel::Instr::Kind::Apply && value.op == ir::Op::Cast &&
                         e_.kernel.body[value.args[0]].dtype == DType::F32;
    return narrows ? value.args[0] : store.value;
  }

  /// Inline assembly has to list every register, so the instruction is written for each width.
  std::string tiling_source() const {
    const int count = tiling_.columns / 2;
    const bool a_deep = matrices_[0].is_depth_major, b_deep = matrices_[1].is_depth_major;
    std::vector<int> sums(count);
    std::iota(sums.begin(), sums.end(), 0);
    const bool is_float = ir::is_float(first_.dtype);
    const bool promotes = promotes_accumulators(first_.a.dtype);
    const std::string signs = is_float ? ", 1, 1" : "";
    const std::string transposes =
        ir::bytes(first_.a.dtype) == 2 ? format(", {}, {}", !a_deep, !b_deep) : "";

    Writer out;
    out.open("struct Tiling");
    out.line("static constexpr int kRows = {}, kColumns = {}, kDepth = {}, kStages = {};",
             tiling_.rows, tiling_.columns, stage_depth(), tiling_.stages);
    out.line("static constexpr bool kElects = {}, kADeep = {}, kBDeep = {};", tiling_.elect, a_deep,
             b_deep);
    out.line("static constexpr int kMulticast = {}, kSplits = {};", tiling_.multicast,
             tiling_.splits);
    out.line("static constexpr bool kPingPong = {}, kPromotes = {};", tiling_.turns, promotes);
    out.open("static FS_INLINE void multiply(fs::{} (&d)[{}], fs::u64 a, fs::u64 b, int adds)",
             type_name(first_.dtype), count);
    out.line(R"(asm volatile("{ .reg .pred p; setp.ne.b32 p, %{}, 0;")", count + 2);
    out.line(R"(    " wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{}")", tiling_.columns,
             stage_depth() / 4, is_float ? "f32" : "s32", ptx_type(first_.a.dtype),
             ptx_type(first_.b.dtype));
    out.line(R"(    " {%{}},")", join(sums, ", %"));
    out.line(R"(    " %{}, %{}, p{}; }")", count, count + 1, signs + transposes);
    out.line("    : {}", join(sums, ", ", [&](int i) {
               return format(R"("+{}"(d[{}]))", is_float ? "f" : "r", i);
             }));
    out.line(R"(    : "l"(a), "l"(b), "r"(adds));)");
    out.close();
    out.close(";");
    return out.text();
  }

  Emitter& e_;
  const kernel::Tiles& tiles_;
  const kernel::Contraction& first_;
  HopperTiling tiling_;
  int columns_;  // of a tile of the result
  TileGrid grid_;
  std::vector<MappedMatrix> matrices_;  // the operands and the results, as the kernel's parameters
  std::vector<Copied> copied_;
  std::vector<Effect> direct_;  // stores that each thread makes for itself
};

}  // namespace

Code write(Emitter& e, const HopperSchedule& schedule) { return HopperWriter(e, schedule).write(); }

}  // namespace fusile::cuda
