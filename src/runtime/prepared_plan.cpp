#include "runtime/prepared_plan.h"

#include <unordered_set>

#include "runtime/workers.h"

namespace fusile::runtime {
namespace {

std::vector<int> buffers_named(const Launch& launch) { return launch.buffers; }

std::vector<int> buffers_named(const Call& call) {
  std::vector<int> buffers = call.results;
  std::erase(buffers, -1);
  for (const Operand& operand : call.operands) buffers.push_back(operand.buffer);
  return buffers;
}

}  // namespace

PreparedPlan::PreparedPlan(Plan plan, int symbol_count)
    : plan_(std::move(plan)), arithmetic_(symbol_count) {
  for (const sym::Definition& definition : plan_.definitions) arithmetic_.define(definition);
  for (const sym::Cond& guard : plan_.guards) {
    const Slot value = arithmetic_.add(guard.expr);
    guards_.push_back({value, arithmetic_.slot_count()});
  }
  for (const Buffer& buffer : plan_.buffers) {
    BufferUse& use = buffers_.emplace_back();
    if (buffer.source == Buffer::Source::Argument) continue;
    use.layout = {arithmetic_.add(buffer.shape), arithmetic_.add(buffer.strides)};
  }
  for (const int buffer : plan_.outputs) buffers_[buffer].is_output = true;
  for (const auto& step : plan_.steps) {
    steps_.push_back(std::visit([&](const auto& kind) { return prepare(kind); }, step));
  }
  size_outputs_ = arithmetic_.add(plan_.size_outputs);
  find_lifetimes();
  find_runs();
}

PreparedPlan::StepUse PreparedPlan::prepare(const Launch& launch) {
  return {.sizes = arithmetic_.add(launch.executable->sizes)};
}

PreparedPlan::StepUse PreparedPlan::prepare(const Call& call) {
  for (const int buffer : buffers_named(call)) buffers_[buffer].is_in_call = true;
  StepUse use{.sizes = arithmetic_.add(call.sizes)};
  for (const Operand& operand : call.operands) {
    use.operands.push_back({arithmetic_.add(operand.shape), arithmetic_.add(operand.strides),
                            arithmetic_.add(operand.offset)});
  }
  return use;
}

void PreparedPlan::find_lifetimes() {
  for (int step = 0; step < steps_.size(); ++step) {
    const auto named = [](const auto& kind) { return buffers_named(kind); };
    for (const int number : std::visit(named, plan_.steps[step])) {
      BufferUse& use = buffers_[number];
      use.last_step = step;
      if (use.first_step >= 0) continue;
      use.first_step = step;
      const Buffer& buffer = plan_.buffers[number];
      if (buffer.source == Buffer::Source::Fresh && !use.is_output && !use.is_in_call)
        temporaries_.push_back(number);
    }
  }
  for (int number = 0; number < buffers_.size(); ++number) {
    const BufferUse& use = buffers_[number];
    if (use.last_step >= 0 && !use.is_output && !plan_.buffers[number].is_frozen())
      steps_[use.last_step].last_uses.push_back(number);
  }
}

void PreparedPlan::find_runs() {
  for (size_t first = 0, end = 0; first < steps_.size(); first = ++end) {
    while (end < steps_.size() && std::holds_alternative<Launch>(plan_.steps[end])) ++end;
    if (end - first < 2) continue;  // a graph of one kernel saves nothing
    steps_[first].run_length = end - first;
    steps_[first].replay = std::make_unique<Replay>();
  }
}

bool PreparedPlan::admits(std::vector<int64_t>& values) const {
  values.resize(arithmetic_.slot_count());
  Slot filled = arithmetic_.symbol_count();
  for (size_t i = 0; i < guards_.size(); ++i) {
    arithmetic_.evaluate(values, filled, guards_[i].ready);
    filled = guards_[i].ready;
    if (!plan_.guards[i].holds_at(values[guards_[i].value])) return false;
  }
  arithmetic_.evaluate(values, filled, arithmetic_.slot_count());
  return true;
}

std::shared_ptr<const PreparedPlan::Arena> PreparedPlan::arena(std::span<const int64_t> values,
                                                               int64_t most_bytes) const {
  if (const std::lock_guard lock(mutex_);
      latest_arena_ &&
      (temporaries_.empty() || std::ranges::equal(latest_arena_->values, values))) {
    return latest_arena_;
  }
  Arena made{.values = {values.begin(), values.end()}};
  std::vector<Lifetime> lifetimes;
  for (const int buffer : temporaries_) {
    const BufferUse& use = buffers_[buffer];
    const auto& [shape, strides, _] = use.layout;
    double elements = 1;  // a double, so that it cannot overflow
    for (size_t dim = 0; dim < shape.size(); ++dim)
      elements +=
          static_cast<double>(values[shape[dim]] - 1) * static_cast<double>(values[strides[dim]]);
    const double bytes = elements * ir::bytes(plan_.buffers[buffer].dtype);
    if (bytes <= 0 || bytes > static_cast<double>(most_bytes)) continue;
    made.members.push_back(buffer);
    made.member_bytes += static_cast<int64_t>(bytes);
    lifetimes.push_back({use.first_step, use.last_step, static_cast<size_t>(bytes)});
  }
  made.layout = lay_out(lifetimes);
  const std::lock_guard lock(mutex_);
  return latest_arena_ = std::make_shared<const Arena>(std::move(made));
}

void PreparedPlan::load(const std::function<void()>& poll) const {
  // Duplicate sources go last, since a worker that took one early would only wait for the first
  // copy to compile.
  std::vector<Executable*> distinct;
  std::vector<Executable*> repeats;
  std::unordered_set<const Executable*> seen;
  std::unordered_set<std::string_view> sources;
  const auto add = [&](const Launch& launch) {
    if (!seen.insert(launch.executable.get()).second) return;
    const bool is_new = sources.insert(launch.executable->source).second;
    (is_new ? distinct : repeats).push_back(launch.executable.get());
  };
  for (const auto& step : plan_.steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) add(*launch);
  }
  for (const Launch& launch : plan_.preparations) add(launch);
  distinct.insert(distinct.end(), repeats.begin(), repeats.end());
  run_in_parallel(
      distinct.size(), [&](size_t i) { distinct[i]->load(); }, poll);
}

}  // namespace fusile::runtime
