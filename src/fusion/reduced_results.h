// Finds the results of contractions that are used for nothing but reductions.
#pragma once

#include <map>
#include <set>

#include "fusion/limits.h"
#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

/// A reduction or gather that consumes such a result. See fusion/long_rows.h.
struct Sink {
  enum class Kind : uint8_t {
    Plain,        // a reduction of `x`
    Exponential,  // the sum of exp(x - r)
    Squares,      // the sum of (x - r)^2
    Differences,  // the sum of `payload`, which is x minus one or more such r
    Position,     // the least `payload` where `test` finds x equal to r, the `extreme` of x
    Gather,       // one element of each row of `x`
  };
  Kind kind = Kind::Plain;
  ir::Value x = -1, r = -1;
  ir::Value test = -1, payload = -1;
  ir::Op extreme = ir::Op::Max;
};

struct ReducedResult {
  ir::Value value;           // a contraction, with the elementwise ops and views that follow it
  std::set<ir::Value> maps;  // the elementwise ops between that and its sinks
  std::map<ir::Value, Sink> sinks;
  std::vector<int> dims;  // the axes that every sink reduces
  int cut;                // the fastest of those
  /// Whether a row is one piece, so that only its gathers have to change.
  bool is_whole = false;
};

/// Omits results that cannot be reduced in pieces, and those whose rows a kernel can reduce whole.
std::vector<ReducedResult> find_reduced_results(const ir::Graph& graph, const Limits& limits,
                                                sym::Oracle& oracle);

}  // namespace fusile::fusion
