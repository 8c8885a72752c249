#include "compiler/program.h"

#include <map>

#include "compiler/arguments.h"
#include "compiler/autotune.h"
#include "compiler/devices.h"
#include "compiler/plan_table.h"
#include "runtime/execute.h"
#include "runtime/native_caller.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace fusile::compiler {
namespace {

using runtime::Argument;
using runtime::Place;

Report report_on(const ir::Graph& graph, const PlanTable::Entry& entry,
                 std::vector<int64_t> values) {
  const runtime::Plan& plan = entry.prepared.plan();
  std::vector<std::string> names = symbol_names(graph);
  const auto name_of = [&](sym::Symbol symbol) { return names[symbol.id]; };
  const auto value_of = [&](sym::Symbol symbol) { return values[symbol.id]; };

  Report report;
  for (const auto& [symbol, value] : plan.definitions) {
    names.resize(symbol.id + 1);
    values.resize(symbol.id + 1);
    names.back() = format("size{}", symbol.id);
    values.back() = sym::evaluate(value, value_of);
    report.guards.push_back(format("{} = {}", names.back(), to_string(value, name_of)));
  }
  for (const sym::Cond& guard : plan.guards) report.guards.push_back(to_string(guard, name_of));
  for (const auto& step : plan.steps) {
    if (const auto* call = std::get_if<runtime::Call>(&step)) {
      report.steps.push_back({.callee = call->callee, .origins = {call->origin}});
      continue;
    }
    const auto& launch = std::get<runtime::Launch>(step);
    report.steps.push_back({.name = launch.executable->name,
                            .schedule = launch.executable->schedule,
                            .source = launch.executable->source,
                            .boundary = launch.boundary,
                            .origins = launch.origins,
                            .bytes = sym::evaluate(launch.bytes, value_of)});
  }
  for (const auto& [step, candidates] : entry.choices.candidates)
    report.steps.at(step).candidates = candidates;
  return report;
}

}  // namespace

Program::Program(ir::Graph graph, std::vector<runtime::Callee> callees)
    : graph_(std::move(graph)),
      callees_(std::move(callees)),
      plans_(std::make_unique<PlanTable>()) {}

Program::~Program() = default;

Outputs Program::operator()(std::span<const Argument> arguments, std::optional<Place> place,
                            void* stream) const {
  const Place checked = check(arguments, place);
  runtime::NativeCaller caller(memory_at(checked), checked, stream, callees_);
  Finished finished = run(arguments, caller);
  Outputs outputs{.sizes = std::move(finished.sizes)};
  for (const int buffer : finished.buffers) {
    auto [tensor, owner] = caller.take(buffer);
    outputs.tensors.push_back(std::move(tensor));
    outputs.owners.push_back(std::move(owner));
  }
  return outputs;
}

Place Program::check(std::span<const Argument> arguments, std::optional<Place> place) const {
  return check_arguments(graph_, arguments, place);
}

Program::Finished Program::run(std::span<const Argument> arguments, runtime::Caller& caller,
                               Report* timed) const {
  const runtime::Device& device = device_at(caller.place);
  std::vector<int64_t> values = symbol_values(graph_, arguments, caller.place);
  const PlanTable::Entry* entry = plans_->find(device, values);
  if (entry == nullptr) {
    caller.run_detached([&] {
      const auto poll = [&] { caller.check_interrupt(); };
      const Interruptible planning(poll);
      auto made = plans_->make(graph_, device, values);
      made->prepared.load(poll);
      plans_->add(std::move(made));
    });
    entry = plans_->find(device, values);
  }
  plans_->latest.store(entry, std::memory_order_release);

  const runtime::PreparedPlan& prepared = entry->prepared;
  std::vector<double> seconds;
  execute(prepared, values, arguments,
          frozen_addresses(graph_, prepared.plan(), caller.weights, caller), device, caller,
          timed != nullptr ? &seconds : nullptr);
  if (timed != nullptr) {
    *timed = report_on(graph_, *entry, values);
    for (size_t i = 0; i < seconds.size(); ++i) timed->steps[i].seconds = seconds[i];
  }

  Finished finished{.buffers = prepared.plan().outputs};
  for (const runtime::Slot slot : prepared.size_outputs()) finished.sizes.push_back(values[slot]);
  return finished;
}

void Program::tune(std::span<const Argument> arguments, runtime::Caller& caller,
                   const std::function<void(int, int)>& listener) const {
  std::vector<int64_t> values = symbol_values(graph_, arguments, caller.place);
  if (plans_->find(device_at(caller.place), values) == nullptr)
    plans_->add(autotune(graph_, *plans_, arguments, values, caller, listener));
}

std::vector<Program::Result> Program::inspect(std::span<const Argument> arguments,
                                              runtime::Caller& caller) const {
  const runtime::Device& device = device_at(caller.place);
  std::vector<int64_t> values = symbol_values(graph_, arguments, caller.place);
  const PlanTable::Entry* entry = plans_->find(device, values);
  if (entry == nullptr) throw Error("no call with such arguments has been made yet.");
  runtime::Plan plan = entry->prepared.plan();
  std::map<int, Result> results;  // by buffer, which a later step may write again
  for (int step = 0; step < plan.steps.size(); ++step) {
    const auto* launch = std::get_if<runtime::Launch>(&plan.steps[step]);
    if (launch == nullptr) continue;
    for (const int buffer : launch->written) results.erase(buffer);
    for (const auto& [buffer, origin] : launch->results) {
      if (plan.buffers[buffer].source == runtime::Buffer::Source::Fresh)
        results[buffer] = {step, origin, buffer};
    }
  }
  std::vector<Result> kept;
  for (const auto& [buffer, result] : results) {
    plan.outputs.push_back(buffer);
    kept.push_back(result);
  }
  const runtime::PreparedPlan keeping(std::move(plan), graph_.symbol_count);
  keeping.admits(values);
  execute(keeping, values, arguments,
          frozen_addresses(graph_, entry->prepared.plan(), caller.weights, caller), device, caller);
  return kept;
}

Report Program::report(std::span<const Argument> arguments, std::optional<Place> place) const {
  const Place checked = check(arguments, place);
  const runtime::Device& device = device_at(checked);
  std::vector<int64_t> values = symbol_values(graph_, arguments, checked);
  if (const PlanTable::Entry* entry = plans_->find(device, values)) {
    return report_on(graph_, *entry, values);
  }
  return report_on(graph_, *plans_->make(graph_, device, values), values);
}

bool Program::is_ready(std::span<const Argument> arguments, std::optional<Place> place) const {
  const Place checked = check(arguments, place);
  std::vector<int64_t> values = symbol_values(graph_, arguments, checked);
  return plans_->find(device_at(checked), values) != nullptr;
}

std::optional<Report> Program::last_report() const {
  const PlanTable::Entry* entry = plans_->latest;
  if (entry == nullptr) return std::nullopt;
  return report_on(graph_, *entry, entry->hints);
}

const runtime::Callee* Program::native(int callee) const {
  return callee < callees_.size() && callees_[callee] ? &callees_[callee] : nullptr;
}

}  // namespace fusile::compiler
