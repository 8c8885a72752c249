// A task is the loop nest that computes one stored value, with everything cheap inlined into it.
#pragma once

#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

using ir::Value;
using sym::Expr;

struct Loop {
  sym::Symbol var;
  Expr extent;

  bool operator==(const Loop& other) const { return var == other.var; }
};
using Loops = std::vector<Loop>;

Expr count(const Loops& loops);
bool contains(const Loops& loops, sym::Symbol var);

/// Splits `loop` into an outer loop `high` and an inner loop `low`.
struct Split {
  Loop loop, high, low;
  void apply(Loops& loops) const;
};

/// An element of a value that is in memory, or in another task.
struct Read {
  Value value;
  std::vector<Expr> index;
  bool is_multiplied = false;  // it is a Fold, or inside an operand of one or of a contraction

  bool operator==(const Read&) const = default;
};

struct Task {
  Value node;
  /// The loops over each axis of what the task visits: the operand of a Reduce, the updates of a
  /// Scatter, and otherwise its own value. An axis has several once it is split; none if its extent
  /// is 1.
  std::vector<Loops> axes;
  /// All of those loops, slowest in memory first.
  Loops order;
  /// Whether its main read and its write have different fastest loops.
  bool transposes = false;
  bool contracts = false;  // whether a contraction is inlined into it

  std::vector<Expr> index() const;
  /// The value of the loop at `position` of axis `dim`, given the index along that axis.
  Expr digit(int dim, size_t position, const Expr& index) const;
  void apply(const Split& split);
  void rename(const std::map<sym::Symbol, sym::Symbol>& names);
};

/// A task is a Copy, Reduce, Scan or Scatter with operands. A stored node can be read from memory:
/// it is a task, an input, a weight, a library call's result or unwritten memory.
bool is_task(const ir::Node& node);
bool is_stored(const ir::Node& node);
/// A Reduce that gives a result for each chunk of `index[0]` reduced points, along a new axis 0.
bool is_partial(const ir::Node& node);

/// Makes tasks and follows their reads. Every stored node of the graph has its `strides`.
class Tasks {
 public:
  Tasks(const ir::Graph& graph, sym::Oracle& oracle) : graph_(graph), oracle_(oracle) {}

  /// Axes are split until reshapes leave no division, where that is possible. The order follows
  /// the node's strides if it is a Copy that has them, and otherwise its main read.
  Task make(Value node);
  std::vector<Read> reads(const Task& task) const;
  /// The elements of the Contract nodes that are inlined into it, other than nested ones.
  std::vector<Read> contractions(const Task& task) const;
  /// The split that takes a division or modulo out of `index`, if there is one.
  std::optional<Split> split_for(const Expr& index, const Loops& loops);
  std::optional<Split> split(const Loop& loop, const Expr& low_extent);

  sym::Facts facts(const Task& task) const;
  /// The loops that a Reduce reduces, or a Scan runs along, in the task's order; and the others.
  Loops reduced(const Task& task) const;
  Loops kept(const Task& task) const;
  /// Dense strides for the task's value, in the task's loop order.
  std::vector<Expr> natural_strides(const Task& task) const;

 private:
  /// Both its reads and its contractions.
  std::vector<Read> elements_used(const Task& task) const;
  void follow(const Read& element, const sym::Facts& facts, std::vector<Read>& found) const;
  Loops ordered_by(const Expr& offset, Loops loops) const;
  Loop fresh(const Expr& extent);

  const ir::Graph& graph_;
  sym::Oracle& oracle_;
  int next_loop_ = 2 * ir::kMaxRank;  // clear of the `axis` symbols in nodes
};

/// Estimates the magnitude of `e` in this call, for ranking strides and element counts. Sizes of 0
/// and 1 count as 2, since they would cause ties. The result affects only speed.
double estimate(const Expr& e, const sym::Oracle& oracle);

}  // namespace fusile::fusion
