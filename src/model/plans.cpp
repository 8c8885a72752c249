#include "model/plans.h"

#include <algorithm>

#include "model/errors.h"
#include "model/read_plan.h"

namespace fusile::model {
namespace {

std::string new_identity() {
  static std::atomic<uint64_t> count = 0;
  return format("model {}", count++);
}

}  // namespace

Plans::Plans(const ModelFile& file, const Target& target, Processor& processor)
    : file_(file),
      target_(target),
      processor_(processor),
      arithmetic_(file.arithmetic(target.arithmetic)),
      identity_(new_identity()),
      loaded_(target.plans.size()) {
  std::vector<runtime::Weight> weights;
  for (const Span span : target.weights) {
    const std::string_view bytes = file.bytes(span);
    void* address = const_cast<char*>(bytes.data());  // Kernels only read it.
    if (!processor.place().is_host()) {
      address = copies_.emplace_back(own_memory(processor.device(), bytes.size(), nullptr)).get();
      processor.device().copy(address, bytes.data(), bytes.size(), nullptr);
    }
    weights.push_back({{.data = address}, identity_});
  }
  weights_ = std::make_unique<runtime::Weights>(std::move(weights));
}

Plans::~Plans() {
  for (const Loaded* plan : loaded_) delete plan;
}

std::shared_ptr<const Plans::Chosen> Plans::choose(std::vector<int64_t> sizes,
                                                   runtime::Caller& caller) {
  if (const std::lock_guard lock(choosing_); latest_ && latest_->sizes == sizes) return latest_;

  const Loaded& plan = ready(best_for(sizes), caller);
  std::vector<int64_t> values = sizes;
  plan.arithmetic.extend(values);
  plan.prepared.admits(values);
  auto chosen = std::make_shared<const Chosen>(Chosen{std::move(sizes), &plan, std::move(values)});
  const std::lock_guard lock(choosing_);
  return latest_ = std::move(chosen);
}

size_t Plans::best_for(std::vector<int64_t> values) const {
  arithmetic_.extend(values);
  const auto fails = [&](const Condition& condition) { return !condition.holds(values); };
  const auto sizes = [&] { return describe(file_.interface.sizes, values); };
  for (const Requirement& requirement : target_.requirements) {
    if (!fails(requirement.condition)) continue;
    std::vector<std::string> shown;
    shown.reserve(requirement.values.size());
    for (const Slot slot : requirement.values) shown.push_back(to_string(values[slot]));
    throw ArgumentError("the model does not take {}: {}", sizes(),
                        fill(requirement.message, shown));
  }

  std::optional<std::pair<ptrdiff_t, size_t>> best;
  for (size_t i = 0; i < target_.plans.size(); ++i) {
    const PlanEntry& entry = target_.plans[i];
    if (std::ranges::any_of(entry.guards, fails)) continue;
    const std::pair candidate(std::ranges::count_if(entry.preferences, fails), i);
    best = std::min(best.value_or(candidate), candidate);
  }
  if (!best) {
    throw ArgumentError("{} has no plan for {}. Export the model with these sizes as its example.",
                        file_.path(), sizes());
  }
  return best->second;
}

std::unique_ptr<Plans::Loaded> Plans::read(size_t number) {
  Plan stored = file_.read<Plan>(target_.plans[number].plan);
  runtime::Arithmetic arithmetic = file_.arithmetic(std::move(stored.arithmetic));
  runtime::Plan plan = read_plan(file_, target_, stored, arithmetic, [&](const Launch& launch) {
    auto executable = processor_.load(file_, target_, launch);
    // Preparations are shared by a key that includes their source, so give each kernel a unique
    // one.
    executable->source = format("{} {}", identity_, launch.kernel);
    return executable;
  });
  const int symbols = arithmetic.slot_count();
  return std::unique_ptr<Loaded>(new Loaded{std::move(arithmetic), {std::move(plan), symbols}});
}

const Plans::Loaded& Plans::ready(size_t number, runtime::Caller& caller) {
  if (const Loaded* plan = loaded_[number]) return *plan;
  caller.run_detached([&] {
    const std::lock_guard lock(loading_);
    if (loaded_[number] != nullptr) return;
    std::unique_ptr<Loaded> plan = read(number);
    const runtime::Device& device = processor_.device();
    plan->frozen = weights_->prepare(plan->prepared.plan(), device, device, caller.stream);
    loaded_[number] = plan.release();
  });
  return *loaded_[number];
}

}  // namespace fusile::model
