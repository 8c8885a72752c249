#include "fusion/fuse.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "fusion/cross_sums.h"
#include "fusion/demand.h"
#include "support/error.h"

namespace fusile::fusion {
namespace {

using ir::Kind;

/// Takes the tasks in order. Each joins the last group that it depends on, or a later one that
/// reads what it reads, or else starts a new one. So groups never form a cycle, and the time
/// taken is linear in the graph.
class Grouper {
 public:
  Grouper(Fused& fused, const Limits& limits, sym::Oracle& oracle)
      : fused_(fused),
        graph_(fused.materialised.graph),
        limits_(limits),
        oracle_(oracle),
        tasks_(graph_, oracle),
        joiner_(graph_, tasks_, limits, oracle),
        group_of_(graph_.nodes.size(), -1),
        readers_(graph_.nodes.size()) {
    fused.is_written.assign(graph_.nodes.size(), false);
    fused.owner.resize(graph_.nodes.size());
    std::iota(fused.owner.begin(), fused.owner.end(), 0);
    for (const ir::Output& output : graph_.outputs) {
      fused.is_written[output.value] = true;
      finals_.insert(output.value);
    }
    for (const Overwrite& overwrite : fused.materialised.overwrites) {
      overwrites_[overwrite.by] = &overwrite;
      fused.owner[overwrite.by] = fused.owner[overwrite.of];
      fused.is_written[overwrite.by] = fused.is_written[overwrite.of] = true;
      finals_.insert(overwrite.by);
    }
  }

  void run() {
    for (Value v = 0; v < graph_.size(); ++v) {
      if (graph_[v].frozen && is_task(graph_[v])) place(v, true);
    }
    // Place small broadcast values, such as a batch norm's scale, first. Their kernels would
    // otherwise separate a large value from its users.
    for (const Value v : fused_.materialised.broadcast) {
      const auto is_ready = [&](const Read& read) {
        const Kind kind = graph_[read.value].kind;
        return kind == Kind::Input || kind == Kind::Weight || group_of_[read.value] >= 0;
      };
      if (is_task(graph_[v]) && group_of_[v] < 0 &&
          std::ranges::all_of(tasks_.reads(tasks_.make(v)), is_ready))
        place(v, true);
    }
    std::vector<Value> last;
    for (Value v = 0; v < graph_.size(); ++v) {
      const ir::Node& node = graph_[v];
      if (node.kind == Kind::Result) group_of_[v] = group_of_[node.operands[0]];
      if (node.kind == Kind::Call) place_call(v);
      if (!is_task(node) || group_of_[v] >= 0) continue;
      if (is_update(v) && overwrites_[v]->source_node < 0) {
        last.push_back(v);
      } else {
        place(v, true);
      }
    }
    for (const Value v : last) place(v, false);
  }

  /// The `source_node` of each overwrite that happens while the old value is still live.
  std::set<Value> hazards() const {
    std::set<Value> unsafe;
    for (const Overwrite& overwrite : fused_.materialised.overwrites) {
      const auto comes_in_time = [&](int reader) {
        const int writer = group_of_[overwrite.by];
        return reader < writer || (reader == writer && reads_only_what_it_replaces(overwrite));
      };
      if (!std::ranges::all_of(readers_[overwrite.of], comes_in_time))
        unsafe.insert(overwrite.source_node);
    }
    return unsafe;
  }

 private:
  struct Size {
    int ops = 0;
    std::set<Value> buffers;
  };

  bool is_update(Value v) const { return graph_[v].kind == Kind::Copy && overwrites_.contains(v); }

  void place_call(Value v) {
    std::vector<Read> reads;
    for (const Value operand : graph_[v].operands)
      reads.push_back({as_strided(graph_, operand, oracle_)->base, {}});
    start({.call = v});
    record(v, reads, last_group());
  }

  void place(Value v, bool may_join) {
    const Task task = tasks_.make(v);
    const std::vector<Read> reads = tasks_.reads(task);
    if (graph_[graph_[v].operands[0]].kind == Kind::Fold) {
      joiner_.join_fold(fused_.groups[last_contracting_], task);
      return record(v, reads, last_contracting_);
    }
    const auto is_ready = [&](const Read& read) {
      return group_of_[read.value] < last_contracting_;
    };
    if (limits_.cross_runs > 0 && last_contracting_ >= 0 && runs_with(last_contracting_, v) &&
        std::ranges::all_of(reads, is_ready) &&
        is_cross_sum(graph_, fused_.groups[last_contracting_], task)) {
      fused_.groups[last_contracting_].cross_sums.push_back(task);
      return record(v, reads, last_contracting_);
    }
    std::string boundary = "it writes to an input that the kernels before it read";
    if (may_join)
      boundary = fused_.groups.empty() || !runs_with(last_group(), v)
                     ? "it comes first"
                     : "it shares no data with the kernel before it";
    bool is_first_try = true;
    for (const int index : may_join ? candidates(task, reads) : std::vector<int>()) {
      Refusal refusal = check_size(index, v, reads);
      if (!refusal) refusal = join(fused_.groups[index], task);
      if (!refusal) return record(v, reads, index);
      if (std::exchange(is_first_try, false)) boundary = *refusal;
    }
    start(joiner_.start(task));
    fused_.groups.back().boundary = boundary;
    if (task.contracts) last_contracting_ = last_group();
    record(v, reads, last_group());
  }

  std::vector<int> candidates(const Task& task, const std::vector<Read>& reads) const {
    int earliest = -1;
    for (const Read& read : reads) earliest = std::max(earliest, group_of_[read.value]);
    if (is_update(task.node)) {
      for (const int reader : readers_[overwrites_.at(task.node)->of])
        earliest = std::max(earliest, reader);
    }
    std::set<int> found;
    if (earliest >= 0) found.insert(earliest);
    for (const Read& read : reads) {
      const std::set<int>& readers = readers_[read.value];
      if (!readers.empty() && *readers.rbegin() > earliest) found.insert(*readers.rbegin());
    }
    // Joining a group with no data in common saves only a launch. So the task must have the group's
    // loop extents, and must be an output, an update or a reduction: any other value is better left
    // to fuse with its later users.
    const bool stands_alone = finals_.contains(task.node) || graph_[task.node].kind == Kind::Reduce;
    if (stands_alone && last_group() > earliest && fused_.groups.back().call < 0) {
      const Loops& theirs = fused_.groups.back().tasks[0].order;
      if (std::ranges::equal(theirs, task.order, {}, &Loop::extent, &Loop::extent))
        found.insert(last_group());
    }
    std::erase_if(found, [&](int index) { return !runs_with(index, task.node); });
    return {found.begin(), found.end()};
  }

  /// Whether group `index` and value `v` are both frozen, or both computed in every call.
  bool runs_with(int index, Value v) const {
    return is_frozen(graph_, fused_.groups[index]) == graph_[v].frozen;
  }

  Refusal check_size(int index, Value v, const std::vector<Read>& reads) const {
    const Size& size = sizes_[index];
    const auto added =
        std::ranges::count_if(reads, [&](auto& r) { return !size.buffers.contains(r.value); });
    const size_t buffers = size.buffers.size() + added + fused_.groups[index].tasks.size();
    if (size.ops + fused_.materialised.ops[v] > limits_.max_ops || buffers >= limits_.max_buffers) {
      return "the earlier kernel is as large as a kernel may be";
    }
    return std::nullopt;
  }

  /// Updates of inputs are stored by a kernel's last stage, so they must agree on its loops.
  Refusal join(Group& group, const Task& task) {
    if (!is_update(task.node)) return joiner_.join(group, task);
    Group joined = group;
    if (Refusal refusal = joiner_.join(joined, task)) return refusal;
    for (const Task& other : joined.tasks) {
      if (is_update(other.node) && joined.inner(other) != joined.inner(joined.tasks.back())) {
        return "it updates an input of another shape than the earlier kernel does";
      }
    }
    group = std::move(joined);
    return std::nullopt;
  }

  bool reads_only_what_it_replaces(const Overwrite& overwrite) const {
    const Group& group = fused_.groups[group_of_[overwrite.by]];
    if (!is_update(overwrite.by)) return false;
    const std::vector<Expr> index = group.find(overwrite.by)->index();
    return std::ranges::all_of(group.tasks, [&](const Task& task) {
      return std::ranges::all_of(tasks_.reads(task), [&](const Read& read) {
        return read.value != overwrite.of || read.index == index;
      });
    });
  }

  int last_group() const { return static_cast<int>(fused_.groups.size()) - 1; }

  void start(Group group) {
    fused_.groups.push_back(std::move(group));
    sizes_.emplace_back();
  }

  void record(Value v, const std::vector<Read>& reads, int index) {
    group_of_[v] = index;
    sizes_[index].ops += fused_.materialised.ops[v] + 1;
    for (const Read& read : reads) {
      readers_[read.value].insert(index);
      if (group_of_[read.value] == index) continue;
      fused_.is_written[read.value] = true;
      sizes_[index].buffers.insert(read.value);
    }
  }

  Fused& fused_;
  const ir::Graph& graph_;
  const Limits& limits_;
  sym::Oracle& oracle_;
  Tasks tasks_;
  Joiner joiner_;
  std::vector<int> group_of_;           // by node
  std::vector<std::set<int>> readers_;  // by node: groups
  std::vector<Size> sizes_;             // by group
  std::map<Value, const Overwrite*> overwrites_;
  int last_contracting_ = -1;  // the latest group with a contraction
  std::set<Value> finals_;     // outputs and updates
};

std::set<Value> every_overwrite(const ir::Graph& graph) {
  std::set<Value> all;
  for (Value v = 0; v < graph.size(); ++v) {
    if (graph[v].kind == Kind::Input || graph[v].kind == Kind::Scatter) all.insert(v);
  }
  return all;
}

}  // namespace

// Tries to write in place first. Overwrites that prove unsafe get a temporary, and fusion is rerun.
Fused fuse(const ir::Graph& graph, const Limits& limits, sym::Oracle& oracle) {
  constexpr int kInPlaceRounds = 3;
  const bool overlaps = !graph.updates.empty() && !oracle.ask(sym::equal(ir::kOverlap, 0));
  std::set<Value> via_temporary;
  for (int round = overlaps ? kInPlaceRounds : 0;; ++round) {
    if (round == kInPlaceRounds) via_temporary = every_overwrite(graph);
    Fused fused{materialise(graph, limits, oracle, via_temporary)};
    Grouper grouper(fused, limits, oracle);
    grouper.run();
    std::set<Value> hazards = grouper.hazards();
    if (hazards.empty()) return fused;
    ensure(round < kInPlaceRounds, "a write through a temporary is safe");
    via_temporary.merge(hazards);
  }
}

}  // namespace fusile::fusion
