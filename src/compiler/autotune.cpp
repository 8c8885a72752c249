#include "compiler/autotune.h"

#include <algorithm>
#include <bit>
#include <list>

#include "compiler/devices.h"
#include "compiler/trials.h"
#include "runtime/cache.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace fusile::compiler {
namespace {

using runtime::Launch;
using runtime::Plan;
using sym::Expr;

/// To count as faster, a step or a whole plan must take less than this share of the default's time.
constexpr double kStepMargin = 0.95, kPlanMargin = 0.98;

std::vector<int> origins_of(const Plan& plan, size_t step) {
  const auto* launch = std::get_if<Launch>(&plan.steps[step]);
  return launch != nullptr ? launch->origins
                           : std::vector{std::get<runtime::Call>(plan.steps[step]).origin};
}

std::vector<int> steps_with(const Plan& plan, const std::set<int>& origins) {
  std::vector<int> steps;
  for (int step = 0; step < plan.steps.size(); ++step) {
    if (std::ranges::any_of(origins_of(plan, step), [&](int o) { return origins.contains(o); }))
      steps.push_back(step);
  }
  return steps;
}

double seconds_of(const Trial& trial, const std::vector<int>& steps) {
  if (!trial.agrees) return -1;
  double total = 0;
  for (const int step : steps) total += trial.seconds[step];
  return total;
}

/// Guards that keep each variable size of the plan's buffers between two consecutive powers of 4.
std::vector<sym::Cond> size_class(const ir::Graph& graph, const PlanTable::Entry& entry) {
  const Plan& plan = entry.prepared.plan();
  std::set<sym::Symbol> open;
  const auto add = [&](const Expr& size) {
    std::ranges::copy(size.symbols(), std::inserter(open, open.end()));
  };
  for (const runtime::Buffer& buffer : plan.buffers) std::ranges::for_each(buffer.shape, add);
  for (const sym::Definition& definition : plan.definitions) add(definition.value);
  std::vector<sym::Cond> guards;
  for (const sym::Symbol size : open) {
    if (size.id >= graph.symbol_count || entry.hints[size.id] <= 0) continue;
    const auto bits = std::bit_width(static_cast<uint64_t>(entry.hints[size.id]));
    const int64_t least = int64_t{1} << (bits - 1) / 2 * 2;
    guards.insert(guards.end(), {sym::at_most(least, size), sym::less(size / Expr(4), least)});
  }
  return guards;
}

class Tuner {
 public:
  Tuner(const ir::Graph& graph, const PlanTable& table, const std::vector<int64_t>& values,
        runtime::Caller& caller)
      : graph_(graph),
        table_(table),
        values_(values),
        caller_(caller),
        device_(device_at(caller.place)),
        variations_(target_of(device_).variations()),
        default_(add_trial({})) {}

  std::unique_ptr<PlanTable::Entry> run(std::span<const runtime::Argument> arguments,
                                        const TrialListener& listener) {
    const std::vector<sym::Cond> guards = size_class(graph_, *default_.entry);
    std::string key = format("choices {} {} {} {}", target_of(device_).describe(), variations_,
                             guards, default_.plan().guards);
    for (size_t step = 0; step < default_.plan().steps.size(); ++step)
      key += format("{} {}", origins_of(default_.plan(), step), default_.kernels[step]);
    for (const ir::Alternative& way : graph_.alternatives) key += format(" {}", way.kind);

    std::optional<std::string> record = runtime::read_record(key);
    if (!record) {
      Trials trials(graph_, arguments, caller_, listener);
      record = to_text(choose(trials));
      runtime::write_record(key, *record);
    }
    Choices choices = choices_from(*record);
    choices.size_class = guards;
    std::unique_ptr<PlanTable::Entry> entry = std::move(add_trial(choices).entry);
    caller_.run_detached([&] { entry->prepared.load([&] { caller_.check_interrupt(); }); });
    return entry;
  }

 private:
  Trial& add_trial(const Choices& choices) {
    Trial& trial = all_.emplace_back();
    caller_.run_detached([&] {
      const Interruptible planning([&] { caller_.check_interrupt(); });
      trial.entry = table_.make(graph_, device_, values_, choices);
    });
    for (const auto& step : trial.plan().steps) {
      const auto* launch = std::get_if<Launch>(&step);
      trial.kernels.push_back(
          launch != nullptr ? format("{} {}", launch->executable->sizes, launch->executable->source)
                            : "");
    }
    return trial;
  }

  Choices choose(Trials& trials) {
    Trial& base = graph_.alternatives.empty() ? default_ : choose_alternatives(trials);
    Choices choices = base.entry->choices;
    vary_schedules(trials, base, choices);
    if (choices.variations.empty() || beats(trials, add_trial(choices), base)) return choices;
    choices.variations.clear();
    for (auto& [step, candidates] : choices.candidates) {
      for (Candidate& candidate : candidates) {
        if (std::ranges::count(variations_, candidate.name) > 0)
          candidate.is_chosen = candidate.name == variations_[0];
      }
    }
    return choices;
  }

  static bool beats(Trials& trials, Trial& challenger, Trial& holder) {
    trials.race({&holder, &challenger}, false);
    return challenger.agrees && challenger.total_seconds < kPlanMargin * holder.total_seconds;
  }

  /// Chooses between our kernel and the library for each kind of op. The library's time includes
  /// the ops that our kernel would have fused.
  Trial& choose_alternatives(Trials& trials) {
    std::map<int, std::set<int>> kinds;  // their origins
    Choices all_own, all_library;
    for (const ir::Alternative& way : graph_.alternatives) {
      kinds[way.kind].insert(graph_[way.call].origin);
      (way.prefers_library ? all_own : all_library).switched.insert(way.kind);
    }
    Trial& own = all_own.switched.empty() ? default_ : add_trial(all_own);
    Trial& library = all_library.switched.empty() ? default_ : add_trial(all_library);
    std::vector field{&default_, &own, &library};
    std::erase(field, &default_);
    field.insert(field.begin(), &default_);
    trials.race(field, true);

    Choices mixed;
    std::map<int, std::pair<double, double>> seconds;  // ours and the library's, for one op
    for (const auto& [kind, origins] : kinds) {
      const std::vector<int> steps = steps_with(own.plan(), origins);
      std::set<int> fused = origins;
      for (const int step : steps)
        std::ranges::copy(origins_of(own.plan(), step), std::inserter(fused, fused.end()));
      const double ours = seconds_of(own, steps);
      const double theirs = seconds_of(library, steps_with(library.plan(), fused));
      const auto count = static_cast<double>(origins.size());
      seconds[kind] = {ours / count, theirs / count};
      const auto [usual, other] =
          all_own.switched.contains(kind) ? std::pair(theirs, ours) : std::pair(ours, theirs);
      if (other >= 0 && other < kStepMargin * usual) mixed.switched.insert(kind);
    }
    Trial* best = &default_;
    if (!mixed.switched.empty()) {
      Trial& challenger = add_trial(mixed);
      if (beats(trials, challenger, default_)) best = &challenger;
    }

    Choices& choices = best->entry->choices;
    for (const auto& [kind, origins] : kinds) {
      const bool is_library = all_own.switched.contains(kind) != choices.switched.contains(kind);
      for (const int step : steps_with(best->plan(), origins)) {
        choices.candidates[step] = {{"Fusile", seconds[kind].first, !is_library},
                                    {"PyTorch", seconds[kind].second, is_library}};
      }
    }
    return *best;
  }

  /// Equal kernels, as in a model's layers, are judged together.
  void vary_schedules(Trials& trials, Trial& base, Choices& choices) {
    std::map<std::string, std::vector<int>> kernels;
    for (int step = 0; step < base.plan().steps.size(); ++step)
      kernels[base.kernels[step]].push_back(step);
    kernels.erase("");

    std::vector field{&base};
    std::map<std::string, std::vector<std::pair<int, const Trial*>>> others;  // by kernel
    std::set<std::string> seen;
    for (int variation = 1; variation < variations_.size(); ++variation) {
      Choices varied{.switched = choices.switched};
      for (int step = 0; step < base.plan().steps.size(); ++step)
        varied.variations[step] = variation;
      Trial& trial = add_trial(varied);
      for (const auto& [kernel, steps] : kernels) {
        const std::string& other = trial.kernels[steps[0]];
        if (other == kernel || !seen.insert(kernel + other).second) continue;
        others[kernel].emplace_back(variation, &trial);
        if (field.back() != &trial) field.push_back(&trial);
      }
    }
    if (field.size() > 1) trials.race(field, true);

    for (const auto& [kernel, tried] : others) {
      const std::vector<int>& steps = kernels[kernel];
      const auto each = [&](const Trial& trial) {
        return seconds_of(trial, steps) / static_cast<double>(steps.size());
      };
      std::vector<Candidate> candidates{{variations_[0], each(base)}};
      std::pair<double, int> best{kStepMargin * each(base), 0};
      for (const auto& [variation, trial] : tried) {
        candidates.push_back({variations_[variation], each(*trial)});
        if (trial->agrees) best = std::min(best, {each(*trial), variation});
      }
      std::ranges::find(candidates, variations_[best.second], &Candidate::name)->is_chosen = true;
      for (const int step : steps) {
        if (best.second > 0) choices.variations[step] = best.second;
        std::ranges::copy(candidates, std::back_inserter(choices.candidates[step]));
      }
    }
  }

  const ir::Graph& graph_;
  const PlanTable& table_;
  const std::vector<int64_t>& values_;
  runtime::Caller& caller_;
  const runtime::Device& device_;
  const std::vector<std::string> variations_;
  std::list<Trial> all_;
  Trial& default_;
};

}  // namespace

std::unique_ptr<PlanTable::Entry> autotune(const ir::Graph& graph, const PlanTable& table,
                                           std::span<const runtime::Argument> arguments,
                                           const std::vector<int64_t>& values,
                                           runtime::Caller& caller, const TrialListener& listener) {
  return Tuner(graph, table, values, caller).run(arguments, listener);
}

}  // namespace fusile::compiler
