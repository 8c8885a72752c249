#include "exporter/target_writer.h"

#include <atomic>
#include <random>

#include "compiler/arguments.h"
#include "cpu/device.h"
#include "runtime/workers.h"
#include "support/error.h"

namespace fusile::exporter {
namespace {

using model::Slot;
using runtime::Arithmetic;
using Source = runtime::Buffer::Source;

model::Condition add_condition(const sym::Cond& cond, Arithmetic& arithmetic) {
  using enum sym::Cond::Relation;
  using Stored = model::Condition;
  const int relation = cond.relation == NonNegative
                           ? Stored::NonNegative
                           : (cond.relation == Zero ? Stored::Zero : Stored::NonZero);
  return {arithmetic.add(cond.expr), relation};
}

std::vector<runtime::Weight> as_weights(std::span<const runtime::Tensor> tensors) {
  // A fresh stamp prevents reuse of buffers prepared elsewhere, whose padding may not be zeroed.
  const std::string stamp = format("exported {}", std::random_device()());
  std::vector<runtime::Weight> weights;
  for (const runtime::Tensor& tensor : tensors) weights.push_back({tensor, stamp});
  return weights;
}

/// Writes the expressions of one plan.
class Slots {
 public:
  Slots(const InSizes& in_sizes, size_t sizes)
      : arithmetic(static_cast<int>(sizes)), in_sizes_(in_sizes) {}

  std::vector<Slot> operator()(const std::vector<sym::Expr>& list) {
    std::vector<Slot> slots;
    slots.reserve(list.size());
    for (const sym::Expr& e : list) slots.push_back(arithmetic.add(in_sizes_(e)));
    return slots;
  }

  Arithmetic arithmetic;

 private:
  const InSizes& in_sizes_;
};

class TargetWriter {
 public:
  TargetWriter(Backend& backend, const Domain& domain, std::span<const runtime::Tensor> weights,
               ContainerWriter& out)
      : backend_(backend),
        target_(backend.target),
        domain_(domain),
        out_(out),
        prepares_(backend.runs_here()),
        weights_(as_weights(weights)),
        arithmetic_(static_cast<int>(domain.sizes.size())) {
    weights_.clears_memory = true;
    compiler::check_weights(domain.graph, weights_, {}, cpu::device());
    for (const auto& [cond, message, values] : domain.requirements)
      target_.requirements.push_back(
          {add_condition(cond, arithmetic_), message, arithmetic_.add(values)});
  }

  /// Compiles each distinct kernel, several at a time.
  void build(std::span<const CoveringPlan> plans, const std::function<void(int, int)>& listener) {
    std::vector<std::function<void()>> jobs;
    const auto add = [&](const runtime::Launch& launch) {
      for (Backend::Build& build : backend_.builds_of(*launch.executable)) {
        const auto [found, is_new] = binaries_.try_emplace(std::move(build.key));
        if (is_new)
          jobs.emplace_back([run = build.run, &binary = found->second] { binary = run(); });
      }
    };
    for (const CoveringPlan& covering : plans) {
      for (const runtime::Launch& launch : covering.plan.preparations) add(launch);
      for (const auto& step : covering.plan.steps) add(std::get<runtime::Launch>(step));
    }
    std::atomic<int> done = 0;
    const auto run = [&](size_t i) {
      jobs[i]();
      ++done;
    };
    runtime::run_in_parallel(jobs.size(), run,
                             [&] { listener(done, static_cast<int>(jobs.size())); });
  }

  void add(const CoveringPlan& covering) {
    model::PlanEntry entry{.plan = out_.add_record("plans", stored_plan(covering))};
    for (const sym::Cond& cond : covering.guards)
      entry.guards.push_back(add_condition(cond, arithmetic_));
    for (const sym::Cond& cond : covering.preferences)
      entry.preferences.push_back(add_condition(cond, arithmetic_));
    target_.plans.push_back(std::move(entry));
  }

  model::Target finish() && {
    target_.arithmetic = arithmetic_.instructions();
    return std::move(target_);
  }

 private:
  model::Plan stored_plan(const CoveringPlan& covering) {
    const runtime::Plan& plan = covering.plan;
    Slots slots(covering.in_sizes, domain_.sizes.size());
    model::Plan stored{.outputs = plan.outputs, .size_outputs = slots(plan.size_outputs)};
    const std::vector<void*> frozen = frozen_addresses(plan);
    for (size_t i = 0; i < plan.buffers.size(); ++i)
      stored.buffers.push_back(stored_buffer(plan.buffers[i], frozen[i], slots));
    for (size_t i = 0; !prepares_ && i < plan.preparations.size(); ++i)
      stored.preparations.push_back(stored_launch(plan.preparations[i], slots));
    for (const auto& step : plan.steps)
      stored.steps.push_back(stored_launch(std::get<runtime::Launch>(step), slots));
    stored.arithmetic = slots.arithmetic.instructions();
    return stored;
  }

  /// By buffer: the memory of those that the file must hold, and null for the others.
  std::vector<void*> frozen_addresses(const runtime::Plan& plan) {
    if (prepares_) {
      for (const runtime::Launch& launch : plan.preparations) launch.executable->load();
      return weights_.prepare(plan, cpu::device(), cpu::device(), nullptr);
    }
    std::vector<void*> addresses;
    addresses.reserve(plan.buffers.size());
    for (const runtime::Buffer& buffer : plan.buffers)
      addresses.push_back(buffer.source == Source::Weight ? weights_[buffer.argument].data
                                                          : nullptr);
    return addresses;
  }

  model::Buffer stored_buffer(const runtime::Buffer& buffer, const void* memory, Slots& slots) {
    model::Buffer stored{.dtype = to_string(buffer.dtype)};
    if (buffer.source == Source::Argument) {
      stored.source = model::Buffer::Argument;
      stored.number = buffer.argument;
      return stored;
    }
    stored.shape = slots(buffer.shape);
    stored.strides = slots(buffer.strides);
    if (memory != nullptr) {
      stored.source = model::Buffer::Weight;
      stored.number = weight_number({static_cast<const char*>(memory), constant_bytes(buffer)});
    } else if (buffer.source == Source::Prepared) {
      stored.source = model::Buffer::Prepared;
    }
    return stored;
  }

  int weight_number(std::string_view bytes) {
    const auto [found, is_new] =
        weight_numbers_.try_emplace({bytes.data(), bytes.size()}, target_.weights.size());
    if (is_new) target_.weights.push_back(out_.add("weights", bytes));
    return found->second;
  }

  model::Launch stored_launch(const runtime::Launch& launch, Slots& slots) {
    const runtime::Executable& kernel = *launch.executable;
    model::Launch stored{kernel_number(kernel), launch.buffers, launch.written, launch.reals,
                         slots(kernel.sizes)};
    backend_.complete(stored, kernel);
    return stored;
  }

  int kernel_number(const runtime::Executable& kernel) {
    std::vector<std::string_view> binaries;
    std::vector<const void*> identity;
    for (const Backend::Build& build : backend_.builds_of(kernel))
      identity.push_back(binaries.emplace_back(binaries_.at(build.key)).data());
    const auto [found, is_new] = kernel_numbers_.try_emplace(identity, target_.kernels.size());
    if (is_new) target_.kernels.push_back({kernel.name, backend_.write(kernel, binaries, out_)});
    return found->second;
  }

  Backend& backend_;
  model::Target& target_;
  const Domain& domain_;
  ContainerWriter& out_;
  bool prepares_;
  runtime::Weights weights_;
  Arithmetic arithmetic_;
  std::map<std::string, std::string> binaries_;  // by the keys of their builds
  std::map<std::vector<const void*>, int> kernel_numbers_;
  std::map<std::pair<const void*, size_t>, int> weight_numbers_;
};

}  // namespace

model::Target write_target(Backend& backend, const Domain& domain,
                           std::span<const CoveringPlan> plans,
                           std::span<const runtime::Tensor> weights, ContainerWriter& out,
                           const Listener& listener) {
  TargetWriter writer(backend, domain, weights, out);
  writer.build(plans, [&](int done, int total) { listener("compiling kernels", done, total); });
  for (int i = 0; i < plans.size(); ++i) {
    listener("writing plans", i, static_cast<int>(plans.size()));
    writer.add(plans[i]);
  }
  return std::move(writer).finish();
}

}  // namespace fusile::exporter
