// Compiles for a kind of processor that this machine need not have.
#pragma once

#include "exporter/container_writer.h"
#include "runtime/plan.h"
#include "sym/oracle.h"

namespace fusile::ir {
struct Graph;
}

namespace fusile::exporter {

class Backend {
 public:
  virtual ~Backend() = default;

  virtual runtime::Plan plan(const ir::Graph& graph, sym::Oracle& oracle) const = 0;
  /// Whether this process can run its kernels, and so prepare the weights once and for all.
  virtual bool runs_here() const = 0;

  /// One run of a compiler. Those with equal keys give equal bytes.
  struct Build {
    std::string key;
    std::function<std::string()> run;
  };
  virtual std::vector<Build> builds_of(const runtime::Executable& kernel) const = 0;
  /// Writes a kernel's code, given the results of its builds.
  virtual model::Span write(const runtime::Executable& kernel,
                            std::span<const std::string_view> binaries, ContainerWriter& out) = 0;
  /// Adds what a launch of it needs on this kind of processor.
  virtual void complete(model::Launch& launch, const runtime::Executable& kernel) const = 0;

  /// The target's name and hardware requirements. The requirements may tighten as kernels are
  /// written.
  model::Target target;
  /// See `cover`.
  int plans_for_speed = 24;
};

/// Raises an Error unless `name` is one of the targets listed below.
std::unique_ptr<Backend> backend_for(const std::string& name);

std::vector<std::string> cpu_targets();
/// The best target that the host runs, and the baseline that every processor of its architecture
/// runs.
std::vector<std::string> default_cpu_targets();
std::vector<std::string> cuda_targets();

}  // namespace fusile::exporter
