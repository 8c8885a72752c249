// Software prefetching: a team that takes a run of rows starts loading the next row before it works
// on the current one, so that loads are in flight while it waits at shuffles and barriers.
#pragma once

#include "cuda/rows.h"

namespace fusile::cuda {

class NextRow {
 public:
  /// The points of a row that the thread takes in a stage.
  using Points = std::function<std::vector<Point>(size_t stage)>;

  NextRow(Emitter& emitter, const RowLayout& layout) : e_(emitter), layout_(layout) {}

  /// Before the loop: loads the first row into a register for each point of each prefetched load.
  void declare(const Points& first);
  /// At the top of the loop: starts the loads of the next row.
  void load(const Points& next);
  /// Makes point number `index` of a stage read those registers instead of memory.
  void use(size_t stage, size_t index, Point& point);
  /// At the bottom of the loop: makes the next row the current one.
  void advance();

 private:
  struct Register {
    std::string name;
    Id load;
    size_t stage;                 // the first that needs it
    std::optional<size_t> point;  // nothing if it is the same all along the row
    Id next = 0;
  };

  Emitter& e_;
  const RowLayout& layout_;
  std::vector<Register> registers_;
};

}  // namespace fusile::cuda
