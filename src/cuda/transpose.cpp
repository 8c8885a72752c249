// A block fills a tile for each transposed value with its threads along the source's fast axis,
// waits once, and drains the tiles with its threads along the last axis.
//
// A tile's rows run along the last axis and are 32 words of the narrowest type long. In filling, a
// thread takes a word's worth of neighbours along that axis, so that it writes whole words. The
// threads of a warp write down a column, so the rows are XOR-swizzled, and neither direction has
// bank conflicts.
#include <algorithm>

#include "cuda/schedules.h"
#include "cuda/tiling.h"
#include "cuda/tuning.h"
#include "sym/simplify.h"

namespace fusile::cuda {
namespace {

constexpr int kThreads = 256, kRows = 64;
constexpr int kWordBytes = 4, kBanks = 32, kLineBytes = kWordBytes * kBanks;

class Transposer {
 public:
  Transposer(Emitter& emitter, const kernel::Transposes& transposes)
      : e_(emitter),
        values_(transposes.values),
        down_(e_.kernel.outer[transposes.axis]),
        along_(e_.kernel.outer.back()) {
    for (const Id id : values_) packed_ = std::max(packed_, kWordBytes / bytes(id));
    columns_ = kBanks * packed_;
  }

  bool fits() const {
    int sum = 0;
    for (const Id id : values_) sum += kRows * columns_ * bytes(id);
    return sum <= tuning().most_tile_bytes;
  }

  Code run() {
    Tiling tiles{e_.kernel.outer};
    for (const kernel::Axis& axis : tiles.axes) {
      const int step = axis.var == down_.var ? kRows : axis.var == along_.var ? columns_ : 1;
      tiles.lanes.push_back(1);
      tiles.counts.push_back(ceil_div(axis.extent, step));
    }
    corner_ = tiles.locate(e_, e_.define_or_return(e_.block(), tiles.units()), {})[0];
    thread_ = e_.define("threadIdx.x", kThreads);
    for (const Id id : values_)
      slots_.push_back(e_.share(e_.kernel.body[id].dtype, kRows * columns_));
    const int width =
        tile(e_, {along_}, e_.kernel.stages[0].effects, {.most_lanes = columns_ / 8}).points();
    fill(width);
    e_.line("__syncthreads();");
    drain(width);
    return e_.finish("transpose", tiles.units(), kThreads, kThreads);
  }

 private:
  int bytes(Id id) const { return ir::bytes(e_.kernel.body[id].dtype); }

  Point at(const Expr& row, const Expr& column) {
    Position position = corner_;
    position[down_.var] = corner_[down_.var] * kRows + row;
    position[along_.var] = corner_[along_.var] * columns_ + column;
    return e_.at(std::move(position));
  }

  /// Where an element lies in the tile of `value`.
  Expr offset(Id value, const Expr& row, const Expr& column) {
    const int word = std::min(packed_ * bytes(value), kVectorBytes);
    const int piece = std::max(kLineBytes / writers_, word) / bytes(value);
    const auto text = [&](const Expr& index) { return e_.text(e_.define(index)); };
    const std::string place = text(column / piece), key = text(row / run_ % writers_);
    const Expr swizzled = e_.define(format("{} ^ {}", place, key), columns_ / piece);
    return row * columns_ + swizzled * piece + sym::simplify(column % piece, e_.facts());
  }

  /// Fills whole vectors of `width` columns, as the drain reads them, even past the last column.
  void fill(int width) {
    const int whole = e_.facts().proves(sym::equal(along_.extent % width, 0)) ? 1 : width;
    std::vector<kernel::Effect> wanted;
    for (const Id id : values_)
      wanted.push_back({.kind = kernel::Effect::Kind::Reduce, .value = id});
    const Tiling tiling = tile(e_, {down_}, wanted, {.most_lanes = 8});
    run_ = tiling.points();
    writers_ = std::max(8, kBanks / run_);
    const Expr writer = e_.define(thread_ % writers_, writers_);
    const Expr word = e_.define(thread_ / writers_, kThreads / writers_);

    std::vector<Access> stores;
    for (int first_row = 0; first_row < kRows; first_row += writers_ * run_) {
      for (int first_word = 0; first_word < kBanks; first_word += kThreads / writers_) {
        for (int i = 0; i < run_ * packed_; ++i) {
          const Expr row = writer * run_ + (first_row + i % run_);
          const Expr column = (word + first_word) * packed_ + i / run_;
          Point point = at(row, column);
          for (size_t v = 0; v < values_.size(); ++v) {
            stores.push_back({slots_[v],
                              offset(values_[v], row, column),
                              e_.inside(at(row, column / whole * whole)),
                              {point.rewrite(values_[v])}});
          }
        }
      }
    }
    // Each store is of a whole word, whether or not all of it lies inside the tensor.
    e_.open_if(when_any(stores));
    for (Access& store : stores) store.when.clear();
    e_.store(std::move(stores));
    e_.close();
  }

  void drain(int width) {
    const std::vector<kernel::Effect>& effects = e_.kernel.stages[0].effects;
    const int readers = columns_ / width;
    const Expr reader = e_.define(thread_ % readers, readers);
    const Expr own_row = e_.define(thread_ / readers, kThreads / readers);

    std::vector<Access> stores;
    for (int first_row = 0; first_row < kRows; first_row += kThreads / readers) {
      for (int lane = 0; lane < width; ++lane) {
        const Expr row = own_row + first_row, column = reader * width + lane;
        Point point = at(row, column);
        for (size_t v = 0; v < values_.size(); ++v) {
          point.rewrite.replace(values_[v], e_.load(slots_[v], offset(values_[v], row, column),
                                                    e_.inside(at(row, reader * width))));
        }
        for (const kernel::Effect& effect : effects) stores.push_back(e_.access(point, effect));
      }
    }
    e_.open_if(when_any(stores));
    e_.store(std::move(stores));
    e_.close();
  }

  Emitter& e_;
  const std::vector<Id>& values_;
  const kernel::Axis down_, along_;
  std::vector<int> slots_;  // of the values' tiles
  int packed_ = 1;          // elements of the narrowest type in a word
  int columns_ = 0;
  int writers_ = 0, run_ = 0;  // `writers_` threads fill a column, each with `run_` rows
  Position corner_;            // in tiles
  Expr thread_;
};

}  // namespace

bool tiles_fit(Emitter& emitter, const kernel::Transposes& transposes) {
  return Transposer(emitter, transposes).fits();
}

Code write(Emitter& emitter, const kernel::Transposes& schedule) {
  return Transposer(emitter, schedule).run();
}

}  // namespace fusile::cuda
