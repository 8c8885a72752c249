// An operand of a contraction as one expression over its own axes, with no views between its ops.
// Equal subexpressions then become one node, however the program reshaped them on the way.
#pragma once

#include <map>
#include <set>

#include "fusion/task.h"
#include "ir/rewriter.h"

namespace fusile::fusion {

class FlatOperand {
 public:
  /// Flattens operand `which` of a contraction in `source` that has one depth axis. New nodes are
  /// added to `to`.
  FlatOperand(const ir::Graph& source, const ir::Node& contract, int which, ir::Rewriter& to,
              const sym::Oracle& oracle);

  /// Adds the reductions of `scores` along the depth that the operand itself does not need, such as
  /// a sum that divides the contraction's result. Any that come later in `source` are moved to `to`
  /// now.
  void add_other_reductions(const ir::Users& users);

  /// The flattened operand. Empty unless it takes exponentials and maxima of another contraction's
  /// result.
  std::optional<Value> value;

  /// A reduction along the depth. `value` refers to it through a view of the original node.
  struct Reduction {
    Value source;
    Value terms;
    bool keeps_order;  // whether it has one element per row of the operand, in the same order
  };
  std::map<Value, Reduction> reductions;  // by that view

  /// The nodes of `source` that depend on the nested contraction. `scores` vary along the depth,
  /// and `summaries` come after a reduction.
  std::set<Value> scores, summaries;

 private:
  bool follows_contraction(Value value);
  void add_reductions_of(Value value, const std::vector<Expr>& index, const ir::Users& users);
  Value moved(Value value);
  Value at(Value value, const std::vector<Expr>& index);
  // These return nothing for a value that is not flattened, and is read through a view instead.
  std::optional<Value> look_through(Value value, const std::vector<Expr>& index);
  std::optional<Value> reduction(Value value, const std::vector<Expr>& index);
  std::optional<Value> nested(Value value, const std::vector<Expr>& index);

  const ir::Graph& source_;
  ir::Rewriter& to_;
  const ir::Shape shape_, other_shape_;
  const int depth_;
  const sym::Facts facts_;
  std::map<Value, bool> follows_;
  std::multimap<Value, std::pair<std::vector<Expr>, Value>> known_;
  std::set<Value> inner_;  // nodes of `to` that depend on the nested contraction
};

}  // namespace fusile::fusion
