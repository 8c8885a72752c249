#include "fusion/task.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fusion/contractions.h"
#include "ir/layout.h"
#include "ir/specialise.h"
#include "sym/simplify.h"

namespace fusile::fusion {

using ir::Kind;
using sym::Symbol;

namespace {

const ir::Shape& visited_shape(const ir::Graph& graph, const ir::Node& node) {
  if (node.kind == Kind::Reduce) return graph[node.operands[0]].shape;
  return node.kind == Kind::Scatter ? graph[node.operands[1]].shape : node.shape;
}

/// Symbols for positions that node `reader` picks. All differ, so that no two cancel in an index.
std::vector<Expr> unknown_positions(Value reader, size_t count) {
  std::vector<Expr> positions;
  for (int i = 0; i < count; ++i) positions.emplace_back(ir::indirect(reader * ir::kMaxRank + i));
  return positions;
}

}  // namespace

Expr count(const Loops& loops) {
  Expr points = 1;
  for (const Loop& loop : loops) points = points * loop.extent;
  return points;
}

bool contains(const Loops& loops, Symbol var) {
  return std::ranges::count(loops, var, &Loop::var) > 0;
}

void Split::apply(Loops& loops) const {
  const auto at = std::ranges::find(loops, loop);
  if (at == loops.end()) return;
  *at = low;
  loops.insert(at, high);
}

std::vector<Expr> Task::index() const {
  std::vector<Expr> index(axes.size());
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    for (const Loop& loop : axes[dim]) index[dim] = index[dim] * loop.extent + loop.var;
  }
  return index;
}

Expr Task::digit(int dim, size_t position, const Expr& index) const {
  const Loops& loops = axes[dim];
  const Expr high = index / count({loops.begin() + static_cast<int>(position) + 1, loops.end()});
  return position == 0 ? high : high % loops[position].extent;
}

void Task::apply(const Split& split) {
  for (Loops& loops : axes) split.apply(loops);
  split.apply(order);
}

void Task::rename(const std::map<Symbol, Symbol>& names) {
  const auto rename_all = [&](Loops& loops) {
    for (Loop& loop : loops) {
      if (const auto found = names.find(loop.var); found != names.end()) loop.var = found->second;
    }
  };
  for (Loops& loops : axes) rename_all(loops);
  rename_all(order);
}

bool is_task(const ir::Node& node) {
  constexpr Kind kKinds[] = {Kind::Copy, Kind::Reduce, Kind::Scan, Kind::Scatter};
  return std::ranges::count(kKinds, node.kind) > 0 && !node.operands.empty();
}

bool is_stored(const ir::Node& node) {
  return is_task(node) || node.kind == Kind::Copy || node.kind == Kind::Input ||
         node.kind == Kind::Weight || node.kind == Kind::Result;
}

bool is_partial(const ir::Node& node) { return node.kind == Kind::Reduce && !node.index.empty(); }

double estimate(const Expr& e, const sym::Oracle& oracle) {
  const auto value = [&](Symbol s) { return std::max<int64_t>(std::abs(oracle.hint(s)), 2); };
  return std::abs(static_cast<double>(sym::evaluate(e, value)));
}

Loop Tasks::fresh(const Expr& extent) { return {{Symbol::Kind::Loop, next_loop_++}, extent}; }

Task Tasks::make(Value value) {
  const ir::Node& node = graph_[value];
  Task task{value};
  for (const Expr& extent : visited_shape(graph_, node)) {
    Loops& loops = task.axes.emplace_back();
    if (extent == 1) continue;
    loops.push_back(fresh(extent));
    task.order.push_back(loops[0]);
  }

  std::vector<Read> found;
  for (bool refined = true; refined;) {
    refined = false;
    found = elements_used(task);
    const Loops splittable = node.kind == Kind::Scan ? kept(task) : task.order;
    for (size_t r = 0; r < found.size() && !refined; ++r) {
      for (size_t dim = 0; dim < found[r].index.size() && !refined; ++dim) {
        const std::optional<Split> split = split_for(found[r].index[dim], splittable);
        if (split) task.apply(*split);
        refined = split.has_value();
      }
    }
  }
  if (node.kind == Kind::Scatter) return task;

  // The main read is the first that depends on the most loops. If the task has contractions, only
  // they are considered.
  const auto is_in_memory = [&](const Read& read) { return is_stored(graph_[read.value]); };
  task.contracts = !std::ranges::all_of(found, is_in_memory);
  if (task.contracts) found = contractions(task);
  Expr main;
  int64_t most = 0;
  const sym::Facts known = facts(task);
  for (const Read& read : found) {
    const Expr offset = sym::simplify(ir::offset_of(read.index, graph_[read.value].strides), known);
    const auto moves =
        std::ranges::count_if(task.order, [&](auto& l) { return offset.uses(l.var); });
    if (moves > most) std::tie(main, most) = std::pair(offset, moves);
  }
  const Loops as_read = ordered_by(main, task.order);
  const bool is_prescribed = node.kind == Kind::Copy && !node.strides.empty();
  task.order =
      is_prescribed ? ordered_by(ir::offset_of(task.index(), node.strides), task.order) : as_read;
  task.transposes =
      most > 1 && as_read.back() != task.order.back() && main.uses(task.order.back().var);
  return task;
}

// Sorts the loops by their stride in `offset`, largest first. Loops with a zero or varying stride
// keep their places.
Loops Tasks::ordered_by(const Expr& offset, Loops loops) const {
  std::vector<size_t> places;
  std::vector<std::pair<double, Loop>> ranked;
  const Expr plain = sym::without_clamps(offset);
  for (size_t i = 0; i < loops.size(); ++i) {
    // A loop under a division has no fixed stride, so use its average over this many steps.
    constexpr int64_t kSteps = 16;
    const sym::Symbol var = loops[i].var;
    const std::optional<Expr> stride = sym::stride_of(plain, var);
    const Expr moved =
        stride ? *stride : sym::substitute(plain, var, kSteps) - sym::substitute(plain, var, 0);
    if (moved == 0 || moved.varies()) continue;
    places.push_back(i);
    ranked.emplace_back(-estimate(moved, oracle_) / (stride ? 1 : kSteps), loops[i]);
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Loop>::first);
  for (size_t i = 0; i < places.size(); ++i) loops[places[i]] = ranked[i].second;
  return loops;
}

std::vector<Read> Tasks::reads(const Task& task) const {
  std::vector<Read> found = elements_used(task);
  std::erase_if(found, [&](const Read& read) { return !is_stored(graph_[read.value]); });
  return found;
}

std::vector<Read> Tasks::contractions(const Task& task) const {
  std::vector<Read> found = elements_used(task);
  std::erase_if(
      found, [&](const Read& read) { return is_stored(graph_[read.value]) || read.is_multiplied; });
  return found;
}

std::vector<Read> Tasks::elements_used(const Task& task) const {
  const ir::Node& node = graph_[task.node];
  const sym::Facts known = facts(task);
  std::vector<Read> found;
  for (size_t i = node.kind == Kind::Scatter ? 1 : 0; i < node.operands.size(); ++i)
    follow({node.operands[i], task.index()}, known, found);
  return found;
}

void Tasks::follow(const Read& element, const sym::Facts& facts, std::vector<Read>& found) const {
  const auto& [value, index, is_multiplied] = element;
  const ir::Node& node = graph_[value];
  if (is_stored(node) || node.kind == Kind::Contract || node.kind == Kind::Fold) {
    const Read read{value, index, is_multiplied || node.kind == Kind::Fold};
    if (std::ranges::count(found, read) > 0) return;
    found.push_back(read);
    if (is_stored(node)) return;
    // A contraction or fold reads its whole depth, which no loop of the task covers.
    const std::vector<Expr> anywhere = unknown_positions(value, node.dims.size());
    for (int i = 0; i < node.operands.size(); ++i)
      follow({node.operands[i], operand_index(graph_, node, i, index, anywhere), true}, facts,
             found);
    return;
  }
  std::vector<Expr> at = index;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (node.kind == Kind::View && i == 0) {
      const std::vector<Expr> unknown = unknown_positions(value, node.operands.size() - 1);
      follow({node.operands[0], ir::index_at(node, index, facts, unknown), is_multiplied}, facts,
             found);
    } else {
      follow({node.operands[i], at, is_multiplied}, facts, found);
    }
    if (node.kind == Kind::Concat) {
      at[node.dims[0]] = at[node.dims[0]] - graph_[node.operands[i]].shape[node.dims[0]];
    }
  }
}

std::optional<Split> Tasks::split_for(const Expr& index, const Loops& loops) {
  using enum sym::AtomNode::Kind;
  for (const sym::Term& term : index.terms()) {
    for (const sym::Atom& atom : term.factors) {
      if (atom->kind == Symbol || !atom->varies()) continue;
      if (auto inner = split_for(atom->a, loops)) return inner;
      if ((atom->kind != FloorDiv && atom->kind != Mod) || atom->b.varies()) continue;
      for (const Loop& loop : loops) {
        if (atom->a != loop.var && atom->a != loop.extent - 1 - loop.var) continue;
        if (auto found = split(loop, atom->b)) return found;
      }
    }
  }
  return std::nullopt;
}

std::optional<Split> Tasks::split(const Loop& loop, const Expr& low_extent) {
  const std::optional<Expr> high = sym::divide_exactly(loop.extent, low_extent);
  if (!high || *high == 1 || low_extent == 1 || !oracle_.facts().proves(sym::less(0, low_extent))) {
    return std::nullopt;
  }
  return Split{loop, fresh(*high), fresh(low_extent)};
}

sym::Facts Tasks::facts(const Task& task) const {
  sym::Facts known(&oracle_.facts());
  for (const Loop& loop : task.order) known.bound(loop.var, loop.extent);
  return known;
}

Loops Tasks::reduced(const Task& task) const {
  Loops loops = task.order;
  const std::vector<int>& dims = graph_[task.node].dims;
  std::erase_if(loops, [&](const Loop& loop) {
    return std::ranges::none_of(dims, [&](int dim) { return contains(task.axes[dim], loop.var); });
  });
  return loops;
}

Loops Tasks::kept(const Task& task) const {
  Loops loops = task.order;
  const Loops gone = reduced(task);
  std::erase_if(loops, [&](const Loop& loop) { return contains(gone, loop.var); });
  return loops;
}

std::vector<Expr> Tasks::natural_strides(const Task& task) const {
  const ir::Node& node = graph_[task.node];
  std::vector<int64_t> places(is_partial(node) ? 1 : 0, -2);
  for (int dim = 0; dim < task.axes.size(); ++dim) {
    if (node.kind == Kind::Reduce && std::ranges::count(node.dims, dim) > 0) continue;
    const Loops& loops = task.axes[dim];
    places.push_back(
        loops.empty() ? -1 : std::ranges::find(task.order, loops.back()) - task.order.begin());
  }
  std::vector<int> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int dim) { return places[dim]; });
  return ir::dense_strides(node.shape, order);
}

}  // namespace fusile::fusion
