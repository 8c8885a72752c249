#include "compiler/plan_cache.h"

#include <mutex>

#include "compiler/devices.h"
#include "runtime/cache.h"
#include "runtime/environment.h"
#include "runtime/graph_archive.h"
#include "support/text.h"

namespace fusile::runtime {

// Executables are serialised separately from the plan, since only a target can restore one.
inline void transfer(Archive& /*archive*/, std::shared_ptr<Executable>& /*executable*/) {}
FUSILE_FIELDS(Buffer, source, argument, dtype, shape, strides)
FUSILE_FIELDS(Operand, buffer, shape, strides, offset)
FUSILE_FIELDS(Launch, executable, buffers, reals, written, origins, results, bytes, boundary)
FUSILE_FIELDS(Call, callee, operands, sizes, results, origin)
FUSILE_FIELDS(Plan, definitions, guards, pinned, buffers, preparations, steps, outputs,
              size_outputs)

}  // namespace fusile::runtime

namespace fusile::compiler {
namespace {

/// A smaller graph is planned in milliseconds, so it is not cached.
constexpr int kFewestNodes = 500;

std::mutex mutex;
std::string this_build;

void transfer_plan(runtime::Archive& archive, runtime::Plan& plan, const runtime::Target& target) {
  archive(plan);
  const auto transfer_executable = [&](runtime::Launch& launch) {
    if (archive.is_reading()) {
      launch.executable = target.restore(archive);
      launch.executable->sizes.clear();
    } else {
      target.save(*launch.executable, archive);
    }
    archive(launch.executable->sizes);
  };
  for (runtime::Launch& launch : plan.preparations) transfer_executable(launch);
  for (auto& step : plan.steps) {
    if (auto* launch = std::get_if<runtime::Launch>(&step)) transfer_executable(*launch);
  }
}

}  // namespace

void cache_plans(std::string build) {
  const std::lock_guard lock(mutex);
  this_build = std::move(build);
}

runtime::Plan cached_plan(const ir::Graph& graph, const runtime::Device& device,
                          const std::vector<int64_t>& hints, const std::set<int>& changing,
                          const Choices& choices) {
  const runtime::Target& target = target_of(device);
  std::string key;
  if (graph.size() >= kFewestNodes && choices.variations.empty()) {
    const std::lock_guard lock(mutex);
    key = this_build;
  }
  if (key.empty()) return compile(graph, target, hints, changing, choices);

  key += format(" plan {} {} {} {} {} {} {} {} {}", target.describe(), hints, join(changing, ","),
                join(choices.switched, ","), choices.size_class,
                runtime::setting("FUSILE_TEST_MINIATURE"), runtime::setting("FUSILE_HOPPER_TILING"),
                runtime::setting("FUSILE_TEST_NO_PREFERENCES"), runtime::to_bytes(graph));
  runtime::Plan plan;
  if (const std::optional<std::string> bytes = runtime::read_record(key)) {
    runtime::Archive archive(*bytes);
    transfer_plan(archive, plan, target);
    return plan;
  }
  plan = compile(graph, target, hints, changing, choices);
  runtime::Archive archive;
  transfer_plan(archive, plan, target);
  runtime::write_record(key, archive.bytes());
  return plan;
}

}  // namespace fusile::compiler
