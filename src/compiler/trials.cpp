#include "compiler/trials.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "compiler/arguments.h"
#include "compiler/devices.h"
#include "runtime/execute.h"

namespace fusile::compiler {
namespace {

using runtime::Snapshot;
using runtime::Tensor;

/// Each candidate is given about this long, within these numbers of runs.
constexpr double kSecondsEach = 0.1;
constexpr int kFewestRuns = 5, kMostRuns = 101;

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// Summing in another order changes results by the rounding error of the graph's narrowest float. A
/// GPU may also round float32 to TensorFloat-32.
double tolerance_for(const ir::Graph& graph, runtime::Place place) {
  const auto has = [&](bool (*is)(ir::DType)) {
    return std::ranges::any_of(graph.nodes, is, &ir::Node::dtype);
  };
  if (!has(ir::is_float)) return 0;
  if (has(ir::is_narrow_float)) return 0.1;
  return place.is_host() ? 1e-3 : 1e-2;
}

}  // namespace

Trials::Trials(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
               runtime::Caller& caller, const TrialListener& listener)
    : graph_(graph),
      arguments_(arguments),
      caller_(caller),
      listener_(listener),
      device_(device_at(caller.place)),
      weights_(caller.weights != nullptr ? caller.weights->unprepared() : nullptr) {
  for (const ir::Update& update : graph.updates)
    updated_.emplace_back(std::get<Tensor>(arguments[update.argument]), device_, caller.stream);
}

std::vector<double> Trials::run(const Trial& trial, bool by_steps, std::vector<Snapshot>* results) {
  listener_(done_++, total_);
  const runtime::PreparedPlan& prepared = trial.entry->prepared;
  std::vector<int64_t> values = trial.entry->hints;
  prepared.admits(values);
  const auto frozen = frozen_addresses(graph_, prepared.plan(), weights_.get(), caller_);
  const auto restore = [&] {
    for (const Snapshot& argument : updated_) argument.restore();
  };
  std::vector<double> seconds;
  try {
    using Clock = std::chrono::steady_clock;
    device_.synchronise(caller_.stream);
    const auto start = Clock::now();
    execute(prepared, values, arguments_, frozen, device_, caller_, by_steps ? &seconds : nullptr);
    device_.synchronise(caller_.stream);
    if (!by_steps) seconds = {std::chrono::duration<double>(Clock::now() - start).count()};
  } catch (...) {
    restore();
    throw;
  }
  for (size_t i = 0; results != nullptr && i < updated_.size(); ++i)
    results->emplace_back(updated_[i].tensor(), device_, caller_.stream);
  restore();
  for (const int buffer : prepared.plan().outputs) {
    if (results != nullptr) results->emplace_back(caller_.output(buffer), device_, caller_.stream);
    caller_.release(buffer);
  }
  return seconds;
}

void Trials::check(Trial& trial) {
  caller_.run_detached([&] { trial.entry->prepared.load([&] { caller_.check_interrupt(); }); });
  std::vector<Snapshot> results;
  run(trial, false, &results);
  if (!expected_) {
    expected_ = std::move(results);
    return;
  }
  const double tolerance = tolerance_for(graph_, caller_.place);
  trial.agrees = std::ranges::equal(results, *expected_, [&](const Snapshot& a, const Snapshot& b) {
    return a.is_close_to(b, tolerance);
  });
}

void Trials::race(const std::vector<Trial*>& field, bool by_steps) {
  const int count = static_cast<int>(field.size());
  total_ = done_ + count * (1 + kFewestRuns) + 1;
  for (Trial* trial : field) {
    if (trial->seconds.empty() && trial->total_seconds == 0) check(*trial);
  }
  const double wanted = kSecondsEach / run(*field[0], false)[0];
  const int runs = static_cast<int>(std::clamp<double>(wanted, kFewestRuns, kMostRuns));
  total_ = done_ + runs * static_cast<int>(std::ranges::count(field, true, &Trial::agrees));

  std::map<Trial*, std::vector<std::vector<double>>> samples;  // by step
  // Shuffle each round: a trial's time depends on the cache state that the previous one left.
  std::vector<Trial*> order = field;
  std::minstd_rand random(field.size());
  for (int round = 0; round < runs; ++round) {
    std::ranges::shuffle(order, random);
    for (Trial* trial : order) {
      if (!trial->agrees) continue;
      const std::vector<double> seconds = run(*trial, by_steps);
      samples[trial].resize(seconds.size());
      for (size_t step = 0; step < seconds.size(); ++step)
        samples[trial][step].push_back(seconds[step]);
    }
  }
  for (const auto& [trial, steps] : samples) {
    if (!by_steps) {
      trial->total_seconds = median(steps[0]);
      continue;
    }
    trial->seconds.resize(steps.size());
    std::ranges::transform(steps, trial->seconds.begin(), median);
  }
}

}  // namespace fusile::compiler
