#include "fusion/group.h"

#include <algorithm>

#include "fusion/sides.h"
#include "sym/simplify.h"

namespace fusile::fusion {

using ir::Kind;
using sym::Symbol;

namespace {

void apply(const Split& split, Group& group) {
  split.apply(group.outer);
  for (Task& task : group.tasks) task.apply(split);
}

bool same_extents(const Loops& a, const Loops& b) {
  return std::ranges::equal(a, b, {}, &Loop::extent, &Loop::extent);
}

bool same_set(const Loops& a, const Loops& b) { return std::ranges::is_permutation(a, b); }

void rename(Task& task, const Loops& from, const Loops& to) {
  std::map<Symbol, Symbol> names;
  for (size_t i = 0; i < to.size(); ++i) names[from[i].var] = to[i].var;
  task.rename(names);
}

}  // namespace

const Task* Group::find(Value node) const {
  const auto found = std::ranges::find(tasks, node, &Task::node);
  return found != tasks.end() ? &*found : nullptr;
}

Loops Group::inner(const Task& task) const {
  Loops loops = task.order;
  std::erase_if(loops, [&](const Loop& loop) { return contains(outer, loop.var); });
  return loops;
}

Loops Joiner::rows(const Task& task) const {
  return is_partial(node(task)) ? tasks_.reduced(task) : tasks_.kept(task);
}

bool Joiner::reduces(const Group& group) const {
  return std::ranges::any_of(group.tasks,
                             [&](auto& task) { return node(task).kind == Kind::Reduce; });
}

Group Joiner::start(Task task) const {
  Group group{.outer = rows(task)};
  group.across =
      !group.outer.empty() && !group.inner(task).empty() && group.outer.back() == task.order.back();
  group.tasks.push_back(std::move(task));
  return group;
}

void Joiner::join_fold(Group& group, Task task) const {
  const Task& first = group.tasks[0];
  task.order = first.order;
  for (size_t dim = 0; dim < task.axes.size(); ++dim) {
    if (!task.axes[dim].empty()) {
      task.axes[dim] = first.axes[dim];
      continue;
    }
    for (Loops* loops : {&task.order, &group.outer})
      std::erase_if(*loops, [&](const Loop& loop) { return contains(first.axes[dim], loop.var); });
  }
  group.tasks.push_back(std::move(task));
}

Refusal Joiner::join(Group& group, Task task) {
  if (Refusal refusal = check_kinds(group, task)) return refusal;
  Group joined = group;
  const auto is_member = [&](const Read& read) { return group.find(read.value) != nullptr; };
  const bool is_linked = std::ranges::any_of(tasks_.reads(task), is_member);
  if (Refusal refusal = is_linked ? link(joined, task) : set_beside(joined, task)) return refusal;
  if (Refusal refusal = check_outer(group, joined, task)) return refusal;

  const Loops inner = joined.inner(task);
  const Task& first = joined.tasks[0];
  const bool scans = node(first).kind == Kind::Scan;
  if (scans && (!is_linked || inner.size() != 1 || inner != joined.inner(first)))
    return "it does not follow the scan element by element";
  // The cast of a wide running sum is not worth a kernel, however few workers there are for it.
  const ir::Node& value = graph_[node(task).operands[0]];
  const bool only_casts = scans && value.op == ir::Op::Cast && value.operands[0] == first.node;

  // Inner loops over the same extents get the same names, and so share their values.
  const auto is_alike = [&](const Task& t) { return same_extents(joined.inner(t), inner); };
  const auto is_shared = [&](const Task& t) {
    return std::ranges::any_of(inner,
                               [&](const Loop& loop) { return contains(t.order, loop.var); });
  };
  const auto alike = std::ranges::find_if(joined.tasks, is_alike);
  if (alike != joined.tasks.end() && std::ranges::none_of(joined.tasks, is_shared)) {
    rename(task, inner, joined.inner(*alike));
  }
  joined.tasks.push_back(std::move(task));
  if (joined.tasks[0].contracts) {
    if (Refusal refusal = check_tiles(joined)) return refusal;
  } else {
    if (Refusal refusal = check_direction(joined)) return refusal;
    if (Refusal refusal = only_casts ? Refusal() : check_parallelism(joined)) return refusal;
  }
  group = std::move(joined);
  return std::nullopt;
}

Refusal Joiner::check_kinds(const Group& group, const Task& task) const {
  if (group.call >= 0) return "it follows a library call";
  if (!group.cross_sums.empty() && !task.contracts) return "it combines partial results";
  const Kind own = node(task).kind, first = node(group.tasks[0]).kind;
  if (task.contracts) return "a matrix product starts a kernel";
  if (own == Kind::Scan) return "a scan starts a kernel";
  if (first == Kind::Scan && own != Kind::Copy) return "only elementwise ops follow a scan";
  if (own == Kind::Scatter || first == Kind::Scatter) return "a scatter has a kernel to itself";
  for (const Read& read : tasks_.reads(task)) {
    if (group.find(read.value) == nullptr) continue;
    if (is_partial(graph_[read.value])) return "it combines partial results";
    if (!graph_[read.value].boundary) continue;
    const ir::Node& source = graph_[graph_[read.value].operands[0]];
    const bool is_split =
        (source.kind == Kind::Contract || source.kind == Kind::Fold) && !source.index.empty();
    return is_split ? "it combines partial results" : "a boundary was asked for";
  }
  return std::nullopt;
}

std::vector<Joiner::Use> Joiner::uses(const Group& group, const Task& task) const {
  std::vector<Use> found;
  const sym::Facts facts = tasks_.facts(task);
  for (const Read& read : tasks_.reads(task)) {
    const Task* source = group.find(read.value);
    if (source == nullptr) continue;
    const Expr* index = read.index.data();
    for (int dim = 0; dim < source->axes.size(); ++dim) {
      if (node(*source).kind == Kind::Reduce && std::ranges::count(node(*source).dims, dim) > 0)
        continue;
      for (size_t i = 0; i < source->axes[dim].size(); ++i) {
        found.push_back(
            {source, source->axes[dim][i], sym::simplify(source->digit(dim, i, *index), facts)});
      }
      ++index;
    }
  }
  return found;
}

/// Makes one split towards the common refinement of the two sides, if there is one to make.
bool Joiner::refine(Group& group, Task& task) {
  for (const Use& use : uses(group, task)) {
    if (const std::optional<Split> split = tasks_.split_for(use.at, task.order)) {
      task.apply(*split);
      return true;
    }
    for (const Loop& low : task.order) {
      if (use.at == low.var || sym::stride_of(use.at, low.var) != Expr(1)) continue;
      if (!sym::divide_exactly(use.at - low.var, low.extent)) continue;
      if (const std::optional<Split> split = tasks_.split(use.loop, low.extent)) {
        apply(*split, group);
        return true;
      }
    }
  }
  return false;
}

// The stage rule: a task reads another's value only at the same outer position. Outer loops that
// break this become inner loops, along which the task may read only its current element.
Refusal Joiner::link(Group& group, Task& task) {
  while (refine(group, task)) {
  }
  const std::vector<Use> all = uses(group, task);
  const Loops may_be_outer = rows(task);
  std::map<Symbol, Symbol> names;
  for (const Use& use : all) {
    const std::optional<Symbol> var = use.at.symbol();
    const auto own = var ? std::ranges::find(task.order, *var, &Loop::var) : task.order.end();
    const auto clashes = [&](const auto& name) {
      return (name.first == var) != (name.second == use.loop.var);
    };
    if (own == task.order.end() || own->extent != use.loop.extent ||
        std::ranges::any_of(names, clashes)) {
      return "it reads other positions of a value that the earlier kernel computes";
    }
    names[*var] = use.loop.var;
  }
  std::erase_if(group.outer, [&](const Loop& loop) {
    return std::ranges::none_of(names, [&](const auto& name) {
      return name.second == loop.var && contains(may_be_outer, name.first);
    });
  });
  task.rename(names);
  for (const Use& use : all) {
    const Loops theirs = group.inner(*use.source);
    if (node(*use.source).kind == Kind::Copy && !theirs.empty() &&
        !same_set(theirs, group.inner(task))) {
      return "it would compute a value of the earlier kernel many times over";
    }
  }
  return std::nullopt;
}

// Tasks that do not depend on each other need only agree on the extents of their slowest loops.
Refusal Joiner::set_beside(Group& group, Task& task) {
  if (group.tasks[0].contracts) return "it does not use the matrix product before it";
  const bool is_rigid = reduces(group) || node(task).kind == Kind::Reduce;
  size_t shared = 0;
  for (; shared < std::min(group.outer.size(), rows(task).size()); ++shared) {
    const Loop theirs = group.outer[shared], own = rows(task)[shared];
    if (theirs.extent == own.extent) continue;
    if (!is_rigid) break;
    if (const auto low = sym::divide_exactly(theirs.extent, own.extent)) {
      const std::optional<Split> split = tasks_.split(theirs, *low);
      if (!split) break;
      apply(*split, group);
    } else if (const auto rest = sym::divide_exactly(own.extent, theirs.extent)) {
      const std::optional<Split> split = tasks_.split(own, *rest);
      if (!split) break;
      task.apply(*split);
    } else {
      break;
    }
  }
  if (shared == 0 && !(group.outer.empty() && rows(task).empty())) {
    return "it has no axis in common with the kernel before it";
  }
  group.outer.resize(shared);
  rename(task, rows(task), group.outer);
  return std::nullopt;
}

Refusal Joiner::check_outer(const Group& before, const Group& group, const Task& task) const {
  const bool has_shrunk = count(group.outer) != count(before.outer);
  if (has_shrunk && reduces(group)) return "it needs more than one result of a reduction at a time";
  if (node(task).kind == Kind::Reduce && !same_set(rows(task), group.outer)) {
    return "it reduces other axes than the earlier kernel's inner ones";
  }
  return std::nullopt;
}

// A kernel finishes a contraction's result a tile at a time, or holds whole rows to reduce them.
Refusal Joiner::check_tiles(const Group& group) {
  const Task &first = group.tasks[0], &task = group.tasks.back();
  const Loops held = group.inner(first), inner = group.inner(task);
  const bool is_of_row = inner.empty() && !held.empty();
  if (!is_of_row && (!same_set(inner, held) || task.order.back() != first.order.back()))
    return "it does not follow the rows of the matrix product";
  if (held.empty()) return std::nullopt;

  const Sides sides = sides_of(graph_, tasks_, first, oracle_).value();
  if ((!reduces(group) && !sides.streams) || sides.streams_columns || is_partial(node(task)) ||
      !includes(sides.columns, held) || !contains(held, first.order.back().var)) {
    return "it does not follow the rows of the matrix product";
  }
  constexpr int64_t kShortestRow = 16;  // that fills a tile
  const Expr length = count(held), rows = count(group.outer), weights = length * sides.depth;
  const auto is_at_most = [&](const Expr& a, const Expr& b) {
    return oracle_.prefers(sym::at_most(a, b));
  };
  if (held.size() < sides.columns.size() && !is_at_most(kShortestRow, length))
    return "it reduces runs that are too short for the tiles of the matrix product";
  if (!oracle_.ask(sym::at_most(length * sides.words, limits_.held_row))) {
    // Beside a deep product, storing the result costs less than reading the weights again.
    const bool pays = oracle_.ask(sym::at_most(length * sides.words, limits_.longest_row)) &&
                      is_at_most(sides.depth, limits_.nested_side) &&
                      is_at_most(limits_.many_rows, rows);
    return pays ? Refusal() : "the rows of the matrix product are too long to hold";
  }
  const int64_t caution = sides.has_frozen_operand ? limits_.frozen_caution : 1;
  const bool pays = sides.streams || is_at_most(caution * weights, limits_.small_weights) ||
                    (is_at_most(caution * limits_.enough_held_rows, rows) &&
                     (is_at_most(weights, limits_.cached_weights) ||
                      (limits_.holds_tall_results && is_at_most(sides.depth, rows))));
  if (!pays) return "the matrix product has too few rows to share out whole";
  return std::nullopt;
}

// All tasks of a kernel must agree on which axis is fastest in memory.
Refusal Joiner::check_direction(Group& group) const {
  const bool is_plain = !reduces(group) && node(group.tasks[0]).kind != Kind::Scan;
  const bool has_inner =
      std::ranges::any_of(group.tasks, [&](auto& t) { return !group.inner(t).empty(); });
  std::optional<Symbol> fastest_outer;
  bool runs_along_inner = false;
  for (const Task& task : group.tasks) {
    if (task.order.empty() || (has_inner && group.inner(task).empty())) continue;
    const Symbol fastest = task.order.back().var;
    const bool is_outer = contains(group.outer, fastest);
    const bool outer_comes_first =
        same_set(group.outer, {task.order.begin(), task.order.begin() + group.outer.size()});
    if ((is_outer && fastest_outer.value_or(fastest) != fastest) ||
        (has_inner && task.transposes) || (is_plain && !outer_comes_first) ||
        (is_outer && is_partial(node(task)))) {
      return "its memory runs in another direction than the earlier kernel's";
    }
    if (is_outer) fastest_outer = fastest;
    runs_along_inner = runs_along_inner || !is_outer;
  }
  if (fastest_outer && runs_along_inner)
    return "its memory runs in another direction than the earlier kernel's";
  group.across = has_inner && fastest_outer;
  std::stable_partition(group.outer.begin(), group.outer.end(),
                        [&](const Loop& loop) { return loop.var != fastest_outer; });
  return std::nullopt;
}

Refusal Joiner::check_parallelism(const Group& group) {
  const int64_t longest = group.across ? limits_.short_column : limits_.short_row;
  const int64_t enough = group.across ? limits_.enough_columns : limits_.enough_rows;
  for (const Task& task : group.tasks) {
    if (oracle_.prefers(sym::at_most(count(group.inner(task)), longest))) continue;
    if (oracle_.prefers(sym::at_most(enough, count(group.outer)))) break;
    return "together they would have too few rows to keep the machine busy";
  }
  return std::nullopt;
}

}  // namespace fusile::fusion
