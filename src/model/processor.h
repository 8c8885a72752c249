// The processor that a model runs on: which of a file's targets it takes, and its kernels.
#pragma once

#include "model/model_file.h"
#include "runtime/device.h"

namespace fusile::model {

class Processor {
 public:
  virtual ~Processor() = default;

  virtual const runtime::Device& device() const = 0;
  virtual runtime::Place place() const = 0;
  /// For people.
  virtual std::string name() const = 0;
  /// Higher for a target that runs faster here. Nothing if it does not run.
  virtual std::optional<int> rank(const Target& target) const = 0;
  /// A kernel that can be launched for as long as this object and `file` live. The caller must set
  /// its `sizes`. Only one thread may call this at a time.
  virtual std::unique_ptr<runtime::Executable> load(const ModelFile& file, const Target& target,
                                                    const Launch& launch) = 0;
};

std::unique_ptr<Processor> host_processor();
/// Under FUSILE_TARGET=cuda-sim that is the simulator. Raises an Error if there is no such GPU.
std::unique_ptr<Processor> gpu_processor(int ordinal);

/// Whether the host, or its first GPU, runs it.
bool runs_here(const Target& target);

}  // namespace fusile::model
