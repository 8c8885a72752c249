// What the users of a value need from it.
#pragma once

#include "fusion/task.h"

namespace fusile::fusion {

struct Demand {
  /// How many times each element would be computed if the value were inlined into all of its users.
  double evaluations = 0;
  int users = 0;
  /// The value that every use of this one reaches through elementwise ops alone (a post-dominator),
  /// or this value itself if there is none.
  Value root = -1;
  /// Like `evaluations`, but uses that meet again in one root count once, as they do in a kernel.
  double separate_evaluations = 0;
  /// A library call reads it, perhaps through a view.
  bool in_memory = false;
  /// For each contraction that has it as an operand, perhaps through a view: how many times the
  /// contraction uses each element.
  std::vector<Expr> reuses;
  /// The same for all the contractions that it reaches through elementwise ops and views. Nothing
  /// if it also reaches anything else.
  std::optional<std::map<Value, Expr>> all_reuses = std::map<Value, Expr>();
  /// The strides that an output, a library call or a view of it prefers.
  std::optional<std::vector<Expr>> strides;
  /// Its positions among the graph's outputs.
  std::vector<int> outputs;
};

std::vector<Demand> find_demands(const ir::Graph& graph, const sym::Oracle& oracle);

/// A value as a strided view of one that is stored.
struct Strided {
  Value base;
  std::vector<Expr> strides;
  Expr offset;
};

/// The offset into a stored value of each element of `value`, which is that value or a plain view
/// of it, over `axis(i)`.
std::pair<Value, Expr> stored_offset(const ir::Graph& graph, Value value,
                                     const sym::Oracle& oracle);
/// Nothing if `value` has to be computed, or has no strides, or negative ones.
std::optional<Strided> as_strided(const ir::Graph& graph, Value value, const sym::Oracle& oracle);

}  // namespace fusile::fusion
