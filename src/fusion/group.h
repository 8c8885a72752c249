// Tasks that share a kernel, and the rules for joining them.
#pragma once

#include "fusion/limits.h"
#include "fusion/task.h"

namespace fusile::fusion {

struct Group {
  std::vector<Task> tasks;       // in the order they are computed; none for a library call
  Loops outer;                   // shared by every task
  bool across = false;           // see kernel::Kernel
  std::vector<Task> cross_sums;  // of the first task's contraction; see fusion/cross_sums.h
  Value call = -1;
  std::string boundary;  // why its first task is not in an earlier group

  const Task* find(Value node) const;
  Loops inner(const Task& task) const;
};

/// Why two things cannot, or should not, share a kernel.
using Refusal = std::optional<std::string>;

class Joiner {
 public:
  Joiner(const ir::Graph& graph, Tasks& tasks, const Limits& limits, sym::Oracle& oracle)
      : graph_(graph), tasks_(tasks), limits_(limits), oracle_(oracle) {}

  Group start(Task task) const;
  /// Adds the Copy of a Fold to the group of its contraction. This always succeeds.
  void join_fold(Group& group, Task task) const;
  /// Adds the task to the group, or leaves the group as it was and says why.
  Refusal join(Group& group, Task task);

 private:
  // Legality. These make the task's loops the group's, and may split and shrink the group.
  Refusal check_kinds(const Group& group, const Task& task) const;
  Refusal link(Group& group, Task& task);
  bool refine(Group& group, Task& task);
  Refusal set_beside(Group& group, Task& task);
  Refusal check_outer(const Group& before, const Group& group, const Task& task) const;
  Refusal check_tiles(const Group& group);
  // Profit.
  Refusal check_direction(Group& group) const;
  Refusal check_parallelism(const Group& group);

  /// A loop of a task in the group, and the index along that loop at which another task reads.
  struct Use {
    const Task* source;
    Loop loop;
    Expr at;
  };
  std::vector<Use> uses(const Group& group, const Task& task) const;
  const ir::Node& node(const Task& task) const { return graph_[task.node]; }
  bool reduces(const Group& group) const;
  /// The loops that would be the outer axes if the task had a kernel to itself.
  Loops rows(const Task& task) const;

  const ir::Graph& graph_;
  Tasks& tasks_;
  const Limits& limits_;
  sym::Oracle& oracle_;
};

}  // namespace fusile::fusion
