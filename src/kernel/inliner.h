// Turns an element of a tensor value into scalar instructions, down to loads.
#pragma once

#include <set>

#include "fusion/fuse.h"
#include "kernel/builder.h"

namespace fusile::kernel {

class Inliner {
 public:
  using Index = std::vector<Expr>;

  /// `facts` has the ranges of the kernel's loops.
  Inliner(const fusion::Fused& fused, const fusion::Group& group, Kernel& kernel,
          sym::Facts& facts);

  Id element(ir::Value value, const Index& index) { return element(value, index, {{}, facts_}); }
  /// The same for a value that is multiplied along the first depth.
  Id operand(ir::Value value, const Index& index);
  /// The position that a Scatter writes its update `index` to.
  Index destination(ir::Value scatter, const Index& index);
  /// The kernel's buffer slot for a stored value.
  int buffer(ir::Value value);
  Builder& builder() { return builder_; }
  /// The nodes met so far.
  const std::set<ir::Value>& visited() const { return visited_; }

 private:
  /// Inside a piece of a concat: the conditions that select it, and the facts with them assumed.
  struct Branch {
    std::vector<sym::Cond> when;
    const sym::Facts& facts;
  };
  struct Known {
    Index index;
    std::vector<sym::Cond> when;
    Id id;
  };

  Id element(ir::Value value, const Index& index, const Branch& branch);
  Id compute(ir::Value value, const Index& index, const Branch& branch);
  Id stored(ir::Value value, const Index& index, const Branch& branch);
  Id map(const ir::Node& node, const Index& index, const Branch& branch);
  Id concat(const ir::Node& node, const Index& index, const Branch& branch);
  Id contract(const ir::Node& node, const Index& index);
  Id fold(const ir::Node& node, const Index& index);
  /// The index along a node's `dims` at the current point of `depth`, and the node's number of
  /// terms.
  std::pair<Index, Expr> along_depth(const ir::Node& node, const Index& index, const Axis& depth);
  int depth_for(const ir::Node& contract);
  Index source_index(const ir::Node& node, size_t first_tensor, const Index& index,
                     const Branch& branch);

  const fusion::Fused& fused_;
  const ir::Graph& graph_;
  const fusion::Group& group_;
  Kernel& kernel_;
  sym::Facts& facts_;
  Builder builder_;
  std::multimap<ir::Value, Known> known_;
  std::set<ir::Value> visited_;
  std::optional<sym::Symbol> enclosing_depth_;  // inside an operand of a contraction
  std::set<int> nested_depths_;
};

}  // namespace fusile::kernel
