#include "model/model.h"

#include <algorithm>

#include "cpu/threads.h"
#include "model/arguments.h"
#include "model/errors.h"
#include "runtime/environment.h"
#include "runtime/execute.h"
#include "runtime/native_caller.h"

namespace fusile::model {
namespace {

using runtime::Argument;
using runtime::Place;
using runtime::Tensor;

/// OpenMP ends the process if it cannot start a thread.
constexpr int kMostThreads = 1024;

std::optional<Place> requested_place(const std::string& device) {
  if (device.empty()) return std::nullopt;
  if (const auto place = runtime::place_named(device == "cuda" ? "cuda:0" : device)) return place;
  throw ArgumentError("the device is '{}'. Ask for 'cpu', 'cuda' or one such as 'cuda:0'.", device);
}

/// Gives `to` host copies of the outputs that `from` holds on a GPU.
void fetch(std::span<const int> outputs, const runtime::Caller& from, runtime::Caller& to,
           const runtime::Device& device) {
  for (const int buffer : outputs) {
    const Tensor& source = from.output(buffer);
    void* const copy = to.allocate(buffer, {nullptr, source.dtype, source.shape, source.strides});
    if (!is_empty(source)) device.copy(copy, source.data, extent_of(source).bytes, to.stream);
  }
  device.synchronise(to.stream);
}

}  // namespace

Model::Model(const std::string& path, const Options& options) : threads_(options.threads) {
  if (threads_ < 0 || threads_ > kMostThreads)
    throw ArgumentError("{} threads were asked for. Ask for 1 to {}.", threads_, kMostThreads);
  const std::optional<Place> place = requested_place(options.device);
  const cpu::ThreadCount threads(threads_);
  file_ = std::make_shared<const ModelFile>(path);

  const std::vector<Target>& targets = file_->manifest.targets;
  const bool has_cuda = std::ranges::count(targets, "cuda", &Target::machine) > 0;
  const bool tries_host = place ? place->is_host() : !runtime::simulates_gpu();
  const bool tries_gpu = place ? !place->is_host() : has_cuda || !tries_host;
  std::string refusals;
  bool has_target = tries_host && choose_target(host_processor(), refusals);
  try {
    if (!has_target && tries_gpu)
      has_target = choose_target(gpu_processor(place ? place->gpu : 0), refusals);
  } catch (const Error& error) {
    refusals += format(" No GPU can be used: {}", error.what());
  }
  if (!has_target) {
    const auto show = [](const Target& t) { return format("{} ({})", t.name, t.machine); };
    throw LoadError(LoadError::Cause::NoTarget, "{} was exported for {}.{}", path,
                    join(targets, ", ", show), refusals);
  }
  plans_ = std::make_unique<Plans>(*file_, *target_, *processor_);
}

bool Model::choose_target(std::unique_ptr<Processor> processor, std::string& refusals) {
  std::optional<int> best;
  for (const Target& target : file_->manifest.targets) {
    const std::optional<int> rank = processor->rank(target);
    if (rank <= best) continue;
    best = rank;
    target_ = &target;
  }
  if (!best) {
    refusals += format(" It has no code for {}. Export it with that in `{}`.", processor->name(),
                       processor->place().is_host() ? "cpu" : "cuda");
    return false;
  }
  processor_ = std::move(processor);
  return true;
}

std::unique_ptr<State> Model::new_state() const {
  return std::make_unique<State>(file_, processor_->device(), processor_->place());
}

Place Model::place_of_outputs(std::span<const Argument> inputs) const {
  const Place own = processor_->place();
  const auto is_there = [&](const Argument& input) {
    return std::holds_alternative<Tensor>(input) && std::get<Tensor>(input).place == own;
  };
  return std::ranges::any_of(inputs, is_there) ? own : Place{};
}

Model::Finished Model::run(std::span<const Argument> inputs, State* state, runtime::Caller& caller,
                           Times* times) const {
  if (state == nullptr && !file_->interface.state.empty())
    throw ArgumentError("the model has state, but the call gives none.");
  if (state != nullptr && !state->is_of(*file_))
    throw ArgumentError("the state belongs to another model.");
  std::optional<State::Use> use;
  if (!file_->interface.state.empty()) use.emplace(*state, caller.stream);

  const cpu::ThreadCount threads(threads_);
  const runtime::Device& device = processor_->device();
  Arguments arguments(file_->interface, inputs,
                      use ? std::span(use->tensors()) : std::span<const Tensor>(), *processor_,
                      caller.stream);
  const auto chosen = plans_->choose(std::move(arguments.sizes), caller);
  const runtime::PreparedPlan& prepared = chosen->plan->prepared;
  const runtime::Plan& plan = prepared.plan();

  std::vector<double> seconds;
  const auto run_for = [&](runtime::Caller& holder) {
    execute(prepared, chosen->values, arguments.all, chosen->plan->frozen, device, holder,
            times != nullptr ? &seconds : nullptr);
  };
  if (caller.place == processor_->place()) {
    run_for(caller);
  } else {
    runtime::NativeCaller on_gpu(device, processor_->place(), caller.stream);
    run_for(on_gpu);
    fetch(plan.outputs, on_gpu, caller, device);
    if (use) use->finish();
  }
  arguments.write_back();

  for (size_t i = 0; i < seconds.size(); ++i)
    times->emplace_back(std::get<runtime::Launch>(plan.steps[i]).executable->name, seconds[i]);
  Finished finished{.buffers = plan.outputs};
  for (const Slot slot : prepared.size_outputs()) finished.sizes.push_back(chosen->values[slot]);
  return finished;
}

}  // namespace fusile::model
